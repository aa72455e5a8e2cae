// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* How an adapter addresses, sends and accepts packets: LIDs, the GRH and P_Keys. */
#include "fabric.h"

/* Kept in the destination MAC field of rxe's address vector. */
struct local_route {
	u16 dlid;
	u8 sl, path_bits;
	bool global;
};
static_assert(sizeof(struct local_route) == ETH_ALEN);

void rxe_ib_set_av(struct rxe_av *av, struct rdma_ah_attr *attr)
{
	struct local_route route = {
		.dlid = rdma_ah_get_dlid(attr),
		.sl = rdma_ah_get_sl(attr),
		.path_bits = rdma_ah_get_path_bits(attr),
		.global = rdma_ah_get_ah_flags(attr) & IB_AH_GRH,
	};

	av->network_type = RXE_NETWORK_TYPE_IPV6;
	memcpy(av->dmac, &route, ETH_ALEN);
}

void rxe_ib_get_av(struct rxe_av *av, struct rdma_ah_attr *attr)
{
	struct local_route route;

	memcpy(&route, av->dmac, ETH_ALEN);
	attr->type = RDMA_AH_ATTR_TYPE_IB;
	rdma_ah_set_dlid(attr, route.dlid);
	rdma_ah_set_sl(attr, route.sl);
	rdma_ah_set_path_bits(attr, route.path_bits);
	rdma_ah_set_ah_flags(attr, route.global ? IB_AH_GRH : 0);
}

static u16 path_bits(struct rxe_dev *rxe, u16 lid)
{
	return lid & (BIT(rxe->port.attr.lmc) - 1);
}

static bool has_lid(struct rxe_dev *rxe, u16 lid)
{
	return lid && lid - path_bits(rxe, lid) == rxe->port.attr.lid;
}

static u16 pkey_at(struct rxe_dev *rxe, u16 index)
{
	return index < PKEYS ? be16_to_cpu(adapter_of(rxe)->pkeys[index]) : 0;
}

struct sk_buff *rxe_init_packet(struct rxe_dev *rxe, struct rxe_av *av,
				u32 paylen, struct rxe_pkt_info *pkt)
{
	const int headers = sizeof(struct ib_grh) + sizeof(struct lrh);
	struct sk_buff *skb = alloc_skb(headers + paylen, GFP_ATOMIC);

	if (!skb)
		return NULL;
	/* rxe asks whether the device is a VLAN, and in 6.12 releases the one that the skb holds. */
	skb->dev = init_net.loopback_dev;
	skb_shinfo(skb)->destructor_arg = NULL;
	skb->protocol = htons(ETH_P_IPV6);
	skb_reset_network_header(skb);
	skb_set_transport_header(skb, sizeof(struct ib_grh));
	skb_reserve(skb, headers);
	pkt->rxe = rxe;
	pkt->port_num = 1;
	pkt->hdr = skb_put(skb, paylen);
	pkt->mask |= RXE_GRH_MASK;
	return skb;
}

int rxe_prepare(struct rxe_av *av, struct rxe_pkt_info *pkt, struct sk_buff *skb)
{
	struct rxe_dev *rxe = pkt->rxe;
	struct ib_grh *grh = grh_of(skb);
	struct local_route route;

	memcpy(&route, av->dmac, ETH_ALEN);
	*lrh_of(skb) = (struct lrh){
		.dlid = route.dlid,
		.slid = route.dlid == PERMISSIVE_LID ? PERMISSIVE_LID :
			rxe->port.attr.lid | path_bits(rxe, route.path_bits),
		.sl = route.sl,
		.global = route.global,
	};
	/* Without a GRH a receiver's first 40 bytes are undefined. */
	memset(grh, 0xa5, sizeof(*grh));
	if (route.global) {
		grh->version_tclass_flow =
			htonl(6 << 28 | av->grh.traffic_class << 20 | av->grh.flow_label);
		grh->paylen = htons(pkt->paylen);
		grh->next_hdr = 0x1b;
		grh->hop_limit = av->grh.hop_limit;
		grh->sgid = adapter_gid(rxe);
		memcpy(&grh->dgid, &av->grh.dgid, sizeof(grh->dgid));
	}
	/* QP1 serves every partition, so each of its sends names one. */
	bth_set_pkey(pkt, pkey_at(rxe, pkt->qp->ibqp.qp_type == IB_QPT_GSI ?
				       pkt->wqe->wr.wr.ud.pkey_index : pkt->qp->attr.pkey_index));
	return 0;
}

bool rxe_ib_match_pkey(struct rxe_qp *qp, struct rxe_pkt_info *pkt)
{
	bool any = qp->ibqp.qp_type == IB_QPT_GSI;
	int end = any ? PKEYS : qp->attr.pkey_index + 1;

	for (int index = any ? 0 : qp->attr.pkey_index; index < end; index++) {
		if (pkey_match(bth_pkey(pkt), pkey_at(pkt->rxe, index))) {
			pkt->pkey_index = index;
			return true;
		}
	}
	return false;
}

