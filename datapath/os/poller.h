// An epoll instance that calls a handler for each descriptor that is ready. One thread uses it.
#pragma once

#include <sys/epoll.h>

#include <functional>
#include <map>
#include <memory>

#include "datapath/base/file_descriptor.h"
#include "datapath/os/clock.h"

namespace ipoib {

class Poller {
 public:
  // It is given epoll's events, and may watch and forget descriptors, its own too.
  using Handler = std::function<void(uint32_t events)>;

  Poller();

  // Readable when any of its descriptors is ready, so one poller can watch another.
  int descriptor() const { return epoll_.get(); }

  // Lasts until forget(), or until the last copy of the descriptor is closed. Throws Shortage.
  void watch(int descriptor, uint32_t events, Handler handler);
  // Neither makes the kernel allocate, so neither fails.
  void change(int descriptor, uint32_t events) const;
  void forget(int descriptor);

  // Waits no longer than that for a descriptor, and calls the handlers of a bounded batch.
  void dispatch(Duration longest = {});

 private:
  FileDescriptor epoll_;
  // Shared, so that a handler outlives its own forget().
  std::map<int, std::shared_ptr<Handler>> handlers_;
};

}  // namespace ipoib
