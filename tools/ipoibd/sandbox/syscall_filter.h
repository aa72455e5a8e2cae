// The system calls that the daemon and its helper may make. Any other fails with ENOSYS, so that a
// newer C library falls back to an older call. Both apply to every thread, and throw Error.
#pragma once

namespace ipoib {

void filter_daemon_calls(bool has_real_adapter);
void filter_helper_calls();

}  // namespace ipoib
