// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/*
 * The subnet management agents of the adapters and the switch (IBA 14.2.5).
 * Every link is 4x SDR with one data VL, and there are no M_Keys.
 */
#include "fabric.h"

/* After the adapters' GUIDs, so that OpenSM gives them the first LIDs. */
#define SWITCH_GUID cpu_to_be64(0x000000fffe000010)
#define UNSUPPORTED IB_MGMT_MAD_STATUS_UNSUPPORTED_METHOD_ATTRIB
#define INVALID IB_MGMT_MAD_STATUS_INVALID_ATTRIB_VALUE
#define PORT_STATE_CHANGE 0x04
#define CLIENT_REREGISTER 0x80

struct switch_info {
	__be16 linear_cap, random_cap, multicast_cap, linear_top;
	u8 default_ports[3];
	u8 life_time_and_state_change;
};

/* An agent reads `set`, which is NULL for a Get, and fills `out`, which starts as zeros. */
struct request {
	__be16 attribute;
	u32 modifier;
	const void *set;
	void *out;
	int in_port;
};

static void get_node_info(struct request *request, u8 type, u8 ports, __be64 guid)
{
	*(struct ib_node_info *)request->out = (struct ib_node_info){
		.base_version = 1,
		.class_version = 1,
		.node_type = type,
		.num_ports = ports,
		.sys_guid = guid,
		.node_guid = guid,
		.port_guid = guid,
		.partition_cap = cpu_to_be16(PKEYS),
		.local_port_num = request->in_port,
	};
}

static void set_port_info(struct ib_port_attr *port, const struct ib_port_info *info)
{
	int state = info->linkspeed_portstate & 0xf;

	port->subnet_prefix = be64_to_cpu(info->gid_prefix);
	port->lid = be16_to_cpu(info->lid);
	port->lmc = info->mkeyprot_resv_lmc & 7;
	port->sm_lid = be16_to_cpu(info->sm_lid);
	port->sm_sl = info->neighbormtu_mastersmsl & 0xf;
	port->subnet_timeout = info->clientrereg_resv_subnetto & 0x1f;
	/* A link that is told to go down trains again at once. */
	if (state && port->state != IB_PORT_DOWN)
		port->state = max(state, (int)IB_PORT_INIT);
}

static void port_info(struct request *request, struct ib_port_attr *port)
{
	struct ib_port_info *info = request->out;

	if (request->set)
		set_port_info(port, request->set);
	info->gid_prefix = cpu_to_be64(port->subnet_prefix);
	info->lid = cpu_to_be16(port->lid);
	info->mkeyprot_resv_lmc = port->lmc;
	info->sm_lid = cpu_to_be16(port->sm_lid);
	info->cap_mask = cpu_to_be32(port->port_cap_flags);
	info->local_port_num = request->in_port;
	info->link_width_enabled = info->link_width_supported = info->link_width_active = IB_WIDTH_4X;
	info->linkspeed_portstate = IB_SPEED_SDR << 4 | port->state;
	info->portphysstate_linkdown = IB_PORT_PHYS_STATE_POLLING |
		(port->state == IB_PORT_DOWN ? IB_PORT_PHYS_STATE_POLLING :
					       IB_PORT_PHYS_STATE_LINK_UP) << 4;
	info->linkspeedactive_enabled = IB_SPEED_SDR << 4 | IB_SPEED_SDR;
	info->neighbormtu_mastersmsl = port->active_mtu << 4 | port->sm_sl;
	info->vlcap_inittype = 1 << 4;
	info->inittypereply_mtucap = port->active_mtu;
	info->operationalvl_pei_peo_fpi_fpo = 1 << 4;
	info->pkey_violations = cpu_to_be16(port->bad_pkey_cntr);
	info->qkey_violations = cpu_to_be16(port->qkey_viol_cntr);
	info->guid_cap = 1;
	info->clientrereg_resv_subnetto = port->subnet_timeout;
}

/* The modifier chooses one block of 64 bytes. */
static int table_block(struct request *request, void *table, size_t size)
{
	if (request->modifier >= size / IB_SMP_DATA_SIZE)
		return INVALID;
	table += request->modifier * IB_SMP_DATA_SIZE;
	if (request->set)
		memcpy(table, request->set, IB_SMP_DATA_SIZE);
	memcpy(request->out, table, IB_SMP_DATA_SIZE);
	return 0;
}

static void adapter_port_info(struct rxe_dev *rxe, struct request *request)
{
	struct ib_port_attr *port = &rxe->port.attr, old = *port;
	const struct ib_port_info *set = request->set;

	port_info(request, port);
	if (port->subnet_prefix != old.subnet_prefix)
		adapter_raise(rxe, IB_EVENT_GID_CHANGE);
	if (port->lid != old.lid || port->lmc != old.lmc)
		adapter_raise(rxe, IB_EVENT_LID_CHANGE);
	if (port->sm_lid != old.sm_lid)
		adapter_raise(rxe, IB_EVENT_SM_CHANGE);
	if ((port->state == IB_PORT_ACTIVE) != (old.state == IB_PORT_ACTIVE))
		adapter_raise(rxe, port->state == IB_PORT_ACTIVE ? IB_EVENT_PORT_ACTIVE :
								   IB_EVENT_PORT_ERR);
	if (set && set->clientrereg_resv_subnetto & CLIENT_REREGISTER)
		adapter_raise(rxe, IB_EVENT_CLIENT_REREGISTER);
}

