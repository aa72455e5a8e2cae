#include "netif/neighbour/hop_table.h"

namespace ipoib {

HopTable::Entry& HopTable::find_or_add(const NextHop& hop) {
  if (const auto found = by_hop_.find(hop); found != by_hop_.end()) {
    entries_.splice(entries_.end(), entries_, found->second);
    return *found->second;
  }
  if (entries_.size() == kMaxHops) {
    invalidate(entries_.front());
    by_hop_.erase(entries_.front().hop);
    entries_.pop_front();
  }
  return *(by_hop_[hop] = entries_.insert(entries_.end(), {hop, ++last_serial_}));
}

void HopTable::answer(unsigned queue, Entry& entry, const ResolvedHop& resolved,
                      const Dependencies& dependencies) {
  // If the answer's kind or dependencies have changed, the other queues' copies are out of date.
  if (std::exchange(entry.last_answer, resolved.kind) != resolved.kind ||
      entry.dependencies != dependencies) {
    entry.holders &= ~(1U << queue);
    invalidate(entry);
    set_dependencies(entry, dependencies);
  }
  entry.holders |= 1U << queue;
  queues_.send(queue, HopAnswer{entry.hop, resolved});
}

void HopTable::invalidate(Dependency changed) {
  for (;;) {
    const auto first = by_dependency_.lower_bound({changed, 0});
    if (first == by_dependency_.end() || first->first.first != changed) return;
    invalidate(*first->second);
  }
}

void HopTable::invalidate_all() {
  if (by_dependency_.empty()) return;
  for (const auto& [key, entry] : std::exchange(by_dependency_, {})) {
    entry->holders = 0;
    entry->dependencies = {};
  }
  queues_.send_to_all(HopInvalid{});
}

void HopTable::invalidate(Entry& entry) {
  for (unsigned queue = 0; queue < queues_.size(); ++queue) {
    if ((entry.holders >> queue & 1U) != 0) queues_.send(queue, HopInvalid{entry.hop});
  }
  entry.holders = 0;
  set_dependencies(entry, {});
}

void HopTable::set_dependencies(Entry& entry, const Dependencies& dependencies) {
  for (const Dependency old : std::exchange(entry.dependencies, dependencies))
    by_dependency_.erase({old, entry.serial});
  for (const Dependency dependency : dependencies) {
    if (dependency != kNothing) by_dependency_[{dependency, entry.serial}] = &entry;
  }
}

}  // namespace ipoib
