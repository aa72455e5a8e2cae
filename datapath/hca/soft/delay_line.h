// Things that a fault has made late. Those due at the same time keep their order.
#pragma once

#include <map>

#include "datapath/base/time.h"

namespace ipoib::soft {

template <typename T>
class DelayLine {
 public:
  static constexpr size_t kCapacity = 1024;

  bool empty() const { return items_.empty(); }
  bool full() const { return items_.size() >= kCapacity; }
  TimePoint deadline() const { return empty() ? kNever : items_.begin()->first; }

  void hold(T item, TimePoint until) { items_.emplace(until, std::move(item)); }
  // Null if none is due.
  const T* due(TimePoint now) const {
    return now >= deadline() ? &items_.begin()->second : nullptr;
  }
  void pop() { items_.erase(items_.begin()); }

 private:
  std::multimap<TimePoint, T> items_;
};

}  // namespace ipoib::soft
