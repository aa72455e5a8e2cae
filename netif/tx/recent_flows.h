// When each flow last gave a packet to each next hop.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "datapath/base/time.h"

namespace ipoib {

class RecentFlows {
 public:
  // In a full bucket the oldest flow is forgotten. None is ever mistaken for another.
  static constexpr size_t kBuckets = 512;
  static constexpr size_t kBucketSize = 8;

  // `flow` is a hash of the flow and its next hop.
  void note(uint64_t flow, TimePoint now) {
    Bucket& bucket = buckets_[flow % kBuckets];
    *std::ranges::min_element(bucket, {}, [flow](const Entry& entry) {
      return std::pair(entry.flow != flow, entry.sent_at);
    }) = {flow, now};
  }

  bool has_sent_since(uint64_t flow, TimePoint time) const {
    return std::ranges::any_of(buckets_[flow % kBuckets], [&](const Entry& entry) {
      return entry.flow == flow && entry.sent_at >= time;
    });
  }

 private:
  struct Entry {
    uint64_t flow = 0;
    TimePoint sent_at{};
  };
  using Bucket = std::array<Entry, kBucketSize>;

  std::vector<Bucket> buckets_ = std::vector<Bucket>(kBuckets);
};

}  // namespace ipoib
