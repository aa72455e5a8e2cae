#include "tools/control/name_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>

#include "datapath/base/error.h"

namespace ipoib::control {

NameLock::NameLock(std::string path) : path_(std::move(path)) {
  while (!file_) {
    FileDescriptor file(::open(path_.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
    if (!file) throw_system_error(errno, "create " + printable(path_));
    if (::flock(file.get(), LOCK_EX | LOCK_NB) != 0) return;
    // The last holder may have removed it since we opened it.
    struct stat status{};
    if (::fstat(file.get(), &status) != 0 || status.st_nlink > 0) file_ = std::move(file);
  }
}

NameLock::~NameLock() {
  if (file_) ::unlink(path_.c_str());
}

}  // namespace ipoib::control
