// The first stage of the send path. It reads the host's Ethernet frames, gives each an IPoIB header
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

  // This queue's own packets are appended to `output`.
  Classifier(const QueueContext& queue, Handover& handover, PacketList& output)
      : queue_(queue),
        handover_(handover),
        output_(output),
        udp_gso_(queue.datapath.pool(), queue.counters) {}

  // True if it read a batch, or went on with the last. If the Interface was behind at the start, it
  // drops what would have to wait for the Interface.
  bool poll(TimePoint now);
  bool is_interface_behind() const {
    return !handover_.has_room_for_punts() || !has_room_to_park();
  }
  // Whether the last read found the host's queue empty.
  bool has_caught_up() const { return has_caught_up_; }

  // The Interface has answered about a source MAC that was new.
  void admit_guest(const Mac& mac, TimePoint now);
  void refuse_guest(const Mac& mac, Drop reason);

  size_t backlog() const { return unclassified_.size() + parked_count_; }

 private:
  using RawHeader = std::array<uint8_t, EthernetHeader::kSize>;

  bool has_room_to_park() const {
    return admit_to_share(parked_count_, parked_large_count_, false) == Admission::kAccept;
  }
  void classify_up_to_udp_gso(PacketList& frames, TimePoint now);
  // The list that a plain TCP or UDP packet went to, or else null.
  PacketList* classify(Packet frame, TimePoint now);
  void classify_followers(const RawHeader& header, PacketList& frames, PacketList& list);
  void drop_foreign(EtherType type);
  void punt(Packet packet);
  void park(const Mac& guest, Packet frame);
  void unpark(const PacketList& frames);
  void report_source(CachedEndpoint& from, const Packet& packet, TimePoint now);

  QueueContext queue_;
  Handover& handover_;
  PacketList& output_;
  UdpGso udp_gso_;
  // The rest of a batch.
  PacketList unclassified_;
  bool has_caught_up_ = true;
  bool may_punt_ = true;
  bool may_park_ = true;

  // Frames from MACs that the Interface has been asked about. In all they get one share.
  std::map<Mac, PacketList> parked_;
  size_t parked_count_ = 0;
  size_t parked_large_count_ = 0;
};

}  // namespace ipoib
