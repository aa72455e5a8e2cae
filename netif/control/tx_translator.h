// The send path's control packets: ARP, ND, DHCP, IGMP and MLD from the host's side, and those that
// the link makes. It learns from each, puts it in IPoIB's form, and injects it into the send path.
#pragma once

#include "netif/control/resolver.h"

namespace ipoib {

class TxTranslator {
 public:
  TxTranslator(Tables& tables, NextHopResolver& resolver) : tables_(tables), resolver_(resolver) {}

  // Both need QueueSet::can_inject(). A punted packet has its IPoIB header already.
  void handle_punt(const PacketMeta& meta, Bytes packet, TimePoint now);
  // An Ethernet frame in the name of an endpoint.
  void originate(Bytes frame, TimePoint now);

 private:
  MutableBytes payload() { return buffer_.subspan(kIpoibHeaderSize, payload_size_); }
  void load(const PacketMeta& meta, Bytes payload);

  void handle_for_link(Endpoint& from, TimePoint now);
  void note_answer(Endpoint& from, const IpAddress& address, bool is_router, TimePoint now);
  void snoop(Endpoint& from, TimePoint now);
  void report_too_big(const Endpoint& to);

  void translate_and_inject(const Endpoint& from, TimePoint now);
  void translate_arp(const Endpoint& from);
  void translate_nd(const Endpoint& from);
  void translate_dhcp(const Endpoint& from);
  std::optional<LinkAddress> address_of(const Mac& mac) const;

  Tables& tables_;
  NextHopResolver& resolver_;

  // The packet in hand, which translation may make longer.
  PacketMeta meta_;
  Mapping memory_ = Mapping::anonymous(PacketPool::kLargeFrame + PacketPool::kLeastTailroom);
  MutableBytes buffer_ = memory_.bytes();
  size_t payload_size_ = 0;
};

}  // namespace ipoib
