// A first-in, first-out queue of plain values with a fixed capacity. It touches only the memory
// that its greatest depth needs, so a generous capacity is free.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <new>
#include <optional>
#include <type_traits>

#include "datapath/base/check.h"

namespace ipoib {

template <typename T>
class Ring {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  explicit Ring(size_t capacity)
      : capacity_(capacity), items_(static_cast<T*>(std::malloc((capacity + 1) * sizeof(T)))) {
    if (!items_) throw std::bad_alloc();
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  bool full() const { return size_ == capacity_; }

  T& operator[](size_t index) {
    const size_t position = first_ + index;
    return items_.get()[position < capacity_ ? position : position - capacity_];
  }
  T& front() { return items_.get()[first_]; }

  // The caller fills it in.
  T& push() {
    IPOIB_CHECK(!full());
    return (*this)[size_++];
  }
  T& push(const T& item) { return push() = item; }

  void pop() {
    IPOIB_CHECK(!empty());
    if (--size_ == 0 || ++first_ == capacity_) first_ = 0;
  }

  // Valid until the next push.
  T& pop_newest() {
    IPOIB_CHECK(!empty());
    return (*this)[--size_];
  }

  std::optional<T> take() {
    if (empty()) return std::nullopt;
    const T item = front();
    pop();
    return item;
  }

  void clear() { first_ = size_ = 0; }

 private:
  struct Free {
    void operator()(T* items) const { std::free(items); }
  };

  size_t capacity_;
  std::unique_ptr<T, Free> items_;
  size_t first_ = 0;
  size_t size_ = 0;
};

}  // namespace ipoib
