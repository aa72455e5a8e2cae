#include "netif/neighbour/prober.h"

namespace ipoib {

void Prober::probe(const IpAddress& target, const Endpoint& for_whom) {
  // A guest's own address is best, since the answer then corrects the guest's cache too.
  if (const auto own = closest_to(target, for_whom.addresses.confirmed)) {
    return await_answer({for_whom.mac, *own}, target);
  }
  if (const auto unconfirmed = closest_to(target, for_whom.addresses.asked)) {
    await_answer({for_whom.mac, *unconfirmed}, target);
  }
  const auto source = host_addresses_.choose_source(target);
  if (!source) return probe_from_no_address(target);
  if (host_addresses_.are_declared()) return announcer_.send({host_.mac, *source, target});
  await_answer({host_.mac, *source}, target);
}

void Prober::await_answer(const Source& source, const IpAddress& target) {
  if (waiting_count_ == kMaxWaiting) return;
  Waiting& waiting = waiting_[source];
  if (waiting.targets.insert(target).second) ++waiting_count_;
  if (!waiting.first_asked_at) timer_.schedule(kAtOnce);
}

// Only IPv4 has such a probe (RFC 5227). It is a last resort, since no proxy answers it.
void Prober::probe_from_no_address(const IpAddress& target) {
  if (!target.is_v6()) announcer_.send({.asker = host_.mac, .target = target});
}

void Prober::note_answer(const Endpoint& from, const IpAddress& address) {
  const auto entry = waiting_.extract({from.mac, address});
  if (!entry) return;
  waiting_count_ -= entry.mapped().targets.size();
  for (const IpAddress& target : entry.mapped().targets) {
    announcer_.send({from.mac, address, target});
  }
}

bool Prober::poll(TimePoint now) {
  if (!timer_.fire(now)) return false;
  bool worked = false;
  for (auto entry = waiting_.begin(); entry != waiting_.end();) {
    auto& [source, waiting] = *entry;
    const auto& [owner, address] = source;
    if (!waiting.first_asked_at) waiting.first_asked_at = now;
    const TimePoint ends_at = *waiting.first_asked_at + (address.is_v6() ? kIpv6Wait : kIpv4Wait);
    if (now < ends_at) {
      if (now >= waiting.ask_at) {
        waiting.ask_at = std::min(next_question_at(*waiting.first_asked_at, now), ends_at);
        ask_owner(queues_, owner, address, host_addresses_.asker_for(owner, address));
        worked = true;
      }
      timer_.schedule(waiting.ask_at);
      ++entry;
      continue;
    }
    for (const IpAddress& target : waiting.targets) probe_from_no_address(target);
    waiting_count_ -= waiting.targets.size();
    entry = waiting_.erase(entry);
    worked = true;
  }
  return worked;
}

}  // namespace ipoib
