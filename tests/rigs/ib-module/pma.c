// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* An adapter's performance management agent (IBA 16.1), which the port's counters in sysfs ask. */
#include <rdma/ib_pma.h>

#include "fabric.h"

void count_packet(struct traffic *traffic, struct sk_buff *skb)
{
	atomic64_add(skb->len / 4, &traffic->words);
	atomic64_inc(is_mlid(lrh_of(skb)->dlid) ? &traffic->multicast : &traffic->unicast);
}

static void get_errors(struct adapter *adapter, struct ib_pma_portcounters *out)
{
	out->port_select = 1;
	out->link_downed_counter = min(atomic_read(&adapter->link_downs), 0xff);
	out->port_xmit_discards = cpu_to_be16(min(atomic_read(&adapter->discards), 0xffff));
}

static __be64 sum(const atomic64_t *one, const atomic64_t *other)
{
	return cpu_to_be64(atomic64_read(one) + (other ? atomic64_read(other) : 0));
}

static void get_traffic(struct adapter *adapter, struct ib_pma_portcounters_ext *out)
{
	struct traffic *sent = &adapter->sent, *received = &adapter->received;

	out->port_select = 1;
	out->port_xmit_data = sum(&sent->words, NULL);
	out->port_rcv_data = sum(&received->words, NULL);
	out->port_xmit_packets = sum(&sent->unicast, &sent->multicast);
	out->port_rcv_packets = sum(&received->unicast, &received->multicast);
	out->port_unicast_xmit_packets = sum(&sent->unicast, NULL);
	out->port_unicast_rcv_packets = sum(&received->unicast, NULL);
	out->port_multicast_xmit_packets = sum(&sent->multicast, NULL);
	out->port_multicast_rcv_packets = sum(&received->multicast, NULL);
}

bool adapter_pma(struct adapter *adapter, struct ib_mad *request)
{
	struct ib_pma_mad *mad = (void *)request;
	struct ib_class_port_info *class = (void *)mad->data;

	if (mad->mad_hdr.mgmt_class != IB_MGMT_CLASS_PERF_MGMT ||
	    mad->mad_hdr.method != IB_MGMT_METHOD_GET)
		return false;

	mad->mad_hdr.method = IB_MGMT_METHOD_GET_RESP;
	memset(mad->data, 0, sizeof(mad->data));
	switch (mad->mad_hdr.attr_id) {
	case IB_PMA_CLASS_PORT_INFO:
		class->base_version = class->class_version = 1;
		class->capability_mask = IB_PMA_CLASS_CAP_EXT_WIDTH;
		break;
	case IB_PMA_PORT_COUNTERS:
		get_errors(adapter, (void *)mad->data);
		break;
	case IB_PMA_PORT_COUNTERS_EXT:
		get_traffic(adapter, (void *)mad->data);
		break;
	default:
		mad->mad_hdr.status = cpu_to_be16(IB_MGMT_MAD_STATUS_UNSUPPORTED_METHOD_ATTRIB);
	}
	return true;
}