void rxe_ib_complete(struct rxe_qp *qp, struct rxe_pkt_info *pkt, struct rxe_cqe *cqe)
{
	struct lrh *lrh = lrh_of(PKT_TO_SKB(pkt));
	int clear = IB_WC_WITH_NETWORK_HDR_TYPE | (lrh->global ? 0 : IB_WC_GRH);
	u8 bits = lrh->dlid < FIRST_MLID ? path_bits(pkt->rxe, lrh->dlid) : 0;

#define FILL(wc) ((wc).slid = lrh->slid, (wc).sl = lrh->sl, (wc).dlid_path_bits = bits, \
		  (wc).pkey_index = pkt->pkey_index, (wc).wc_flags &= ~clear)
	if (qp->rcq->is_user)
		FILL(cqe->uibwc);
	else
		FILL(cqe->ibwc);
}

static bool has_gid(struct rxe_dev *rxe, struct sk_buff *skb)
{
	union ib_gid own = adapter_gid(rxe), *dgid = &grh_of(skb)->dgid;

	if (dgid->global.subnet_prefix != own.global.subnet_prefix &&
	    dgid->global.subnet_prefix != cpu_to_be64(RXE_PORT_SUBNET_PREFIX))
		return false;
	if (dgid->global.interface_id == cpu_to_be64(IB_SA_WELL_KNOWN_GUID))
		return bth_qpn(SKB_TO_PKT(skb)) == 1;
	return dgid->global.interface_id == own.global.interface_id;
}

static bool accepts(struct rxe_dev *rxe, struct sk_buff *skb)
{
	struct lrh *lrh = lrh_of(skb);

	if (is_smp(skb))
		return mad_of(skb) && (lrh->dlid == PERMISSIVE_LID || has_lid(rxe, lrh->dlid));
	if (rxe->port.attr.state < IB_PORT_ARMED)
		return false;
	if (is_mlid(lrh->dlid))
		return lrh->global && bth_qpn(SKB_TO_PKT(skb)) == IB_MULTICAST_QPN;
	return has_lid(rxe, lrh->dlid) && (!lrh->global || has_gid(rxe, skb));
}

static void transmit(struct rxe_dev *rxe, struct sk_buff *skb);

/*
 * The adapter answers as firmware would. The kernel could not on a port that
 * requires a GRH, since an SMP has none.
 */
static bool answer_smp(struct rxe_dev *rxe, struct sk_buff *skb)
{
	struct ib_smp *smp = mad_of(skb);

	if (smp->mgmt_class == IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE && smp->hop_ptr != smp->hop_cnt)
		return false;
	if (!adapter_sma(rxe, smp))
		return false;
	swap(lrh_of(skb)->dlid, lrh_of(skb)->slid);
	transmit(rxe, skb);
	return true;
}

static void deliver(struct rxe_dev *rxe, struct sk_buff *skb)
{
	struct sk_buff *copy = NULL;

	if (!ib_device_try_get(&rxe->ib_dev))
		return;
	if (accepts(rxe, skb) && !(is_smp(skb) && answer_smp(rxe, skb)))
		copy = skb_clone(skb, GFP_ATOMIC);
	if (!copy) {
		ib_device_put(&rxe->ib_dev);
		return;
	}
	SKB_TO_PKT(copy)->rxe = rxe;
	/* This spares the packet RoCE's check of its destination. */
	SKB_TO_PKT(copy)->mask |= RXE_LOOPBACK_MASK;
	rxe_rcv(copy);
}

void adapter_receive(int port, struct sk_buff *skb)
{
	struct rxe_dev *rxe = rcu_dereference(adapter_at(port)->rxe);

	if (!rxe)
		return;
	count_packet(&adapter_at(port)->received, skb);
	deliver(rxe, skb);
}

static void transmit(struct rxe_dev *rxe, struct sk_buff *skb)
{
	struct adapter *adapter = adapter_of(rxe);
	u16 dlid = lrh_of(skb)->dlid;

	if (rxe->port.attr.state < (is_smp(skb) ? IB_PORT_INIT : IB_PORT_ACTIVE)) {
		atomic_inc(&adapter->discards);
		return;
	}
	if (has_lid(rxe, dlid)) {
		monitor_packet(adapter->number, BIT(adapter->number), skb);
		deliver(rxe, skb);
		return;
	}
	/* A switch never returns multicast to its sender, so the adapter keeps a copy. */
	if (is_mlid(dlid))
		deliver(rxe, skb);
	count_packet(&adapter->sent, skb);
	switch_receive(adapter->number, skb);
}

int rxe_ib_send(struct sk_buff *skb, struct rxe_pkt_info *pkt)
{
	*SKB_TO_PKT(skb) = *pkt;
	edit_path_record(skb);
	rcu_read_lock();
	transmit(pkt->rxe, skb);
	rcu_read_unlock();
	consume_skb(skb);
	return 0;
}