static int adapter_pkeys(struct rxe_dev *rxe, struct request *request)
{
	struct adapter *adapter = adapter_of(rxe);
	bool changes = request->set && memcmp(request->set, adapter->pkeys, sizeof(adapter->pkeys));
	int status = table_block(request, adapter->pkeys, sizeof(adapter->pkeys));

	if (changes && !status)
		adapter_raise(rxe, IB_EVENT_PKEY_CHANGE);
	return status;
}

static int serve_adapter(void *node, struct request *request)
{
	struct rxe_dev *rxe = node;

	switch (request->attribute) {
	case IB_SMP_ATTR_NODE_DESC:
		strscpy(request->out, dev_name(&rxe->ib_dev.dev), IB_SMP_DATA_SIZE);
		return 0;
	case IB_SMP_ATTR_NODE_INFO:
		get_node_info(request, RDMA_NODE_IB_CA, 1, rxe->port.port_guid);
		return 0;
	case IB_SMP_ATTR_PORT_INFO:
		adapter_port_info(rxe, request);
		return 0;
	case IB_SMP_ATTR_GUID_INFO:
		memcpy(request->out, &rxe->port.port_guid, sizeof(__be64));
		return 0;
	case IB_SMP_ATTR_PKEY_TABLE:
		return adapter_pkeys(rxe, request);
	}
	return UNSUPPORTED;
}

/* Its PartitionEnforcementCap is 0, which leaves P_Keys to the adapters. */
static int switch_info(struct ib_switch *sw, struct request *request)
{
	const struct switch_info *set = request->set;

	if (set) {
		if (be16_to_cpu(set->linear_top) >= LINEAR_LIDS)
			return INVALID;
		sw->lft_top = be16_to_cpu(set->linear_top);
		sw->life_time = set->life_time_and_state_change >> 3;
		if (set->life_time_and_state_change & PORT_STATE_CHANGE)
			sw->port_state_changed = false;
	}
	*(struct switch_info *)request->out = (struct switch_info){
		.linear_cap = cpu_to_be16(LINEAR_LIDS),
		.multicast_cap = cpu_to_be16(MULTICAST_LIDS),
		.linear_top = cpu_to_be16(sw->lft_top),
		.life_time_and_state_change =
			sw->life_time << 3 | (sw->port_state_changed ? PORT_STATE_CHANGE : 0),
	};
	return 0;
}

static int serve_switch(void *node, struct request *request)
{
	struct ib_switch *sw = node;

	switch (request->attribute) {
	case IB_SMP_ATTR_NODE_DESC:
		strscpy(request->out, "switch", IB_SMP_DATA_SIZE);
		return 0;
	case IB_SMP_ATTR_NODE_INFO:
		get_node_info(request, RDMA_NODE_IB_SWITCH, PORTS, SWITCH_GUID);
		return 0;
	case IB_SMP_ATTR_SWITCH_INFO:
		return switch_info(sw, request);
	case IB_SMP_ATTR_PORT_INFO:
		/* The top bit says only that the manager knows of extended speeds. */
		request->modifier &= ~BIT(31);
		if (request->modifier > PORTS)
			return INVALID;
		port_info(request, &sw->ports[request->modifier]);
		return 0;
	case IB_SMP_ATTR_PKEY_TABLE:
		return table_block(request, sw->pkeys, sizeof(sw->pkeys));
	case IB_SMP_ATTR_LINEAR_FORWARD_TABLE:
		return table_block(request, sw->lft, sizeof(sw->lft));
	case IB_SMP_ATTR_MCAST_FORWARD_TABLE:
		return table_block(request, sw->mft, sizeof(sw->mft));
	}
	return UNSUPPORTED;
}

static bool answer(struct ib_smp *smp, int in_port, int (*serve)(void *, struct request *),
		   void *node)
{
	bool directed = smp->mgmt_class == IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE;
	u8 data[IB_SMP_DATA_SIZE] __aligned(8);
	struct request request = {
		.attribute = smp->attr_id,
		.modifier = be32_to_cpu(smp->attr_mod),
		.set = smp->method == IB_MGMT_METHOD_SET ? data : NULL,
		.out = smp->data,
		.in_port = in_port,
	};
	unsigned long flags;

	/* SMInfo is for a subnet manager on the host. */
	if ((!directed && smp->mgmt_class != IB_MGMT_CLASS_SUBN_LID_ROUTED) ||
	    (!request.set && smp->method != IB_MGMT_METHOD_GET) ||
	    smp->attr_id == IB_SMP_ATTR_SM_INFO)
		return false;

	memcpy(data, smp->data, sizeof(data));
	memset(smp->data, 0, sizeof(data));
	spin_lock_irqsave(&fabric_lock, flags);
	smp->status = cpu_to_be16(serve(node, &request)) | (directed ? IB_SMP_DIRECTION : 0);
	spin_unlock_irqrestore(&fabric_lock, flags);
	smp->method = IB_MGMT_METHOD_GET_RESP;
	return true;
}

bool adapter_sma(struct rxe_dev *rxe, struct ib_smp *smp)
{
	return answer(smp, 1, serve_adapter, rxe);
}

bool switch_sma(int in_port, struct ib_smp *smp)
{
	return answer(smp, in_port, serve_switch, &the_switch);
}
