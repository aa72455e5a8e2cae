// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* The switch forwards by directed route, or by the tables that the subnet manager gave it. */
#include "fabric.h"

#define NO_PORT 0xff

struct ib_switch the_switch = {
	.ports = { [0] = { .state = IB_PORT_ACTIVE, .active_mtu = IB_MTU_4096 },
		   [1 ... PORTS] = { .state = IB_PORT_DOWN, .active_mtu = IB_MTU_4096 } },
	.pkeys = { cpu_to_be16(IB_DEFAULT_PKEY_FULL) },
	.lft = { [0 ... LINEAR_LIDS - 1] = NO_PORT },
};

/* There are no traps. The subnet manager finds the change in its next sweep. */
void switch_set_link(int port, bool up)
{
	unsigned long flags;

	spin_lock_irqsave(&fabric_lock, flags);
	the_switch.ports[port].state = up ? IB_PORT_INIT : IB_PORT_DOWN;
	the_switch.port_state_changed = true;
	spin_unlock_irqrestore(&fabric_lock, flags);
}

static bool passes(int port, struct sk_buff *skb)
{
	return port >= 1 && port <= PORTS &&
	       the_switch.ports[port].state >= (is_smp(skb) ? IB_PORT_INIT : IB_PORT_ARMED);
}

static int look_up(u16 lid)
{
	return lid <= the_switch.lft_top ? the_switch.lft[lid] : NO_PORT;
}

/* IBA 14.2.2, for the first hop of a route that is directed from end to end. */
static int route_directed(int in_port, struct ib_smp *smp)
{
	if (ib_get_smp_direction(smp)) {
		if (smp->hop_ptr != 2)
			return NO_PORT;
		return smp->return_path[--smp->hop_ptr];
	}
	if (smp->hop_ptr != 1 || !smp->hop_cnt)
		return NO_PORT;
	smp->return_path[1] = in_port;
	if (smp->hop_cnt > 1)
		return smp->initial_path[++smp->hop_ptr];
	return switch_sma(in_port, smp) ? in_port : NO_PORT;
}

static int route_unicast(int in_port, struct sk_buff *skb)
{
	struct ib_smp *smp = is_smp(skb) ? mad_of(skb) : NULL;
	struct lrh *lrh = lrh_of(skb);
	int port = look_up(lrh->dlid);

	if (smp && smp->mgmt_class == IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE)
		return lrh->dlid == PERMISSIVE_LID ? route_directed(in_port, smp) : NO_PORT;
	if (port == 0 && smp && switch_sma(in_port, smp)) {
		swap(lrh->dlid, lrh->slid);
		return look_up(lrh->dlid);
	}
	return port;
}

void switch_receive(int in_port, struct sk_buff *skb)
{
	u16 dlid = lrh_of(skb)->dlid;
	unsigned long out = 0;
	int port;

	if (!passes(in_port, skb))
		return;
	if (!is_mlid(dlid)) {
		port = route_unicast(in_port, skb);
		if (passes(port, skb))
			out = BIT(port);
	} else if (dlid - FIRST_MLID < MULTICAST_LIDS) {
		u16 members = be16_to_cpu(the_switch.mft[dlid - FIRST_MLID]);

		for (port = 1; port <= PORTS; port++)
			if (members & BIT(port) && port != in_port && passes(port, skb))
				out |= BIT(port);
	}
	monitor_packet(in_port, out, skb);
	for_each_set_bit(port, &out, PORTS + 1)
		adapter_receive(port, skb);
}
