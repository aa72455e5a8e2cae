#include "netif/bridge/owner_search.h"

namespace ipoib {

void OwnerSearch::start(const IpAddress& address, std::optional<Mac> owner) {
  if (unasked_.size() + asked_.size() < kMaxAddresses && sought_.insert(address).second)
    unasked_.push_back({address, owner});
}

void OwnerSearch::clear() {
  sought_.clear();
  unasked_.clear();
  asked_.clear();
}

bool OwnerSearch::poll(TimePoint now) {
  size_t count = 0;
  while (count < kQuestionsPerBatch && now >= next_deadline()) {
    std::deque<Question>& source = unasked_.empty() ? asked_ : unasked_;
    const Question question = source.front();
    source.pop_front();
    if (question.attempts == kAttempts) sought_.erase(question.address);
    if (!sought_.contains(question.address)) continue;
    ask_owner(queues_, question.owner, question.address, {});
    asked_.push_back(
        {question.address, question.owner, question.attempts + 1, now + kPauseAfterAttempt});
    ++count;
  }
  if (count > 0) next_batch_at_ = now + kPauseAfterBatch;
  return count > 0;
}

TimePoint OwnerSearch::next_deadline() const {
  if (!unasked_.empty()) return next_batch_at_;
  return asked_.empty() ? kNever : std::max(next_batch_at_, asked_.front().due_at);
}

}  // namespace ipoib
