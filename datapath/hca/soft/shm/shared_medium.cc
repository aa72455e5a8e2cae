#include "datapath/hca/soft/shm/shared_medium.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <bitset>
#include <cerrno>
#include <vector>

#include "datapath/base/error.h"
#include "datapath/hca/soft/shm/lane_pair.h"
#include "datapath/os/event_fd.h"

namespace ipoib::soft {
namespace {

// Consecutive frames from one sender suit GRO. Then the next sender has its turn.
constexpr size_t kMessagesPerVisit = 64;
constexpr Duration kShortageRetry = 100ms;
// It may take two checks to find that a reader was killed.
constexpr Duration kReaderCheck = 400ms;
// A lane keeps the pages that it has needed in this period or the last.
constexpr Duration kShrinkPeriod = 5s;

// A set of seats that is cheap to walk and to empty.
class SeatSet {
 public:
  SeatSet() { seats_.reserve(kMaxSeats); }

  void insert(SeatIndex seat) {
    if (present_[raw(seat)]) return;
    present_[raw(seat)] = true;
    seats_.push_back(seat);
  }

  template <typename Predicate>
  void erase_if(Predicate should_go) {
    std::erase_if(seats_, [&](SeatIndex seat) {
      present_[raw(seat)] = !should_go(seat);
      return !present_[raw(seat)];
    });
  }

  const std::vector<SeatIndex>& seats() const { return seats_; }

 private:
  std::vector<SeatIndex> seats_;
  std::bitset<kMaxSeats> present_;
};

class EventFdDoorbell final : public Doorbell {
 public:
  int descriptor() const override { return event_.descriptor(); }
  void ring() override { event_.signal(); }
  void clear() override { event_.clear(); }

 private:
  EventFd event_;
};

class SharedMedium final : public Medium {
 public:
  SharedMedium(const std::string& fabric, Guid guid)
      : name_("soft:" + fabric),
        directory_(fabric, guid),
        shortage_(directory_.health().shortages[raw(seat().index)], seat().incarnation, name_),
        pairs_(kMaxSeats) {
    create_files();
    subnet().occupy(seat());
  }

  // Our file goes with us, so only a peer that has mapped it can still read what we sent.
  ~SharedMedium() override {
    for (uint16_t index = 0; index < kMaxSeats; ++index) {
      const auto& pair = pairs_[index];
      const SeatIndex peer{index};
      if (pair && pair->has_unread_sent() &&
          (!pair->is_answered() || has_departed(peer) || !directory_.is_alive(peer))) {
        discards().add(Discard::kNoRoute, pair->abandon_sent());
      }
    }
    // An idle peer would keep our file mapped until something else woke it.
    subnet().vacate(seat().index);
    for (const auto& pair : pairs_) {
      if (pair) pair->wake_peer();
    }
  }

  std::string name() const override { return name_; }
  Subnet& subnet() override { return directory_.subnet(); }
  Seat seat() const override { return directory_.seat(); }
  Discards& discards() override { return directory_.health().discards; }

  bool is_in_use(PortIndex port) override { return directory_.is_in_use(port); }
  bool claim_cm() override { return directory_.claim_cm(); }
  void hold(uint64_t key) override { directory_.hold(key); }
  bool release(uint64_t key) override { return directory_.release(key); }

  // A doorbell that is too full for the write is readable already.
  void wake() override { std::ignore = ::write(doorbell_.get(), &kNoSeat, sizeof kNoSeat); }
  std::unique_ptr<Doorbell> make_doorbell() override { return std::make_unique<EventFdDoorbell>(); }

  Reservation reserve_behind(SeatIndex to, size_t size, size_t most_unread) override {
    LanePair* pair = pair_with(to);
    if (pair == nullptr) return {is_occupied(to) ? Passage::kShortage : Passage::kNobodyThere};
    if (dead_[raw(to)]) return {Passage::kNobodyThere};
    return reserve_in(*pair, to, size, most_unread);
  }

  // It returns one variable, which is so built in the caller's place. A copy stalls the processor.
  Reservation reserve_in(LanePair& pair, SeatIndex to, size_t size, size_t most_unread) {
    const bool was_full = pair.is_full();
    Reservation reservation = pair.reserve(size, most_unread);
    if (reservation.passage == Passage::kOpen) return reservation;
    if (pair.shortage() != 0) note_shortage(to, pair.shortage());
    if (reservation.passage != Passage::kFull) return reservation;

    if (!was_full && abandon_if_killed(to)) {
      reservation.passage = Passage::kNobodyThere;
    } else {
      watched_.insert(to);
    }
    return reservation;
  }

  void commit(SeatIndex to) override {
    pairs_[raw(to)]->commit();
    unpublished_.insert(to);
    if (pairs_[raw(to)]->has_grown()) grown_.insert(to);
  }

