#include "tests/support/memory_fabric.h"

#include <bit>
#include <map>
#include <set>

#include "datapath/base/check.h"
#include "datapath/base/error.h"

namespace ipoib::testing {
namespace {

using soft::kMaxSeats;
using soft::Passage;
using soft::PortIndex;
using soft::SeatIndex;

// Its bytes follow it in memory.
struct Frame {
  Frame* next = nullptr;
  size_t size = 0;
  soft::Seat from{};
  uint64_t receiver_incarnation = 0;
  SeatIndex to{};

  MutableBytes bytes() { return {reinterpret_cast<uint8_t*>(this + 1), size}; }
};

class FrameQueue {
 public:
  Frame* front() const { return first_; }

  void push(Frame* frame) {
    frame->next = nullptr;
    (first_ != nullptr ? last_->next : first_) = frame;
    last_ = frame;
  }

  Frame* pop() { return first_ != nullptr ? std::exchange(first_, first_->next) : nullptr; }

 private:
  Frame* first_ = nullptr;
  Frame* last_ = nullptr;
};

// The sender's account of one lane. The frames themselves wait in the receiver's queue.
struct Lane {
  enum class State : uint8_t { kOpen, kFull, kReopened };

  Frame* reserved = nullptr;
  uint32_t bytes = 0;
  uint16_t frames_taken = 0;
  State state = State::kOpen;
};

class FlagDoorbell final : public soft::Doorbell {
 public:
  FlagDoorbell(int descriptor, bool& was_rung) : descriptor_(descriptor), was_rung_(was_rung) {}

  int descriptor() const override { return descriptor_; }
  void ring() override { was_rung_ = true; }
  void clear() override { was_rung_ = false; }

 private:
  int descriptor_;
  bool& was_rung_;
};

// As much as the frame would take of a lane in shared memory.
uint32_t lane_bytes(size_t frame_size) {
  return static_cast<uint32_t>(round_up(frame_size + 4, 64));
}

}  // namespace

// All lanes draw on one pool, so that a million quiet ones hold no buffer.
class MemoryFabric::FramePool {
 public:
  FramePool() { arenas_.reserve(kMaxArenas); }

  Frame* take(size_t size) {
    Frame*& spare = spares_[size_class(size)];
    void* block =
        spare != nullptr ? std::exchange(spare, spare->next) : carve(size_t{1} << size_class(size));
    return new (block) Frame{.size = size};
  }

  void give_back(Frame* frame) {
    if (frame != nullptr) frame->next = std::exchange(spares_[size_class(frame->size)], frame);
  }

 private:
  static constexpr size_t kArenaSize = size_t{16} << 20U;
  static constexpr size_t kMaxArenas = 512;

  static size_t size_class(size_t size) { return std::bit_width(sizeof(Frame) + size - 1); }

  void* carve(size_t size) {
    if (unused_.size() < size) {
      IPOIB_CHECK(arenas_.size() < kMaxArenas);
      unused_ = arenas_.emplace_back(Mapping::anonymous(kArenaSize)).bytes();
    }
    return std::exchange(unused_, unused_.subspan(size)).data();
  }

  std::vector<Mapping> arenas_;
  MutableBytes unused_;
  std::array<Frame*, 32> spares_{};
};

class MemoryFabric::SeatedMedium final : public soft::Medium {
 public:
  SeatedMedium(MemoryFabric& fabric, const soft::Seat& seat)
      : fabric_(fabric), pool_(*fabric.frames_), seat_(seat) {
    fabric_.seats_[raw(seat_.index)] = this;
    subnet().occupy(seat_);
  }

  // What we have flushed still arrives, as it does in shared memory.
  ~SeatedMedium() override {
    subnet().vacate(seat_.index);
    fabric_.seats_[raw(seat_.index)] = nullptr;
    for (FrameQueue* queue : {&committed_, &arrived_, &consumed_}) {
      while (Frame* frame = queue->pop()) pool_.give_back(frame);
    }
    for (const Lane& lane : lanes_) pool_.give_back(lane.reserved);
    for (SeatedMedium* peer : fabric_.seats_) {
      if (peer != nullptr) peer->close_lane(seat_.index);
    }
  }

  std::string name() const override { return "soft:memory"; }
  soft::Subnet& subnet() override { return fabric_.subnet(); }
  soft::Seat seat() const override { return seat_; }
  soft::Discards& discards() override { return fabric_.discards(); }

