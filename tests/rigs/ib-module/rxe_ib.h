// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
// What `convert` makes the rxe driver call.
#pragma once

void rxe_ib_start_monitor(void);
void rxe_ib_stop_monitor(void);
int rxe_ib_plug(struct rxe_dev* rxe);
void rxe_ib_unplug(struct rxe_dev* rxe);
void rxe_ib_set_link(struct rxe_dev* rxe, bool up);
void rxe_ib_set_av(struct rxe_av* av, struct rdma_ah_attr* attr);
void rxe_ib_get_av(struct rxe_av* av, struct rdma_ah_attr* attr);
int rxe_ib_send(struct sk_buff* skb, struct rxe_pkt_info* pkt);
bool rxe_ib_match_pkey(struct rxe_qp* qp, struct rxe_pkt_info* pkt);
void rxe_ib_complete(struct rxe_qp* qp, struct rxe_pkt_info* pkt, struct rxe_cqe* cqe);
void rxe_ib_last_wqe(struct rxe_qp* qp);
