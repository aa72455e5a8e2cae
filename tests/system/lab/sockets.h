// Sockets that the test program holds inside a host's namespace. Addresses are text, with %NAME
// after a link-local one. Every call gives up after kWaitLimit. Failures throw Error.
#pragma once

#include <sys/socket.h>

#include "tests/system/lab/process.h"

namespace ipoib::lab {

// Of every UdpSocket and TCP listener.
inline constexpr const char* kPort = "4391";

// No two places in it look alike, so a piece that is lost, repeated or moved shows.
std::string pattern(size_t size, uint64_t seed = 0);
// Of the IP and UDP headers, for an address of that family.
size_t udp_overhead(const std::string& address);

class Socket {
 public:
  // `netns` is a name that `ip netns` lists.
  Socket(std::string netns, int family, int type, int protocol = 0);

  int descriptor() const { return descriptor_.get(); }
  void set_option(int level, int name, int value) const;
  // The result is an errno.
  int send(std::string_view data) const;
  // One message, or what a stream has. Empty at the end of a stream.
  std::optional<std::string> receive(Duration limit = kWaitLimit) const;

 protected:
  std::string netns_;
  FileDescriptor descriptor_;
};

// All of them use one port, of every address of their host.
class UdpSocket : public Socket {
 public:
  // Of the family of `address`. It sends broadcast and multicast through `interface`.
  UdpSocket(const std::string& netns, const std::string& address,
            const std::string& interface = "ib0");

  void set_member(const std::string& group, bool is_member) const;
  void set_dont_fragment(bool is_set) const;
  // The result is an errno.
  int send_to(const std::string& address, std::string_view data) const;
  // The MTU in an error that says a packet was too big, if one is waiting.
  std::optional<size_t> take_too_big_error() const;

 private:
  bool is_v6_;
  int interface_ = 0;
};

// Sends whole Ethernet frames, as they are.
Socket packet_socket(const std::string& netns, const std::string& interface);

Socket connect_unix(const std::string& path);
// Its clients see `user` at the other end.
Socket listen_unix(const std::string& path, uid_t user);

struct TcpConnection {
  Socket sender;
  FileDescriptor receiver;
};

// `window` is the receiver's buffer, if the kernel is not to choose it.
TcpConnection connect_tcp(const std::string& from_netns, const std::string& to_netns,
                          const std::string& address, std::optional<int> window = {});

// Sends `data` over one TCP connection, and returns what arrived.
std::string transfer(const std::string& from_netns, const std::string& to_netns,
                     const std::string& address, std::string_view data);

}  // namespace ipoib::lab
