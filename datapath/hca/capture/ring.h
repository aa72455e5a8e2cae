// Frames on their way from the daemon to ipoibctl, in memory that the two share. Each writer has
// a ring of its own, so it takes no lock and waits for nobody: what does not fit is counted.
// Neither end trusts what the other has written.
#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "datapath/base/file_descriptor.h"
#include "datapath/base/mapping.h"
#include "datapath/wire/bytes.h"

namespace ipoib::capture {

// Above any IPoIB message with its headers.
inline constexpr uint32_t kLongestFrame = 66'000;

struct Record {
  // Since 1970.
  uint64_t nanoseconds = 0;
  uint32_t size = 0;
  // How many of its bytes follow.
  uint32_t kept = 0;
};

// All zeros is an empty ring.
struct FrameRing {
  static constexpr size_t kCapacity = size_t{8} << 20U;

  // For the writer. The frame is `parts` end to end, truncated to `longest`.
  void push(uint64_t nanoseconds, std::span<const Bytes> parts, uint32_t longest);

  // For the reader. Throws Error if the ring makes no sense.
  std::optional<Record> front() const;
  // `record` is what front() gave.
  void pop(const Record& record, MutableBytes frame);

  // Bytes so far.
  alignas(64) std::atomic<uint64_t> written;
  // Frames so far.
  std::atomic<uint64_t> lost;
  alignas(64) std::atomic<uint64_t> read;
  alignas(64) std::array<uint8_t, kCapacity> memory;
};

class SharedRings {
 public:
  // Both throw Error.
  static SharedRings create(size_t count);
  explicit SharedRings(FileDescriptor file);

  int descriptor() const { return file_.get(); }
  std::span<FrameRing> rings() const {
    return {reinterpret_cast<FrameRing*>(mapping_.data()),
            mapping_.bytes().size() / sizeof(FrameRing)};
  }

 private:
  FileDescriptor file_;
  Mapping mapping_;
};

}  // namespace ipoib::capture
