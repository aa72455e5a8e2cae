// A queue between two threads, with one writer, one reader and no lock. Items are made and read in
// place, and it touches only as much of a slot as they do.
#pragma once

#include <atomic>
#include <type_traits>

#include "datapath/base/mapping.h"

namespace ipoib {

template <typename T, size_t kCapacity>
class Mailbox {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  // For the writer: the slot that push() will hand over. Null while the mailbox is full.
  T* vacancy() {
    const size_t pushed = pushed_.load(std::memory_order_relaxed);
    return pushed - popped_.load(std::memory_order_acquire) < kCapacity ? slot(pushed) : nullptr;
  }
  void push() { pushed_.fetch_add(1, std::memory_order_release); }

  // For the reader. Null while it is empty.
  T* front() {
    const size_t popped = popped_.load(std::memory_order_relaxed);
    return pushed_.load(std::memory_order_acquire) != popped ? slot(popped) : nullptr;
  }
  void pop() { popped_.fetch_add(1, std::memory_order_release); }

 private:
  T* slot(size_t number) {
    return reinterpret_cast<T*>(memory_.bytes().data()) + number % kCapacity;
  }

  Mapping memory_ = Mapping::anonymous(kCapacity * sizeof(T));
  alignas(64) std::atomic<size_t> pushed_ = 0;
  alignas(64) std::atomic<size_t> popped_ = 0;
};

}  // namespace ipoib
