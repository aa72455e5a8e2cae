// A host port as a program runs it: with a name, something to sleep on, and news for its link.
#pragma once

#include <string>

#include "datapath/base/error.h"
#include "netif/link.h"

namespace ipoib {

// What the user asks of the host side.
struct FrontConfig {
  std::string name;
  Mac mac{};
  size_t mtu = 0;
  std::vector<IpPrefix> addresses{};
  size_t guest_mtu = kConnectedMtu;
  unsigned queues = 1;
};

// Where the interface is now.
struct InterfacePlace {
  std::string name;
  uint64_t namespace_inode = 0;

  bool operator==(const InterfacePlace&) const = default;
};

// One of a front's queues beyond the first. It only carries frames, and another thread may use it.
class FrontQueue : public HostPort {
 public:
  // Watch it edge-triggered, and call note_readable() at each edge.
  virtual int descriptor() const = 0;
  virtual void note_readable() = 0;

  // These are the first queue's affair.
  void set_carrier(bool /*carrier*/) final {}
  void set_mtu(size_t /*mtu*/) final {}
  void note_membership_report() final {}
};

class Front : public HostPort {
 public:
  struct Watch {
    int descriptor = -1;
    // As for epoll.
    uint32_t events = 0;
  };

  // What the owner must watch for as long as the front lives.
  virtual std::vector<Watch> watches() const = 0;
  virtual void take_event(const Watch& happened) = 0;

  virtual std::vector<FrontQueue*> further_queues() { return {}; }

  // Tells the link of what has changed. Call it once a turn. After a Shortage, a later call does
  // what was left undone. Any other Error means that the interface is gone.
  virtual void update(Link& link, TimePoint now) = 0;
  // Makes the next update() see all that the user has done so far.
  virtual void catch_up() {}
  // The owner may then sleep until the returned time, or until a watch fires.
  virtual TimePoint prepare_to_sleep(TimePoint now) = 0;

  // Puts these in place of FrontConfig's, or else throws and changes nothing.
  virtual void set_addresses(const std::vector<IpPrefix>& /*addresses*/) {
    throw Error("restart the daemon to change Address= on this front", ExitCode::kUsage);
  }

  // Puts back any of them that the user has removed.
  virtual void renew_addresses() {}

  // The interface lasts for as long as anyone has a copy of these.
  virtual std::vector<int> lasting_descriptors() const { return {}; }
  // The index of the bridge or bond that the interface has been set up for, or 0.
  virtual int master() const { return 0; }
  // Another daemon may take over, so the host is to see no change of carrier from now on.
  virtual void freeze_carrier() {}

  virtual const InterfacePlace& place() const = 0;
  // Frames that the host dropped before we could read them.
  virtual uint64_t host_queue_drops() = 0;
};

}  // namespace ipoib
