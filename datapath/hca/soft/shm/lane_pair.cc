#include "datapath/hca/soft/shm/lane_pair.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <bit>
#include <cerrno>

#include "datapath/hca/soft/train.h"

namespace ipoib::soft {
namespace {

size_t span_offset(SeatIndex peer) { return (raw(peer) + size_t{1}) * kLaneFileSpan; }

bool reserve_pages(int file, SeatIndex peer, size_t size) {
  const auto start = static_cast<off_t>(span_offset(peer));
  return TEMP_FAILURE_RETRY(::fallocate(file, 0, start, static_cast<off_t>(size))) == 0;
}

// Even reading a missing page of tmpfs needs room, so the control page is reserved first.
Mapping map_span(int file, SeatIndex peer, Mapping::Access access) {
  if (!reserve_pages(file, peer, sizeof(LaneControl))) return {};
  return Mapping::of_file(file, span_offset(peer), kLaneFileSpan, access);
}

bool belongs_to(const FileDescriptor& file, uint64_t incarnation) {
  struct stat status{};
  uint64_t owner = 0;
  return ::fstat(file.get(), &status) == 0 && status.st_size == kLanesFileSize &&
         ::pread(file.get(), &owner, sizeof owner, 0) == sizeof owner && owner == incarnation;
}

off_t terms_offset(RingIndex ring) {
  static_assert(sizeof(uint64_t) + (kQpnsPerSeat + 1) * sizeof(RingTerms) <= kLaneFileSpan);
  return static_cast<off_t>(sizeof(uint64_t) + raw(ring) * sizeof(RingTerms));
}

FileDescriptor open_file(const FabricDirectory& directory, const std::string& name) {
  // A doorbell is opened for reading too, so that ringing a dead peer raises no SIGPIPE.
  return FileDescriptor(
      ::openat(directory.descriptor(), name.c_str(), O_RDWR | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC));
}

size_t drain(LaneReader& reader, uint64_t head, uint64_t origin) {
  FrameReader frames;
  size_t messages = 0;
  for (Bytes frame; !(frame = reader.peek(head, origin)).empty(); reader.consume()) {
    const size_t count = std::max<size_t>(frames.read(frame).size(), 1);
    messages += count - std::min(count, reader.messages_taken());
  }
  return messages;
}

}  // namespace

void write_ring_terms(int own_file, RingIndex ring, RingTerms terms) {
  std::ignore = ::pwrite(own_file, &terms, sizeof terms, terms_offset(ring));
}

RingTerms read_ring_terms(const FabricDirectory& directory, SeatIndex peer, RingIndex ring) {
  RingTerms terms;
  const FileDescriptor file = open_file(directory, FabricDirectory::lanes_file(peer));
  const bool is_read =
      file && ::pread(file.get(), &terms, sizeof terms, terms_offset(ring)) == sizeof terms;
  return is_read ? terms : RingTerms{};
}

std::unique_ptr<LanePair> LanePair::open(const FabricDirectory& directory, int own_file,
                                         SeatIndex peer, uint64_t incarnation) {
  FileDescriptor doorbell = open_file(directory, FabricDirectory::doorbell_file(peer));
  if (!doorbell) return nullptr;
  const FileDescriptor file = open_file(directory, FabricDirectory::lanes_file(peer));
  if (!file) return nullptr;
  if (!belongs_to(file, incarnation)) {
    errno = ESTALE;
    return nullptr;
  }
  Mapping ours = map_span(own_file, peer, Mapping::Access::kReadWrite);
  if (!ours) return nullptr;
  Mapping theirs = map_span(file.get(), directory.seat().index, Mapping::Access::kRead);
  if (!theirs) return nullptr;
  return std::unique_ptr<LanePair>(
      new (std::nothrow) LanePair(directory.seat(), own_file, peer, incarnation, std::move(ours),
                                  std::move(theirs), std::move(doorbell)));
}

LanePair::LanePair(const Seat& own, int own_file, SeatIndex peer, uint64_t incarnation,
                   Mapping ours, Mapping theirs, FileDescriptor doorbell)
    : own_(own),
      own_file_(own_file),
      peer_(peer),
      incarnation_(incarnation),
      our_span_(std::move(ours)),
      their_span_(std::move(theirs)),
      doorbell_(std::move(doorbell)),
      writer_(our_span_.bytes().subspan(sizeof(LaneControl))),
      reader_(their_span_.bytes().subspan(sizeof(LaneControl))) {
  // The span may have served an earlier process at that seat. Its ticket goes on counting, since
  // the peer may have rung for ticket zero before we got here.
  LaneControl& control = this->ours();
  control.reader = 0;
  control.head = control.origin = control.tail = control.wants_room = 0;
  ++control.ticket;
  control.reader = incarnation_;
}

LaneControl& LanePair::ours() const { return *reinterpret_cast<LaneControl*>(our_span_.data()); }

const LaneControl& LanePair::theirs() const {
  return *reinterpret_cast<const LaneControl*>(their_span_.data());
}

uint64_t LanePair::read(const std::atomic<uint64_t>& field) const {
  return is_answered() ? field.load() : 0;
}

Reservation LanePair::reserve(size_t size, size_t most_unread) {
  const uint64_t tail = read(theirs().tail);
  if (tail_when_full_ == tail) return {Passage::kFull};
  tail_when_full_.reset();

  const auto space =
      writer_.head() - tail <= most_unread ? writer_.reserve(size, tail) : std::nullopt;
  if (space) peak_ = std::max(peak_, sizeof(LaneControl) + space->extent);
  if (space && (sizeof(LaneControl) + space->extent <= backed_ ||
                grow_to(std::bit_ceil(sizeof(LaneControl) + space->extent)))) {
    return {Passage::kOpen, {space->room.data(), size}};
  }
  // A lane that cannot grow starts over once it is empty, and the frame may fit then.
  if (space && tail == writer_.head()) return {Passage::kShortage};
  tail_when_full_ = tail;
  return {Passage::kFull};
}

bool LanePair::grow_to(size_t size) {
  if (size <= backed_) return true;
  wanted_ = std::max(wanted_, size);
  if (!reserve_pages(own_file_, peer_, size)) {
    shortage_ = errno;
    return false;
  }
  backed_ = size;
  if (backed_ == wanted_) shortage_ = 0;
  return true;
}

void LanePair::shrink() {
  if (has_unread_sent()) return;
  const size_t needed = std::max(std::bit_ceil(std::exchange(peak_, 0)), kFirstPage);
  if (needed > backed_) return;
  // The traffic that met a shortage is over.
  shortage_ = 0;
  wanted_ = backed_;
  shrink_to(needed);
}

// A reader touches only what lies before the head, and the next frame starts the ring over.
void LanePair::shrink_to(size_t size) {
  if (size >= backed_) return;
  // Whatever tail the peer claims later, we read none of the pages that are gone.
  abandoned_until_ = writer_.head();
  ::fallocate(own_file_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              static_cast<off_t>(span_offset(peer_) + size), static_cast<off_t>(backed_ - size));
  backed_ = wanted_ = size;
}

bool LanePair::take_progress() {
  const uint64_t tail = read(theirs().tail);
  return std::exchange(tail_seen_, tail) != tail;
}

size_t LanePair::abandon_sent() {
  const uint64_t head = writer_.head();
  const uint64_t first = std::max(writer_.origin(), std::exchange(abandoned_until_, head));
  LaneReader unread(our_span_.bytes().subspan(sizeof(LaneControl)),
                    std::clamp(read(theirs().tail), first, head));
  return drain(unread, head, writer_.origin());
}

size_t LanePair::abandon_received() {
  const uint64_t head = read(theirs().head);
  return drain(reader_, head, read(theirs().origin));
}

Bytes LanePair::peek() {
  if (known_head_ == reader_.tail()) {
    known_head_ = read(theirs().head);
    known_origin_ = read(theirs().origin);
  }
  return reader_.peek(known_head_, known_origin_);
}

bool LanePair::publish() {
  LaneControl& control = ours();
  const bool has_written = control.head.load(std::memory_order_relaxed) != writer_.head();
  const bool has_read = control.tail.load(std::memory_order_relaxed) != reader_.tail();
  if (has_written) {
    control.origin.store(writer_.origin(), std::memory_order_relaxed);
    control.head = writer_.head();
  }
  if (has_read) control.tail = reader_.tail();
  if (!has_written && (!has_read || read(theirs().wants_room) == 0)) return false;

  const uint64_t ticket = read(theirs().ticket);
  if (ticket_served_ == ticket) return has_written;
  // The doorbell says who rang, so that a sleeper need not look at every lane.
  if (::write(doorbell_.get(), &own_.index, sizeof own_.index) > 0) ticket_served_ = ticket;
  return has_written;
}

void LanePair::wake_peer() const {
  std::ignore = ::write(doorbell_.get(), &kNoSeat, sizeof kNoSeat);
}

bool LanePair::prepare_to_wait() {
  ours().wants_room = is_full() ? 1 : 0;
  ++ours().ticket;
  if (is_full() && tail_when_full_ != read(theirs().tail)) {
    tail_when_full_.reset();
    return false;
  }
  return true;
}

}  // namespace ipoib::soft
