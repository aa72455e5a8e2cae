// How a check sees what the provider saw, and makes a call fail. Both files are opened when the
// library is loaded, since the daemon's sandbox would refuse them later.
//
//   IPOIB_PROFILE_JOURNAL  gets a line for each event
//   IPOIB_PROFILE_FAULTS   names faults, one a line and 1 KiB at most, and may be rewritten in
//                          place. Each happens once in a process.
#pragma once

#include <cerrno>

namespace ipoib::profile {

[[gnu::format(printf, 1, 2)]] void note(const char* format, ...);
bool take_fault(const char* name);

// Runs `work`, which gives 0 or an errno, unless `call` is to fail. Notes a failure of either kind.
template <typename Work>
int attempt(const char* call, Work work) {
  const int error = take_fault(call) ? EIO : work();
  if (error == 0) return 0;
  note("failed %s errno=%d", call, error);
  return errno = error;
}

// The same for work that gives an object, or null and errno.
template <typename Work>
auto attempt_to_make(const char* call, Work work) {
  decltype(work()) made = nullptr;
  attempt(call, [&] { return (made = work()) != nullptr ? 0 : errno; });
  return made;
}

inline decltype(nullptr) refuse(int error) {
  errno = error;
  return nullptr;
}

}  // namespace ipoib::profile
