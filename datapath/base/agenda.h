// A Timer for each entry of a table, so that one entry's turn costs no look at the others.
#pragma once

#include <optional>
#include <set>
#include <unordered_map>
#include <utility>

#include "datapath/base/time.h"

namespace ipoib {

// It allocates only when a key is first scheduled, and keeps the key until forget().
template <typename Key>
class Agenda {
 public:
  // Of two times for one key, the earlier holds.
  void schedule(const Key& key, TimePoint when) {
    const auto [entry, is_new] = times_.try_emplace(key, when);
    if (is_new) {
      order_.emplace(when, key);
    } else if (when < entry->second) {
      move(key, std::exchange(entry->second, when), when);
    }
  }

  void forget(const Key& key) {
    if (const auto entry = times_.extract(key)) order_.erase({entry.mapped(), key});
  }

  TimePoint deadline() const { return order_.empty() ? kNever : order_.begin()->first; }

  // The key that has been due for longest, once for each setting.
  std::optional<Key> take_due(TimePoint now) {
    if (now < deadline()) return std::nullopt;
    const Key key = order_.begin()->second;
    move(key, std::exchange(times_.at(key), kNever), kNever);
    return key;
  }

 private:
  void move(const Key& key, TimePoint from, TimePoint to) {
    auto node = order_.extract({from, key});
    node.value().first = to;
    order_.insert(std::move(node));
  }

  std::unordered_map<Key, TimePoint> times_;
  std::set<std::pair<TimePoint, Key>> order_;
};

}  // namespace ipoib
