#include "datapath/hca/soft/shm/shortage.h"

#include <cerrno>
#include <new>

#include "datapath/base/error.h"
#include "datapath/base/log.h"

namespace ipoib::soft {
namespace {

constexpr Duration kWarningPause = 10s;
constexpr unsigned kErrorBits = 8;

}  // namespace

int ShortageFlag::error(uint64_t incarnation) const {
  const uint64_t word = word_;
  return word >> kErrorBits == incarnation ? static_cast<uint8_t>(word) : 0;
}

void ShortageFlag::set(uint64_t incarnation, int error) {
  word_ = incarnation << kErrorBits | static_cast<uint8_t>(error);
}

std::string_view shortage_remedy(int error) {
  switch (error) {
    case ENOSPC:
    case EDQUOT: return "make room in /dev/shm";
    case EMFILE:
    case ENFILE: return "raise the daemon's limit on open files";
    case ENOMEM: return "free some memory, or raise the daemon's limit on it";
    default: return "restart the fabric's daemons";
  }
}

void ShortageReporter::note(int error) {
  if (std::exchange(error_, error) != error) flag_.set(incarnation_, error);
}

void ShortageReporter::update(bool has_passed, TimePoint now) {
  try {
    write_log(has_passed, now);
  } catch (const std::bad_alloc&) {
    // The warning stays due, and the flag is set meanwhile.
    return;
  }
  if (has_passed) note(0);
}

void ShortageReporter::write_log(bool has_passed, TimePoint now) {
  if (now >= quiet_until_) {
    log::warning("{} cannot carry all traffic: {}; {}", fabric_, describe_errno(error_),
                 shortage_remedy(error_));
    quiet_until_ = now + kWarningPause;
    has_warned_ = true;
  }
  if (has_passed && std::exchange(has_warned_, false)) {
    log::info("{} carries all traffic again", fabric_);
  }
}

}  // namespace ipoib::soft
