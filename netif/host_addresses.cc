#include "netif/host_addresses.h"

namespace ipoib {
namespace {

// Until it answers. Linux drops what it sends in the first moments of carrier, and whatever finds
// the TAP's queue full.
constexpr std::array<Duration, 8> kQuestions = {0ms, 10ms, 50ms, 150ms, 350ms, 700ms, 1500ms, 3s};

}  // namespace

void HostAddresses::set_host(const HostState& host, TimePoint now) {
  std::map<IpAddress, Entry> current;
  for (const IpAddress& address : host.addresses) {
    if (current.size() == Announcer::kMaxAddresses) break;
    const auto known = addresses_.extract(address);
    current.try_emplace(address, known ? known.mapped() : Entry{.started_at = now});
  }
  for (const auto& [removed, entry] : addresses_) announcer_.withdraw(removed);
  addresses_ = std::move(current);
  are_declared_ = host.are_addresses_declared;
  if (std::exchange(mac_, host.mac) != host.mac) start_over(now);
  alarm_.ring_by(now);
}

void HostAddresses::set_carrier(bool carrier, TimePoint now) {
  has_carrier_ = carrier;
  start_over(now);
}

void HostAddresses::start_over(TimePoint now) {
  due_.clear();
  for (auto& [address, entry] : addresses_) {
    announcer_.withdraw(address);
    entry = {.started_at = now};
  }
  alarm_.ring_by(now);
}

std::optional<IpAddress> HostAddresses::choose_source(const IpAddress& target) {
  const auto rank = [&target](const auto& candidate) {
    const auto& [address, entry] = candidate;
    return std::tuple(can_ask_for(address, target), entry.was_answered_for,
                      common_prefix_bytes(address, target));
  };
  const auto best = std::ranges::max_element(addresses_, {}, rank);
  if (best == addresses_.end() || !can_ask_for(best->first, target)) return std::nullopt;
  best->second.was_answered_for = are_declared_;
  return best->first;
}

void HostAddresses::note_answer(const IpAddress& address, bool is_router, TimePoint now) {
  const auto found = addresses_.find(address);
  if (found == addresses_.end()) return;
  found->second.was_answered_for = true;
  if (std::exchange(found->second.is_announced, true)) return;
  announcer_.announce({mac_, address, address, is_router}, now);
}

bool HostAddresses::poll(TimePoint now) {
  if (due_.empty() && alarm_.take(now) && has_carrier_) list_due_questions(now);
  const size_t count = std::min(due_.size(), kQuestionsPerTurn);
  for (size_t left = count; left > 0; --left, due_.pop_front()) {
    are_declared_ ? note_answer(due_.front(), false, now)
                  : ask_owner(host_, mac_, due_.front(), counters_);
  }
  return count > 0;
}

void HostAddresses::list_due_questions(TimePoint now) {
  for (auto& [address, entry] : addresses_) {
    if (entry.is_announced || entry.questions == kQuestions.size()) continue;
    if (now >= entry.started_at + kQuestions[entry.questions]) {
      due_.push_back(address);
      if (++entry.questions == kQuestions.size()) continue;
    }
    alarm_.ring_by(entry.started_at + kQuestions[entry.questions]);
  }
}

}  // namespace ipoib
