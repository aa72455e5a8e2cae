#include "netif/neighbour/host_addresses.h"

namespace ipoib {
namespace {

// Both addresses of such a subnet are in use (RFC 3021).
constexpr unsigned kPointToPoint = 31;

IpAddress first_of_subnet(const IpAddress& address, unsigned length) {
  std::array<uint8_t, 4> bytes{};
  store32(bytes, 0, load32(address.bytes(), 0) & ~(UINT32_MAX >> length));
  return IpAddress::v4(bytes);
}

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
  subnets_.clear();
  for (const auto& [address, length] : host.subnets) {
    if (address.is_v6() || length > kPointToPoint) continue;
    unsigned& shortest =
        subnets_.try_emplace(first_of_subnet(address, length), length).first->second;
    shortest = std::min(shortest, length);
  }
  are_declared_ = host.are_addresses_declared;
  if (std::exchange(mac_, host.mac) != host.mac) start_over(now);
  timer_.schedule(now);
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
  timer_.schedule(now);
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

// Linux answers 0.0.0.0 without the tests of arp_ignore=2, arp_filter and rp_filter, and a rule may
// name the subnet. So we ask from within it, as a peer would. The host remembers the asker under
// kLinkMac, so that is the subnet's first address, which by custom nobody has.
IpAddress HostAddresses::asker_for(const Mac& owner, const IpAddress& address) const {
  if (owner != mac_ || address.is_v6() || !is_listed(address) || subnets_.empty()) return {};
  auto subnet = subnets_.begin();
  for (unsigned length = 0; length <= kPointToPoint; ++length) {
    const auto found = subnets_.find(first_of_subnet(address, length));
    if (found != subnets_.end() && found->second == length) {
      subnet = found;
      break;
    }
  }
  const auto& [first, length] = *subnet;
  const bool is_taken =
      length == kPointToPoint || is_listed(first) || neighbours_.find(first) != nullptr;
  return is_taken ? IpAddress{} : first;
}

void HostAddresses::note_answer(const IpAddress& address, bool is_router, TimePoint now) {
  const auto found = addresses_.find(address);
  if (found == addresses_.end()) return;
  found->second.was_answered_for = true;
  if (std::exchange(found->second.is_announced, true)) return;
  announcer_.announce({mac_, address, address, is_router}, now);
}

bool HostAddresses::poll(bool is_host_busy, TimePoint now) {
  if (due_.empty() && timer_.fire(now) && has_carrier_) list_due_questions(is_host_busy, now);
  if (due_.empty() || now < next_batch_at_) return false;
  if (due_.size() >= kQuestionsPerBatch || queues_.is_backed_up())
    next_batch_at_ = now + kPauseAfterBatch;
  if (queues_.is_backed_up()) return false;
  for (size_t left = std::min(due_.size(), kQuestionsPerBatch); left > 0;
       --left, due_.pop_front()) {
    const IpAddress& address = due_.front();
    are_declared_ ? note_answer(address, false, now)
                  : ask_owner(queues_, mac_, address, asker_for(mac_, address));
  }
  return true;
}

void HostAddresses::list_due_questions(bool is_host_busy, TimePoint now) {
  for (auto& [address, entry] : addresses_) {
    if (entry.is_announced) continue;
    if (now >= entry.ask_at) {
      due_.push_back(address);
      entry.ask_at = is_host_busy ? now + kPauseWhenBusy : next_question_at(entry.started_at, now);
      if (now >= entry.started_at + kLongestSilence) entry.ask_at = kNever;
    }
    timer_.schedule(entry.ask_at);
  }
}

}  // namespace ipoib