  bool is_in_use(PortIndex port) override { return fabric_.is_in_use(port); }

  bool claim_cm() override {
    has_cm_ = !any_port_mate([](const SeatedMedium& mate) { return mate.has_cm_; });
    return has_cm_;
  }

  void hold(uint64_t key) override { keys_.insert(key); }

  bool release(uint64_t key) override {
    keys_.erase(key);
    return !any_port_mate([key](const SeatedMedium& mate) { return mate.keys_.contains(key); });
  }

  void wake() override { was_rung_ = true; }
  std::unique_ptr<soft::Doorbell> make_doorbell() override {
    return std::make_unique<FlagDoorbell>(int{kMaxSeats} + descriptor(), was_management_rung_);
  }

  soft::Reservation reserve_behind(SeatIndex to, size_t size, size_t most_unread) override {
    IPOIB_CHECK(size != 0 && size <= soft::kLargestFrame);
    const SeatedMedium* receiver = fabric_.seats_.at(raw(to));
    if (receiver == nullptr) return {Passage::kNobodyThere};

    Lane& lane = lanes_[raw(to)];
    pool_.give_back(std::exchange(lane.reserved, nullptr));
    const bool fits = lane.bytes == 0 || lane.bytes + lane_bytes(size) <= fabric_.lane_capacity_;
    if (lane.state == Lane::State::kFull || !fits || lane.bytes > most_unread) {
      set_state(lane, Lane::State::kFull);
      return {Passage::kFull};
    }
    set_state(lane, Lane::State::kOpen);
    lane.reserved = pool_.take(size);
    lane.reserved->from = seat_;
    lane.reserved->to = to;
    lane.reserved->receiver_incarnation = receiver->seat_.incarnation;
    return {Passage::kOpen, lane.reserved->bytes()};
  }

  void commit(SeatIndex to) override {
    Lane& lane = lanes_.at(raw(to));
    IPOIB_CHECK(lane.reserved != nullptr);
    lane.bytes += lane_bytes(lane.reserved->size);
    if (fabric_.watcher_) fabric_.watcher_(lane.reserved->bytes());
    committed_.push(std::exchange(lane.reserved, nullptr));
  }

  soft::Progress progress_of(SeatIndex to) override {
    return {lanes_.at(raw(to)).frames_taken, lanes_[raw(to)].bytes != 0};
  }

  void publish_ring(soft::RingIndex ring, soft::RingTerms terms) override { rings_[ring] = terms; }
  soft::RingTerms ring_of(SeatIndex seat, soft::RingIndex ring) override {
    const SeatedMedium* peer = fabric_.seats_.at(raw(seat));
    return peer != nullptr && peer->rings_.contains(ring) ? peer->rings_.at(ring)
                                                          : soft::RingTerms{};
  }

  Bytes peek() override {
    return arrived_.front() != nullptr ? Bytes(arrived_.front()->bytes()) : Bytes();
  }

  size_t& messages_taken() override { return messages_taken_; }

  void consume() override {
    IPOIB_CHECK(arrived_.front() != nullptr);
    messages_taken_ = 0;
    consumed_.push(arrived_.pop());
  }

  void flush() override {
    while (Frame* frame = committed_.pop()) {
      if (SeatedMedium* receiver = occupant(frame->to, frame->receiver_incarnation)) {
        receiver->arrived_.push(frame);
        receiver->ring();
      } else {
        pool_.give_back(frame);
      }
    }
    while (Frame* frame = consumed_.pop()) {
      if (SeatedMedium* sender = occupant(frame->from.index, frame->from.incarnation)) {
        sender->make_room(seat_.index, lane_bytes(frame->size));
      }
      pool_.give_back(frame);
    }
  }

  // It never lacks memory.
  void maintain(TimePoint /*now*/) override {}
  TimePoint maintenance_deadline() const override { return kNever; }

  bool prepare_to_wait(bool wants_frames) override {
    wants_doorbell_ = (!wants_frames || arrived_.front() == nullptr) && lanes_reopened_ == 0;
    for (size_t index = 0; lanes_reopened_ != 0; ++index) {
      Lane& lane = lanes_[index];
      if (lane.state == Lane::State::kReopened) set_state(lane, Lane::State::kOpen);
    }
    return wants_doorbell_;
  }

