// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/*
 * Presents an rxe device to the kernel as an InfiniBand adapter. The netdev
 * under it supplies only its GUID, MTU and link state. The GUID's last byte is
 * the switch port that it is cabled to.
 */
#include "fabric.h"

DEFINE_SPINLOCK(fabric_lock);
static struct adapter adapters[PORTS];

static int port_of(struct rxe_dev *rxe)
{
	return be64_to_cpu(rxe->port.port_guid) & 0xff;
}

struct adapter *adapter_at(int port)
{
	return &adapters[port - 1];
}

struct adapter *adapter_of(struct rxe_dev *rxe)
{
	return adapter_at(port_of(rxe));
}

union ib_gid adapter_gid(struct rxe_dev *rxe)
{
	return (union ib_gid){ .global = { cpu_to_be64(rxe->port.attr.subnet_prefix),
					   rxe->port.port_guid } };
}

void adapter_raise(struct rxe_dev *rxe, enum ib_event_type type)
{
	struct ib_event event = { .device = &rxe->ib_dev, .element.port_num = 1, .event = type };

	ib_dispatch_event(&event);
}

static enum rdma_link_layer get_link_layer(struct ib_device *dev, u32 port)
{
	return IB_LINK_LAYER_INFINIBAND;
}

static int get_port_immutable(struct ib_device *dev, u32 port, struct ib_port_immutable *fixed)
{
	*fixed = (struct ib_port_immutable){
		.pkey_tbl_len = PKEYS,
		.gid_tbl_len = 1,
		.core_cap_flags = RDMA_CORE_PORT_IBA_IB,
		.max_mad_size = IB_MGMT_MAD_SIZE,
	};
	if (port_of(to_rdev(dev)) == GRH_REQUIRED_PORT)
		fixed->core_cap_flags |= RDMA_CORE_CAP_IB_GRH_REQUIRED;
	return 0;
}

static int query_port(struct ib_device *dev, u32 port, struct ib_port_attr *attr)
{
	*attr = to_rdev(dev)->port.attr;
	attr->phys_state = attr->state == IB_PORT_DOWN ? IB_PORT_PHYS_STATE_POLLING :
							 IB_PORT_PHYS_STATE_LINK_UP;
	return 0;
}

static int query_gid(struct ib_device *dev, u32 port, int index, union ib_gid *gid)
{
	*gid = adapter_gid(to_rdev(dev));
	return 0;
}

static int query_pkey(struct ib_device *dev, u32 port, u16 index, u16 *pkey)
{
	if (index >= PKEYS)
		return -EINVAL;
	*pkey = be16_to_cpu(adapter_of(to_rdev(dev))->pkeys[index]);
	return 0;
}

/* SMPs from the link are answered before the kernel sees them. These are the host's own. */
static int process_mad(struct ib_device *dev, int flags, u32 port, const struct ib_wc *wc,
		       const struct ib_grh *grh, const struct ib_mad *in, struct ib_mad *out,
		       size_t *size, u16 *pkey_index)
{
	struct rxe_dev *rxe = to_rdev(dev);

	*out = *in;
	if (adapter_sma(rxe, (void *)out) || adapter_pma(adapter_of(rxe), out))
		return IB_MAD_RESULT_SUCCESS | IB_MAD_RESULT_REPLY;
	return IB_MAD_RESULT_SUCCESS;
}

int rxe_ib_plug(struct rxe_dev *rxe)
{
	struct ib_device_ops *ops = &rxe->ib_dev.ops;
	struct ib_port_attr *attr = &rxe->port.attr;
	int port = port_of(rxe);

	if (port < 1 || port > PORTS || rcu_access_pointer(adapter_at(port)->rxe))
		return -ENOSPC;

	ops->get_link_layer = get_link_layer;
	ops->get_port_immutable = get_port_immutable;
	ops->query_port = query_port;
	ops->query_gid = query_gid;
	ops->query_pkey = query_pkey;
	ops->process_mad = process_mad;

	attr->subnet_prefix = be64_to_cpu(rxe->port.subnet_prefix);
	attr->gid_tbl_len = 1;
	attr->pkey_tbl_len = PKEYS;
	attr->port_cap_flags |= IB_PORT_CLIENT_REG_SUP;
	attr->active_speed = IB_SPEED_SDR;
	attr->active_width = IB_WIDTH_4X;

	*adapter_at(port) = (struct adapter){ .number = port,
					      .pkeys = { cpu_to_be16(IB_DEFAULT_PKEY_FULL) } };
	rcu_assign_pointer(adapter_at(port)->rxe, rxe);
	return 0;
}

void rxe_ib_unplug(struct rxe_dev *rxe)
{
	for (int port = 1; port <= PORTS; port++) {
		if (rcu_access_pointer(adapter_at(port)->rxe) != rxe)
			continue;
		RCU_INIT_POINTER(adapter_at(port)->rxe, NULL);
		switch_set_link(port, false);
		synchronize_rcu();
	}
}

/* Only the subnet manager takes a port beyond Init. */
void rxe_ib_set_link(struct rxe_dev *rxe, bool up)
{
	struct ib_port_attr *attr = &rxe->port.attr;
	unsigned long flags;

	if (up == (attr->state != IB_PORT_DOWN))
		return;
	spin_lock_irqsave(&fabric_lock, flags);
	attr->state = up ? IB_PORT_INIT : IB_PORT_DOWN;
	spin_unlock_irqrestore(&fabric_lock, flags);
	switch_set_link(port_of(rxe), up);
	if (!up) {
		atomic_inc(&adapter_of(rxe)->link_downs);
		adapter_raise(rxe, IB_EVENT_PORT_ERR);
	}
}

/* The kernel's connected mode waits for this event. */
void rxe_ib_last_wqe(struct rxe_qp *qp)
{
	struct ib_event last = { .device = qp->ibqp.device, .element.qp = &qp->ibqp,
				 .event = IB_EVENT_QP_LAST_WQE_REACHED };

	if (qp->srq && qp->ibqp.event_handler && !atomic_xchg(&qp->raised_last_wqe, 1))
		qp->ibqp.event_handler(&last, qp->ibqp.qp_context);
}
