// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
// The modelled fabric: adapters with one port each, and one switch. Adapter hcaN is cabled to the
// switch's port N + 1, and goes by that number here.
//
// A packet crosses the fabric in its sender's context, under rcu_read_lock(). Each function borrows
// the skb. Subnet management changes the tables under `fabric_lock`, and packets read them without.
#pragma once

#include <rdma/ib_mad.h>
#include <rdma/ib_smi.h>

#include "rxe.h"

enum {
  PORTS = 4,
  GRH_REQUIRED_PORT = 4,
  PKEYS = 32,
  LINEAR_LIDS = 1024,
  MULTICAST_LIDS = 1024,
  FIRST_MLID = 0xc000,
  PERMISSIVE_LID = 0xffff,
};

// Takes the place of RoCE's UDP header, between the GRH and the BTH.
struct lrh {
  u16 dlid, slid;
  u8 sl;
  bool global;
  u16 unused;
};

struct traffic {
  atomic64_t words, unicast, multicast;
};

struct adapter {
  struct rxe_dev __rcu* rxe;
  u8 number;
  __be16 pkeys[PKEYS];
  struct traffic sent, received;
  atomic_t link_downs, discards;
};

struct ib_switch {
  struct ib_port_attr ports[PORTS + 1];  // Port 0 is the switch itself.
  __be16 pkeys[PKEYS];
  bool port_state_changed;
  u8 life_time;
  u16 lft_top;
  u8 lft[LINEAR_LIDS];
  __be16 mft[MULTICAST_LIDS];
};

extern spinlock_t fabric_lock;
extern struct ib_switch the_switch;

static inline struct lrh* lrh_of(struct sk_buff* skb) { return (void*)skb_transport_header(skb); }
static inline struct ib_grh* grh_of(struct sk_buff* skb) { return (void*)skb_network_header(skb); }
static inline bool is_mlid(u16 lid) { return lid >= FIRST_MLID && lid != PERMISSIVE_LID; }
static inline bool is_smp(struct sk_buff* skb) { return bth_qpn(SKB_TO_PKT(skb)) == 0; }

// The packet's management datagram, or NULL.
static inline void* mad_of(struct sk_buff* skb) {
  struct rxe_pkt_info* pkt = SKB_TO_PKT(skb);
  if (pkt->opcode != IB_OPCODE_UD_SEND_ONLY || bth_qpn(pkt) > 1) return NULL;
  return payload_size(pkt) == sizeof(struct ib_mad) ? payload_addr(pkt) : NULL;
}

// adapter.c
struct adapter* adapter_of(struct rxe_dev* rxe);
struct adapter* adapter_at(int port);
void adapter_raise(struct rxe_dev* rxe, enum ib_event_type type);
union ib_gid adapter_gid(struct rxe_dev* rxe);

// packets.c
void adapter_receive(int port, struct sk_buff* skb);

// switch.c
void switch_set_link(int port, bool up);
void switch_receive(int port, struct sk_buff* skb);

// sma.c. Each agent turns a request into its response, or returns false if the SMP is not for it.
bool adapter_sma(struct rxe_dev* rxe, struct ib_smp* smp);
bool switch_sma(int in_port, struct ib_smp* smp);

// pma.c
void count_packet(struct traffic* traffic, struct sk_buff* skb);
bool adapter_pma(struct adapter* adapter, struct ib_mad* mad);

// path_records.c
void edit_path_record(struct sk_buff* skb);

// monitor.c
void monitor_packet(int from, unsigned long to_ports, struct sk_buff* skb);
