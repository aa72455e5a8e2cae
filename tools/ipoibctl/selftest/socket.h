// A socket on a test host's interface. No call waits past its deadline. Failures throw Error.
#pragma once

#include <optional>

#include "datapath/os/clock.h"
#include "datapath/wire/ip_address.h"
#include "netif/host/tap/network_namespace.h"

namespace ipoib::selftest {

class Socket {
 public:
  Socket(const NetworkNamespace& place, int family, int type);

  int get() const { return socket_.get(); }
  unsigned interface() const { return interface_; }

  template <typename Value>
  void set(int level, int option, const Value& value) const {
    set_bytes(level, option, &value, sizeof value);
  }
  // To any free port, which it returns.
  uint16_t bind(const IpAddress& address) const;
  void connect(const IpAddress& address, uint16_t port) const;
  // Takes the place of this listening socket. False at the deadline.
  bool accept(TimePoint deadline);

  // `events` are poll(2)'s. False at the deadline.
  bool wait(short events, TimePoint deadline) const;
  // The part of `buffer` that was filled, which is empty at a stream's end. Nothing at the
  // deadline.
  std::optional<Bytes> receive(MutableBytes buffer, TimePoint deadline) const;

 private:
  void set_bytes(int level, int option, const void* value, size_t size) const;

  FileDescriptor socket_;
  unsigned interface_ = 0;
};

}  // namespace ipoib::selftest
