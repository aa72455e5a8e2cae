// Lets one thread end another's sleep.
#pragma once

#include <sys/eventfd.h>

#include <cerrno>

#include "datapath/base/error.h"
#include "datapath/base/file_descriptor.h"

namespace ipoib {

class Bell {
 public:
  Bell() : descriptor_(::eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
    if (!descriptor_) throw_system_error(errno, "create an eventfd");
  }

  // Readable from ring() until clear().
  int descriptor() const { return descriptor_.get(); }
  void ring() const { ::eventfd_write(descriptor(), 1); }
  void clear() const {
    eventfd_t rings = 0;
    ::eventfd_read(descriptor(), &rings);
  }

 private:
  FileDescriptor descriptor_;
};

}  // namespace ipoib
