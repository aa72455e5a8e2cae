// Keeps a name for one process, where no TAP does. The kernel lets go of it if the process is
// killed, and only its user can open the file, so nobody else can hold it against them.
#pragma once

#include <string>

#include "datapath/base/file_descriptor.h"

namespace ipoib::control {

class NameLock {
 public:
  // Never waits. Throws Error if the file cannot be made.
  explicit NameLock(std::string path);
  NameLock(const NameLock&) = delete;
  NameLock& operator=(const NameLock&) = delete;
  ~NameLock();

  bool is_held() const { return static_cast<bool>(file_); }

 private:
  std::string path_;
  FileDescriptor file_;
};

}  // namespace ipoib::control
