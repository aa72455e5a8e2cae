// The first stage of the send path. It gives each of the host's Ethernet frames an IPoIB header
// in place, and decides who sends it:
//
//   ARP, ND, DHCP, IGMP and MLD          punted to the Interface, which translates them
//   multicast, and all that guests send  the queue that has their endpoint's queue pair
//   the host's other unicast             this queue
#pragma once

#include <map>

#include "netif/offload/udp_gso.h"
#include "netif/tx/handover.h"

namespace ipoib {

class Classifier {
 public:
  // The Interface is told of this many source addresses of a snooped endpoint in each period.
  static constexpr size_t kSourcesPerPeriod = 32;
  static constexpr Duration kSourcePeriod = 1s;

  // `unparked` gets the packets of a guest that were waiting for it to be admitted.
  Classifier(const QueueContext& queue, Handover& handover, PacketList& unparked)
      : queue_(queue), handover_(handover), unparked_(unparked) {}

  // Takes a bounded part of `frames`, and appends this queue's own packets to `output`. `udp_gso`
  // belongs to that list of frames. True if it took any. If the Interface was behind at the start,
  // it drops what would have to wait for the Interface.
  bool classify(PacketList& frames, UdpGso& udp_gso, PacketList& output, TimePoint now);
  bool is_interface_behind() const {
    return !handover_.has_room_for_punts() || !has_room_to_park();
  }

  // The Interface has answered about a source MAC that was new.
  void admit_guest(const Mac& mac, TimePoint now);
  void refuse_guest(const Mac& mac, Drop reason);

  size_t backlog() const { return parked_count_; }

 private:
  using RawHeader = std::array<uint8_t, EthernetHeader::kSize>;

  bool has_room_to_park() const { return is_within_share(parked_count_, parked_large_count_); }
  void classify_up_to_udp_gso(PacketList& frames, PacketList& output, TimePoint now);
  // The list that a plain TCP or UDP packet went to, or else null.
  PacketList* classify(Packet frame, PacketList& output, TimePoint now);
  void classify_followers(const RawHeader& header, PacketList& frames, PacketList& list);
  void drop_foreign(EtherType type);
  void punt(Packet packet);
  void park(const Mac& guest, Packet frame);
  void unpark(const PacketList& frames);
  void report_source(CachedEndpoint& from, const Packet& packet, TimePoint now);

  QueueContext queue_;
  Handover& handover_;
  PacketList& unparked_;
  bool may_punt_ = true;
  bool may_park_ = true;

  // Frames from MACs that the Interface has been asked about. In all they get one share.
  std::map<Mac, PacketList> parked_;
  size_t parked_count_ = 0;
  size_t parked_large_count_ = 0;
};

}  // namespace ipoib