  Progress progress_of(SeatIndex to) override {
    const auto& pair = pairs_[raw(to)];
    return pair && !dead_[raw(to)] && !has_departed(to) ? pair->progress() : Progress{};
  }

  void publish_ring(RingIndex ring, RingTerms terms) override {
    write_ring_terms(lanes_.get(), ring, terms);
  }
  RingTerms ring_of(SeatIndex seat, RingIndex ring) override {
    return directory_.is_alive(seat) ? read_ring_terms(directory_, seat, ring) : RingTerms{};
  }

  Bytes peek() override {
    const std::vector<SeatIndex>& seats = watched_.seats();
    for (size_t visits = 0; visits <= seats.size() && !seats.empty(); ++visits) {
      visiting_ %= seats.size();
      const auto& pair = pairs_[raw(seats[visiting_])];
      if (pair && taken_this_visit_ < kMessagesPerVisit) {
        const Bytes frame = pair->peek();
        unpublished_.insert(seats[visiting_]);
        if (!frame.empty()) return frame;
        if (pair->take_corruption()) discards().add(Discard::kMalformed);
      }
      ++visiting_;
      taken_this_visit_ = 0;
    }
    return {};
  }

  size_t& messages_taken() override { return visited().messages_taken(); }

  void consume() override {
    taken_this_visit_ += std::max<size_t>(messages_taken(), 1);
    visited().consume();
  }

  void flush() override {
    unpublished_.erase_if([this](SeatIndex seat) {
      if (pairs_[raw(seat)] && pairs_[raw(seat)]->publish()) unread_.insert(seat);
      return true;
    });
  }

  void maintain(TimePoint now) override {
    close_departed_pairs();
    check_readers(now);
    shrink_lanes(now);
    if (now < retry_deadline()) return;
    retry_at_ = now + kShortageRetry;
    retry_lacking();
    shortage_.update(lacking_.seats().empty(), now);
  }

  TimePoint maintenance_deadline() const override {
    return std::min({retry_deadline(), unread_.seats().empty() ? kNever : check_at_,
                     grown_.seats().empty() ? kNever : shrink_at_});
  }

  bool prepare_to_wait(bool wants_frames) override {
    retry_lacking();
    bool has_room = false;
    watched_.erase_if([&](SeatIndex seat) {
      const auto& pair = pairs_[raw(seat)];
      if (!pair) return true;
      const bool has_opened = !pair->prepare_to_wait();
      has_room |= has_opened;
      return !has_opened && !pair->has_unread_received();
    });
    if (has_room || (wants_frames && !watched_.seats().empty())) return false;
    close_departed_pairs();
    unread_.erase_if([this](SeatIndex seat) { return !awaits_reader(seat); });
    return true;
  }

  int descriptor() const override { return doorbell_.get(); }

  void clear_descriptor() override {
    std::array<SeatIndex, 256> callers{};
    const ssize_t size = ::read(doorbell_.get(), callers.data(), sizeof callers);
    const size_t count = size > 0 ? static_cast<size_t>(size) / sizeof(SeatIndex) : 0;
    for (const SeatIndex seat : std::span(callers).first(count)) {
      if (raw(seat) >= kMaxSeats) continue;
      pair_with(seat);
      watched_.insert(seat);
    }
  }

 private:
  LanePair& visited() { return *pairs_[raw(watched_.seats()[visiting_])]; }

