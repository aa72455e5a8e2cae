// Gathers an adapter's descriptors behind one, and calls the handler of each that is readable.
#pragma once

#include <deque>
#include <functional>

#include "datapath/base/file_descriptor.h"

namespace ipoib::verbs {

class Poller {
 public:
  // A watch of kOnce is silent after it has fired, until resume().
  enum class Repeat { kAlways, kOnce };
  using Watch = size_t;

  Poller();

  // Makes the descriptor non-blocking. It must stay open for as long as dispatch() is called.
  Watch watch(int descriptor, std::function<void()> handler, Repeat repeat = Repeat::kAlways);
  void resume(Watch watch);

  int descriptor() const { return epoll_.get(); }
  void dispatch();

 private:
  struct Entry {
    int descriptor;
    std::function<void()> handler;
    Repeat repeat;
  };

  void control(int operation, Watch watch);

  FileDescriptor epoll_;
  std::deque<Entry> entries_;
};

}  // namespace ipoib::verbs
