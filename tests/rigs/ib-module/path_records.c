// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/*
 * Within a subnet, OpenSM's first path has a hop limit of 0 and the ports' base
 * LIDs. These parameters change its answers into those of a manager that
 * chooses otherwise.
 */
#include <rdma/ib_sa.h>

#include "fabric.h"

static u8 path_hop_limit;
module_param(path_hop_limit, byte, 0644);
MODULE_PARM_DESC(path_hop_limit, "The hop limit of each unicast path");

static u8 path_bits;
module_param(path_bits, byte, 0644);
MODULE_PARM_DESC(path_bits, "Set in both LIDs of each unicast path. The LMC must allow them");

struct path_record {
	__be64 service_id;
	union ib_gid dgid, sgid;
	__be16 dlid, slid;
	u8 flow_label[3];
	u8 hop_limit;
} __packed;

void edit_path_record(struct sk_buff *skb)
{
	struct ib_sa_mad *mad = mad_of(skb);
	struct path_record *path;

	if (!mad || mad->mad_hdr.mgmt_class != IB_MGMT_CLASS_SUBN_ADM ||
	    mad->mad_hdr.method != IB_MGMT_METHOD_GET_RESP || mad->mad_hdr.status ||
	    mad->mad_hdr.attr_id != cpu_to_be16(IB_SA_ATTR_PATH_REC))
		return;
	path = (void *)mad->data;
	if (is_mlid(be16_to_cpu(path->dlid)))
		return;
	path->hop_limit = max(path->hop_limit, path_hop_limit);
	path->dlid |= cpu_to_be16(path_bits);
	path->slid |= cpu_to_be16(path_bits);
}
