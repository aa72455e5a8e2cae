// Asks the host's side who has some addresses, a few times and at a pace that its queues can take.
#pragma once

#include <deque>
#include <set>

#include "netif/neighbour/probe.h"

namespace ipoib {

class OwnerSearch {
 public:
  // Further addresses are left out.
  static constexpr size_t kMaxAddresses = 4096;
  static constexpr unsigned kAttempts = 3;
  static constexpr Duration kPauseAfterAttempt = 400ms;
  // Each answer may be a new guest's first frame, which waits while its queue pair is made.
  static constexpr size_t kQuestionsPerBatch = 16;
  static constexpr Duration kPauseAfterBatch = 4ms;

  explicit OwnerSearch(QueueSet& queues) : queues_(queues) {}

  // With no `owner`, everyone is asked.
  void start(const IpAddress& address, std::optional<Mac> owner);
  // True if the address was being sought.
  bool finish(const IpAddress& address) { return sought_.erase(address) > 0; }
  void clear();

  // True if it asked about any.
  bool poll(TimePoint now);
  TimePoint next_deadline() const;

 private:
  struct Question {
    IpAddress address;
    std::optional<Mac> owner;
    unsigned attempts = 0;
    TimePoint due_at = kAtOnce;
  };

  QueueSet& queues_;
  std::set<IpAddress> sought_;
  // Both may still hold questions that have been answered. The second is in order of time.
  std::deque<Question> unasked_;
  std::deque<Question> asked_;
  TimePoint next_batch_at_ = kAtOnce;
};

}  // namespace ipoib
