// A first-in, first-out queue with many producers, one consumer and no lock. Each item is
// allocated, so it is for control work. Its users limit how many they push.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <utility>

#include "datapath/base/non_movable.h"

namespace ipoib {

template <typename T>
class MpscQueue : NonMovable {
 public:
  ~MpscQueue() override { clear(); }

  // From any thread.
  void push(T item) {
    auto* node = new Node{std::move(item), newest_.load()};
    ++size_;
    while (!newest_.compare_exchange_weak(node->next, node)) {
    }
  }
  size_t size() const { return size_; }

  // For the consumer.
  std::optional<T> pop() {
    if (oldest_ == nullptr) {
      for (Node* node = newest_.exchange(nullptr); node != nullptr;) {
        node = std::exchange(node->next, std::exchange(oldest_, node));
      }
      if (oldest_ == nullptr) return std::nullopt;
    }
    const std::unique_ptr<Node> node(std::exchange(oldest_, oldest_->next));
    --size_;
    return std::move(node->item);
  }
  void clear() {
    while (pop()) {
    }
  }

 private:
  struct Node {
    T item;
    Node* next;
  };

  // Producers push onto a stack, which the consumer takes whole and reverses.
  std::atomic<Node*> newest_ = nullptr;
  Node* oldest_ = nullptr;
  std::atomic<size_t> size_ = 0;
};

}  // namespace ipoib