  int descriptor() const override { return raw(seat_.index); }
  void clear_descriptor() override { was_rung_ = false; }
  bool was_rung() const { return was_rung_; }
  bool was_management_rung() const { return was_management_rung_; }

 private:
  SeatedMedium* occupant(SeatIndex seat, uint64_t incarnation) const {
    SeatedMedium* medium = fabric_.seats_[raw(seat)];
    return medium != nullptr && medium->seat_.incarnation == incarnation ? medium : nullptr;
  }

  template <typename Predicate>
  bool any_port_mate(Predicate matches) const {
    return std::ranges::any_of(fabric_.seats_, [&](const SeatedMedium* other) {
      return other != nullptr && other != this && other->seat_.port == seat_.port &&
             matches(*other);
    });
  }

  void set_state(Lane& lane, Lane::State state) {
    if (lane.state == Lane::State::kReopened) --lanes_reopened_;
    if (state == Lane::State::kReopened) ++lanes_reopened_;
    lane.state = state;
  }

  void make_room(SeatIndex to, uint32_t bytes) {
    Lane& lane = lanes_[raw(to)];
    lane.bytes -= bytes;
    ++lane.frames_taken;
    if (lane.state != Lane::State::kFull) return;
    set_state(lane, Lane::State::kReopened);
    ring();
  }

  // Nobody is rung, since a process that dies rings nobody.
  void close_lane(SeatIndex to) {
    Lane& lane = lanes_[raw(to)];
    pool_.give_back(lane.reserved);
    set_state(lane, Lane::State::kOpen);
    lane = {};
  }

  void ring() { was_rung_ |= std::exchange(wants_doorbell_, false); }

  MemoryFabric& fabric_;
  FramePool& pool_;
  soft::Seat seat_;
  std::array<Lane, kMaxSeats> lanes_{};
  size_t lanes_reopened_ = 0;
  size_t messages_taken_ = 0;
  // The first and last wait for flush().
  FrameQueue committed_;
  FrameQueue arrived_;
  FrameQueue consumed_;
  std::set<uint64_t> keys_;
  std::map<soft::RingIndex, soft::RingTerms> rings_;
  bool has_cm_ = false;
  bool wants_doorbell_ = false;
  bool was_rung_ = false;
  bool was_management_rung_ = false;
};

MemoryFabric::MemoryFabric(size_t lane_capacity)
    : subnet_(Mapping::anonymous(sizeof(soft::Subnet))),
      lane_capacity_(lane_capacity),
      frames_(std::make_unique<FramePool>()),
      seats_(kMaxSeats) {}

MemoryFabric::~MemoryFabric() { IPOIB_CHECK(std::ranges::count(seats_, nullptr) == kMaxSeats); }

soft::Subnet& MemoryFabric::subnet() { return *reinterpret_cast<soft::Subnet*>(subnet_.data()); }

std::unique_ptr<soft::Medium> MemoryFabric::attach(Guid guid) {
  const auto index = static_cast<uint16_t>(std::ranges::find(seats_, nullptr) - seats_.begin());
  if (index == kMaxSeats) throw Error("the memory fabric is full");
  const PortIndex port = take_port(guid);
  if (!is_in_use(port)) subnet().reset_port(port);
  return std::make_unique<SeatedMedium>(*this, soft::Seat{SeatIndex{index}, port, ++arrivals_});
}

bool MemoryFabric::is_readable(int descriptor) const {
  const SeatedMedium* medium = seats_.at(static_cast<size_t>(descriptor) % kMaxSeats);
  if (medium == nullptr) return false;
  return descriptor < int{kMaxSeats} ? medium->was_rung() : medium->was_management_rung();
}

bool MemoryFabric::is_in_use(PortIndex port) const {
  return std::ranges::any_of(seats_, [port](const SeatedMedium* medium) {
    return medium != nullptr && medium->seat().port == port;
  });
}

PortIndex MemoryFabric::take_port(Guid guid) {
  if (const auto port = subnet().claim_port(guid)) return *port;
  // A seat is free, so some port is too.
  static_assert(soft::kMaxPorts >= kMaxSeats);
  uint16_t index = 0;
  while (is_in_use(PortIndex{index})) ++index;
  subnet().ports[index].cable_pulled = 0;
  subnet().ports[index].guid = raw(guid);
  return PortIndex{index};
}

}  // namespace ipoib::testing
