#include "datapath/hca/capture/ring.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <bit>
#include <cerrno>

#include "datapath/base/error.h"

namespace ipoib::capture {
namespace {

using RecordBytes = std::array<uint8_t, sizeof(Record)>;

// So that neither end can take the memory from under the other.
constexpr int kSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

void copy_in(FrameRing& ring, uint64_t position, Bytes bytes) {
  const size_t start = position % FrameRing::kCapacity;
  const size_t before_end = std::min(bytes.size(), FrameRing::kCapacity - start);
  store_bytes(ring.memory, start, bytes.first(before_end));
  store_bytes(ring.memory, 0, bytes.subspan(before_end));
}

void copy_out(const FrameRing& ring, uint64_t position, MutableBytes bytes) {
  const Bytes to_end = Bytes(ring.memory).subspan(position % FrameRing::kCapacity);
  const size_t before_end = std::min(bytes.size(), to_end.size());
  store_bytes(bytes, 0, to_end.first(before_end));
  store_bytes(bytes, before_end, Bytes(ring.memory).first(bytes.size() - before_end));
}

[[noreturn]] void throw_senseless() {
  throw Error("the daemon's capture makes no sense; restart it, as it may be of another version");
}

}  // namespace

void FrameRing::push(uint64_t nanoseconds, std::span<const Bytes> parts, uint32_t longest) {
  Record record{.nanoseconds = nanoseconds};
  for (const Bytes part : parts) record.size += static_cast<uint32_t>(part.size());
  record.kept = std::min({record.size, longest, kLongestFrame});

  uint64_t position = written.load(std::memory_order_relaxed);
  const uint64_t in_use = position - read.load(std::memory_order_acquire);
  if (in_use > kCapacity - sizeof record - record.kept) {
    lost.fetch_add(1, std::memory_order_relaxed);
    return;
  }
  copy_in(*this, position, std::bit_cast<RecordBytes>(record));
  position += sizeof record;
  for (size_t left = record.kept; const Bytes part : parts) {
    const size_t size = std::min(left, part.size());
    copy_in(*this, position, part.first(size));
    position += size;
    left -= size;
  }
  written.store(position, std::memory_order_release);
}

std::optional<Record> FrameRing::front() const {
  const uint64_t position = read.load(std::memory_order_relaxed);
  const uint64_t in_use = written.load(std::memory_order_acquire) - position;
  if (in_use == 0) return std::nullopt;
  RecordBytes bytes;
  copy_out(*this, position, bytes);
  const auto record = std::bit_cast<Record>(bytes);
  if (in_use > kCapacity || record.kept > std::min(record.size, kLongestFrame) ||
      in_use < sizeof record + record.kept) {
    throw_senseless();
  }
  return record;
}

void FrameRing::pop(const Record& record, MutableBytes frame) {
  const uint64_t position = read.load(std::memory_order_relaxed) + sizeof record;
  copy_out(*this, position, frame.first(record.kept));
  read.store(position + record.kept, std::memory_order_release);
}

SharedRings SharedRings::create(size_t count) {
  FileDescriptor file(::memfd_create("ipoib-capture", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ::ftruncate(file.get(), static_cast<off_t>(count * sizeof(FrameRing))) != 0 ||
      ::fcntl(file.get(), F_ADD_SEALS, kSeals) != 0) {
    throw_system_error(errno, "make the capture's buffer");
  }
  return SharedRings(std::move(file));
}

SharedRings::SharedRings(FileDescriptor file) : file_(std::move(file)) {
  struct stat status{};
  if (::fstat(file_.get(), &status) != 0 || status.st_size % sizeof(FrameRing) != 0 ||
      (::fcntl(file_.get(), F_GET_SEALS) & kSeals) != kSeals) {
    throw_senseless();
  }
  mapping_ = Mapping::of_file(file_.get(), 0, status.st_size, Mapping::Access::kReadWrite);
  if (!mapping_) throw_system_error(errno, "map the capture's buffer");
}

}  // namespace ipoib::capture
