// The software queue before one queue pair's send ring. Its thread is the datapath's.
//
// It cannot wedge, because two things hold whenever one of its methods returns:
//  1. If a send is outstanding, the last one posted is signalled, so a completion is on its way.
//  2. If the queue is stopped, a send is outstanding.
// The reaper restarts the queue from that completion. No later packet and no timer is needed.
#pragma once

#include <vector>

#include "datapath/byte_limit.h"
#include "datapath/counters.h"
#include "datapath/packet.h"

namespace ipoib {

class SendQueue {
 public:
  enum class State {
    kRunning,
    // The ring is full, or its share of the CQ. Only a completion leads back to kRunning.
    kStopped,
    // The queue pair failed. Nothing is posted until its owner calls reset().
    kFaulted,
  };

  struct Config {
    ibv_qp_type transport = IBV_QPT_UD;
    uint32_t depth = 0;
    uint32_t lkey = 0;
    // The high half of every wr_id. The low half counts the sends.
    uint32_t id = 0;
    // How many sends may be outstanding whatever other queues do. At least one.
    uint32_t own_entries = 0;
  };

  // Each holds a large buffer, however short it is.
  static constexpr size_t kMaxLargePackets = 32;
  static constexpr size_t kMaxUrgentBacklog = 64;

  // For each further send it borrows one of `shared_entries`, so that the CQ cannot overrun.
  SendQueue(QueuePair& qp, const Config& config, uint32_t& shared_entries, Counters& counters);

  static uint32_t id_in(uint64_t wr_id) { return static_cast<uint32_t>(wr_id >> 32U); }
  uint32_t id() const { return config_.id; }
  State state() const { return state_; }

  // While it has none, a completion or a recovery is on its way.
  bool has_room() const {
    return bytes_.has_room() && large_packets_ < kMaxLargePackets && state_ != State::kStopped;
  }
  // Whether a short packet that should not wait for room may be pushed all the same.
  bool admits_urgent() const { return bytes_.allows_excess() && backlog() < kMaxUrgentBacklog; }
  double time_per_byte() const { return bytes_.time_per_byte(); }
  // The packet starts with its IPoIB header, and its metadata holds its segment plan and target.
  void push(Packet packet, TimePoint now);
  // Straight after a push(), pushes the first of `packets` for as long as it has room, they are
  // small, and prepare(buffer) has made them ready. Returns their bytes.
  template <typename Prepare>
  size_t push_followers(PacketList& packets, Prepare prepare, TimePoint now);
  // Posts as much of the backlog as the ring takes, in chains.
  void pump();

  // Only `wr_id` and `status` of a completion can be trusted. True if the queue was stopped and
  // now has room, so that the caller must pump() it.
  [[nodiscard]] bool complete(uint64_t wr_id, ibv_wc_status status, TimePoint now);

  void fault(const char* cause);
  const char* fault_cause() const { return fault_cause_; }
  // Call it once the adapter can no longer touch the ring. Sends that never completed are
  // counted as flushed, and their completions are harmless should they still come.
  void reset();
  // After reset().
  void move_to(QueuePair& qp) { qp_ = &qp; }
  void drop_backlog(Drop reason);

  uint32_t outstanding() const { return posted_ - retired_; }
  size_t backlog() const { return backlog_.size(); }
  bool is_idle() const { return outstanding() == 0 && backlog_.empty(); }
  bool has_made_no_progress_for(Duration time, TimePoint now) const {
    return !is_idle() && now - progress_at_ >= time;
  }

  // How long the queue has made no progress. Each call adds at most `tick`, so the time that this
  // process spends stopped is not blamed on the adapter.
  Duration watch(TimePoint now, Duration tick);

  // Packets are numbered from zero as they are pushed.
  uint64_t pushed() const { return pushed_; }
  bool has_finished_before(uint64_t number) const;

 private:
  struct Slot {
    // Held by the slot of its last segment.
    Packet packet;
    uint64_t number = 0;
    uint32_t size = 0;
  };
  struct Chain;

  Slot& slot(uint32_t sequence) { return slots_[sequence & slot_mask_]; }
  void build(Chain& chain) const;
  void record_posted(const Chain& chain, size_t count);
  void drop_front(Drop reason);
  // Each frees slots of the ring: those before `end`, or the oldest.
  void retire_sent(uint32_t end);
  void retire_lost(Drop reason);
  // Call it after each change to outstanding().
  void balance_entries();
  // It may be empty.
  void release(Packet packet);

  QueuePair* qp_;
  Config config_;
  uint32_t& shared_entries_;
  uint32_t borrowed_entries_ = 0;
  Counters& counters_;
  State state_ = State::kRunning;
  const char* fault_cause_ = "";

  PacketList backlog_;
  // Of the first packet of the backlog.
  size_t segments_posted_ = 0;
  uint64_t pushed_ = 0;

  std::vector<Slot> slots_;
  uint32_t slot_mask_;
  uint32_t posted_ = 0;
  uint32_t retired_ = 0;
  // Of the backlog and the ring together.
  ByteLimit bytes_;
  size_t large_packets_ = 0;
  bool last_is_signalled_ = true;
  TimePoint progress_at_{};
  TimePoint watched_at_{};
  Duration watched_for_{};
};

template <typename Prepare>
size_t SendQueue::push_followers(PacketList& packets, Prepare prepare, TimePoint now) {
  if (!has_room()) return 0;
  const size_t room = bytes_.room();
  const size_t before = backlog_.size();
  size_t bytes = 0;
  packets.move_while(backlog_, [&](PacketBuffer& packet) {
    if (bytes >= room || packet.is_large || !prepare(packet)) return false;
    bytes += packet.contents.size();
    return true;
  });
  bytes_.add(bytes, now);
  pushed_ += backlog_.size() - before;
  return bytes;
}

}  // namespace ipoib
