// The order in which flows last gave a packet to each next hop. It shows whether a packet that
// waited for one MAC has been overtaken by its flow's later packets to another.
#pragma once

#include "netif/message/next_hop.h"

namespace ipoib {

class RecentFlows {
 public:
  // In a full bucket the oldest flow is forgotten.
  static constexpr size_t kBuckets = 512;
  static constexpr size_t kBucketSize = 8;

  // It costs nothing while no packet waits.
  void set_needed(bool is_needed) { is_needed_ = is_needed; }
  bool is_needed() const { return is_needed_; }

  void note(const Packet& packet) {
    if (is_needed_ && !packet.meta().is_arp_or_nd) note(key_of(packet));
  }
  void note(uint64_t key) {
    *std::ranges::min_element(buckets_[key % kBuckets], {}, [key](const Entry& entry) {
      return std::pair(entry.key != key, entry.mark);
    }) = {key, ++mark_};
  }

  uint64_t mark() const { return mark_; }
  bool has_sent_since(const Packet& packet, uint64_t mark) const {
    return !packet.meta().is_arp_or_nd && has_sent_since(key_of(packet), mark);
  }
  bool has_sent_since(uint64_t key, uint64_t mark) const {
    return std::ranges::any_of(buckets_[key % kBuckets], [&](const Entry& entry) {
      return entry.key == key && entry.mark > mark;
    });
  }

 private:
  struct Entry {
    uint64_t key = 0;
    uint64_t mark = 0;
  };
  using Bucket = std::array<Entry, kBucketSize>;

  static uint64_t key_of(const Packet& packet) {
    return hash_combine(packet.meta().flow, packet.meta().next_hop.hash());
  }

  std::vector<Bucket> buckets_ = std::vector<Bucket>(kBuckets);
  uint64_t mark_ = 0;
  bool is_needed_ = false;
};

}  // namespace ipoib
