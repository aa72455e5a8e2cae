// A listening socket and its file, which any user may connect to.
#pragma once

#include <sys/types.h>
#include <sys/un.h>

#include "datapath/base/file_descriptor.h"

namespace ipoib::control {

// Throws Error unless this user's runtime directory is, or can be made, theirs alone to write.
void prepare_runtime_directory();

class Listener {
 public:
  // Replaces whatever has that path. Throws Error.
  Listener(const sockaddr_un& address, int backlog);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener() { remove_file(); }

  int descriptor() const { return socket_.get(); }

 private:
  void remove_file() const;

  sockaddr_un address_;
  FileDescriptor socket_;
  ino_t file_ = 0;
};

}  // namespace ipoib::control
