// One end of a socket pair that carries whole messages, and descriptors with them, between the
// daemon and its helper.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "datapath/base/error.h"
#include "datapath/base/file_descriptor.h"

namespace ipoib {

// The process at the other end has gone. Only the daemon reports that.
class HelperLost : public Error {
 public:
  HelperLost() : Error("the privileged helper has ended") {}
};

struct Datagram {
  std::string bytes;
  std::vector<FileDescriptor> descriptors{};
};

class MessageSocket {
 public:
  // Below the kernel's default send buffer, which a message must fit.
  static constexpr size_t kLongestMessage = size_t{192} * 1024;

  enum class Wait : bool { kNo, kYes };

  static std::pair<MessageSocket, MessageSocket> make_pair();

  int descriptor() const { return socket_.get(); }

  // Also once the other end is closed.
  bool is_readable() const;

  // Both throw HelperLost once the other end is closed, and Shortage.
  // False if there is no room and it may not wait.
  bool send(std::string_view bytes, Wait wait, std::span<const int> descriptors = {}) const;
  // No bytes if there is no message and it may not wait. Throws Error for one above the limits.
  Datagram receive(Wait wait) const;
  // Drops the next message, and allocates nothing.
  void discard() const;

 private:
  explicit MessageSocket(int socket) : socket_(socket) {}

  FileDescriptor socket_;
};

}  // namespace ipoib
