// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
// What `convert` makes the rxe driver call.
#pragma once

int rxe_ib_plug(struct rxe_dev* rxe);
void rxe_ib_unplug(struct rxe_dev* rxe);
int rxe_ib_query_gid(struct ib_device* dev, u32 port, int index, union ib_gid* gid);
void rxe_ib_set_av(struct rxe_av* av, struct rdma_ah_attr* attr);
void rxe_ib_get_av(struct rxe_av* av, struct rdma_ah_attr* attr);
int rxe_ib_send(struct sk_buff* skb, struct rxe_pkt_info* pkt);
void rxe_ib_complete(struct rxe_qp* qp, struct rxe_pkt_info* pkt, struct rxe_cqe* cqe);
void rxe_ib_link_up(struct rxe_dev* rxe);
void rxe_ib_last_wqe(struct rxe_qp* qp);
int rxe_ib_process_mad(struct ib_device* dev, int flags, u32 port_num, const struct ib_wc* wc,
                       const struct ib_grh* grh, const struct ib_mad* in_mad,
                       struct ib_mad* out_mad, size_t* size, u16* pkey_index);
