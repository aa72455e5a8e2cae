// Polls the send CQ, which all send queues share, and restarts each queue that gains room.
#pragma once

#include "datapath/send_queue.h"

namespace ipoib {

class Reaper {
 public:
  // The most completions that one call takes.
  static constexpr size_t kBudget = 64;

  // The queues' own entries must fit in what `shared_entries` leave of `depth`.
  Reaper(Adapter& adapter, uint32_t depth, uint32_t shared_entries, uint32_t lkey,
         Counters& counters);

  CompletionQueue& completion_queue() { return *cq_; }

  // The reaper owns the queue. Its id is new, so completions for an earlier queue miss it.
  SendQueue& add(QueuePair& qp, ibv_qp_type transport, uint32_t depth, uint32_t own_entries);
  void remove(SendQueue& queue);

  // Pushes the packet, and notes that flush() has work to do.
  void send(SendQueue& queue, Packet packet, TimePoint now);
  void flush();

  // Returns how many completions it took.
  size_t reap(TimePoint now);

  // Whether a queue has faulted since the last call.
  bool take_fault() { return std::exchange(has_fault_, false); }

 private:
  struct Entry {
    std::unique_ptr<SendQueue> queue;
    uint16_t generation = 0;
    bool awaits_flush = false;
  };

  SendQueue* find(uint32_t id);
  void note_state(const SendQueue& queue);

  std::unique_ptr<CompletionQueue> cq_;
  uint32_t shared_entries_;
  uint32_t lkey_;
  Counters& counters_;
  std::vector<Entry> entries_;
  std::vector<uint16_t> to_flush_;
  bool has_fault_ = false;
};

}  // namespace ipoib
