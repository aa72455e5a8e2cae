// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/*
 * /proc/ib-flows counts every packet but SMPs, with one line for each set of
 * headers. A write empties it and starts the counting. Once flows have been
 * missed, a read fails, so that a missing line always means no such packet.
 */
#include <linux/proc_fs.h>
#include <linux/seq_file.h>
#include <rdma/ib_sa.h>

#include "fabric.h"

#define FLOWS 1024
#define JOIN_STATE_OFFSET 48

struct headers {
	const char *type;
	union ib_gid group;
	u16 slid, dlid, pkey;
	s16 hop_limit; /* -1 with no GRH */
	u8 from, to_ports, join_state;
};

static DEFINE_SPINLOCK(lock);
static struct flow {
	struct headers headers;
	u64 packets;
} flows[FLOWS];
static int used;
static bool counting, overflowed;

static const char *classify_mad(struct ib_sa_mad *mad, struct headers *headers)
{
	struct ib_mad_hdr *header = &mad->mad_hdr;

	if (header->mgmt_class != IB_MGMT_CLASS_SUBN_ADM)
		return header->mgmt_class == IB_MGMT_CLASS_CM ? "cm" : "mad";
	if (header->method & IB_MGMT_METHOD_RESP)
		return "reply";
	if (header->attr_id == cpu_to_be16(IB_SA_ATTR_PATH_REC))
		return "sa-path";
	if (header->attr_id != cpu_to_be16(IB_SA_ATTR_MC_MEMBER_REC) ||
	    (header->method != IB_MGMT_METHOD_SET && header->method != IB_SA_METHOD_DELETE))
		return "sa-other";
	memcpy(&headers->group, mad->data, sizeof(headers->group));
	headers->join_state = mad->data[JOIN_STATE_OFFSET] & 0xf;
	return header->method == IB_MGMT_METHOD_SET ? "sa-join" : "sa-leave";
}

void monitor_packet(int from, unsigned long to_ports, struct sk_buff *skb)
{
	struct rxe_pkt_info *pkt = SKB_TO_PKT(skb);
	struct lrh *lrh = lrh_of(skb);
	struct headers headers;
	unsigned long flags;
	int i = 0;

	if (!READ_ONCE(counting) || is_smp(skb))
		return;
	/* The padding is compared too. */
	memset(&headers, 0, sizeof(headers));
	headers.from = from;
	headers.to_ports = to_ports;
	headers.slid = lrh->slid;
	headers.dlid = lrh->dlid;
	headers.pkey = bth_pkey(pkt);
	headers.hop_limit = lrh->global ? grh_of(skb)->hop_limit : -1;
	if (mad_of(skb))
		headers.type = classify_mad(mad_of(skb), &headers);
	else
		headers.type = pkt->mask & RXE_DETH_MASK ? "ud" : "rc";
	if (is_mlid(lrh->dlid) && lrh->global)
		headers.group = grh_of(skb)->dgid;

	spin_lock_irqsave(&lock, flags);
	while (i < used && memcmp(&flows[i].headers, &headers, sizeof(headers)))
		i++;
	if (i == FLOWS) {
		overflowed = true;
	} else if (i < used) {
		flows[i].packets++;
	} else {
		memcpy(&flows[used].headers, &headers, sizeof(headers));
		flows[used++].packets = 1;
	}
	spin_unlock_irqrestore(&lock, flags);
}

static void show_flow(struct seq_file *file, const struct flow *flow)
{
	const struct headers *headers = &flow->headers;
	const char *separator = "";

	seq_printf(file, "type=%s from=hca%d to=", headers->type, headers->from - 1);
	for (int port = 1; port <= PORTS; port++) {
		if (headers->to_ports & BIT(port)) {
			seq_printf(file, "%shca%d", separator, port - 1);
			separator = ",";
		}
	}
	seq_printf(file, "%s slid=%u dlid=%u pkey=%#x", headers->to_ports ? "" : "none",
		   headers->slid, headers->dlid, headers->pkey);
	if (headers->hop_limit < 0)
		seq_puts(file, " grh=none");
	else
		seq_printf(file, " grh=%d", headers->hop_limit);
	if (headers->group.raw[0])
		seq_printf(file, " group=%pI6c", headers->group.raw);
	if (headers->join_state)
		seq_printf(file, " state=%#x", headers->join_state);
	seq_printf(file, " packets=%llu\n", flow->packets);
}

static int show_flows(struct seq_file *file, void *unused)
{
	spin_lock_irq(&lock);
	for (int i = 0; i < used; i++)
		show_flow(file, &flows[i]);
	spin_unlock_irq(&lock);
	return overflowed ? -EOVERFLOW : 0;
}

static int open_flows(struct inode *inode, struct file *file)
{
	return single_open(file, show_flows, NULL);
}

static ssize_t restart(struct file *file, const char __user *text, size_t size, loff_t *offset)
{
	spin_lock_irq(&lock);
	used = 0;
	overflowed = false;
	counting = true;
	spin_unlock_irq(&lock);
	return size;
}

static const struct proc_ops operations = {
	.proc_open = open_flows,
	.proc_read = seq_read,
	.proc_write = restart,
	.proc_lseek = seq_lseek,
	.proc_release = single_release,
};

void rxe_ib_start_monitor(void)
{
	proc_create("ib-flows", 0644, NULL, &operations);
}

void rxe_ib_stop_monitor(void)
{
	remove_proc_entry("ib-flows", NULL);
}