  // Fresh files, so that what peers have mapped of the seat's last process stays as it was.
  void create_files() {
    const int directory = directory_.descriptor();
    const std::string lanes = FabricDirectory::lanes_file(seat().index);
    const std::string doorbell = FabricDirectory::doorbell_file(seat().index);
    ::unlinkat(directory, lanes.c_str(), 0);
    ::unlinkat(directory, doorbell.c_str(), 0);

    const uint64_t incarnation = seat().incarnation;
    lanes_ = FileDescriptor(
        ::openat(directory, lanes.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (lanes_ && ::ftruncate(lanes_.get(), kLanesFileSize) == 0 &&
        ::pwrite(lanes_.get(), &incarnation, sizeof incarnation, 0) == sizeof incarnation &&
        ::mkfifoat(directory, doorbell.c_str(), 0600) == 0) {
      doorbell_ =
          FileDescriptor(::openat(directory, doorbell.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC));
    }
    const int error = errno;
    if (!doorbell_) {
      throw_system_error(error, "add a port to " + directory_.path(), shortage_remedy(error));
    }
  }

  bool is_occupied(SeatIndex peer) { return subnet()[peer].incarnation != 0; }
  bool has_departed(SeatIndex peer) {
    return pairs_[raw(peer)]->incarnation() != subnet()[peer].incarnation;
  }

  bool awaits_reader(SeatIndex peer) const {
    return pairs_[raw(peer)] && !dead_[raw(peer)] && pairs_[raw(peer)]->has_unread_sent();
  }

  // A killed process leaves its seat marked. The only sign is a lane that fills or stands still.
  [[gnu::cold]] bool abandon_if_killed(SeatIndex peer) {
    if (directory_.is_alive(peer)) return false;
    dead_[raw(peer)] = true;
    discards().add(Discard::kNoRoute, pairs_[raw(peer)]->abandon_sent());
    pairs_[raw(peer)]->release();
    return true;
  }

  void check_readers(TimePoint now) {
    if (!unread_.seats().empty() && now < check_at_) return;
    check_at_ = now + kReaderCheck;
    unread_.erase_if([this](SeatIndex peer) {
      return !awaits_reader(peer) ||
             (!pairs_[raw(peer)]->take_progress() && abandon_if_killed(peer));
    });
  }

  void shrink_lanes(TimePoint now) {
    if (!grown_.seats().empty() && now < shrink_at_) return;
    shrink_at_ = now + kShrinkPeriod;
    grown_.erase_if([this](SeatIndex peer) {
      const auto& pair = pairs_[raw(peer)];
      if (pair) pair->shrink();
      return !pair || !pair->has_grown();
    });
  }

  TimePoint retry_deadline() const { return shortage_.is_active() ? retry_at_ : kNever; }

  void note_shortage(SeatIndex peer, int error) {
    shortage_.note(error);
    lacking_.insert(peer);
  }

  void retry_lacking() {
    lacking_.erase_if([this](SeatIndex peer) {
      LanePair* pair = pair_with(peer);
      if (pair == nullptr) return !is_occupied(peer);
      watched_.insert(peer);
      const bool has_room = pair->retry_growth();
      if (pair->has_grown()) grown_.insert(peer);
      return has_room;
    });
  }

  // The lanes to whoever sits there now.
  LanePair* pair_with(SeatIndex peer) {
    const uint64_t incarnation = subnet()[peer].incarnation;
    if (incarnation == 0) return nullptr;
    const auto& pair = pairs_[raw(peer)];
    if (!pair || pair->incarnation() != incarnation) open_pair(peer, incarnation);
    return pair.get();
  }

  [[gnu::cold, gnu::noinline]] void open_pair(SeatIndex peer, uint64_t incarnation) {
    auto& pair = pairs_[raw(peer)];
    if (pair) close(pair);
    pair = LanePair::open(directory_, lanes_.get(), peer, incarnation);
    const int error = errno;
    dead_[raw(peer)] = false;
    // A peer that has just left has taken its files, and that is no shortage.
    if (!pair && subnet()[peer].incarnation == incarnation) note_shortage(peer, error);
  }

  void close(std::unique_ptr<LanePair>& pair) {
    discards().add(Discard::kNoRoute, pair->abandon_sent() + pair->abandon_received());
    pair->release();
    pair.reset();
  }

  // A mapping keeps a departed peer's whole file in memory. Its last frames are read first.
  void close_departed_pairs() {
    const uint64_t changes = subnet().seat_changes;
    if (seat_changes_seen_ == changes) return;
    seat_changes_seen_ = changes;
    for (uint16_t index = 0; index < kMaxSeats; ++index) {
      auto& pair = pairs_[index];
      if (!pair || !has_departed(SeatIndex{index})) continue;
      if (pair->peek().empty()) {
        close(pair);
      } else {
        seat_changes_seen_.reset();
      }
    }
  }

  std::string name_;
  FabricDirectory directory_;
  ShortageReporter shortage_;
  TimePoint retry_at_{};
  TimePoint check_at_{};
  TimePoint shrink_at_{};
  FileDescriptor lanes_;
  FileDescriptor doorbell_;
  std::vector<std::unique_ptr<LanePair>> pairs_;
  std::bitset<kMaxSeats> dead_;
  // The seats that we look at each turn. Any other rings the doorbell first.
  SeatSet watched_;
  SeatSet unpublished_;
  // They may have yet to read what we sent.
  SeatSet unread_;
  // Our lanes to them may have memory to give back.
  SeatSet grown_;
  // Their lanes could not be opened or grown. One that has rung will not ring again.
  SeatSet lacking_;
  size_t visiting_ = 0;
  size_t taken_this_visit_ = 0;
  std::optional<uint64_t> seat_changes_seen_;
};

}  // namespace

std::unique_ptr<Medium> open_shared_medium(const std::string& fabric, Guid guid) {
  return std::make_unique<SharedMedium>(fabric, guid);
}

}  // namespace ipoib::soft
