// Lets one thread end another's sleep.
#pragma once

#include <sys/eventfd.h>

#include <cerrno>

#include "datapath/base/error.h"
#include "datapath/base/file_descriptor.h"

namespace ipoib {

class EventFd {
 public:
  EventFd() : descriptor_(::eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
    if (!descriptor_) throw_system_error(errno, "create an eventfd");
  }

  // Readable from signal() until clear().
  int descriptor() const { return descriptor_.get(); }
  void signal() const { ::eventfd_write(descriptor(), 1); }
  void clear() const {
    eventfd_t count = 0;
    ::eventfd_read(descriptor(), &count);
  }

 private:
  FileDescriptor descriptor_;
};

}  // namespace ipoib
