// A host side as a program runs it: with a name, queues to sleep on, and news for the Interface.
#pragma once

#include <string>

#include "datapath/base/error.h"
#include "datapath/os/poller.h"
#include "netif/host/host_queue.h"
#include "netif/interface.h"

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

// Its queue's thread makes every call.
class FrontQueue : public HostQueue {
 public:
  // Call it first.
  virtual void watch(Poller& poller) = 0;
  // Call it once a turn.
  virtual void update(TimePoint /*now*/) {}
  // The thread may then sleep until the returned time, or until the poller has an event.
  virtual TimePoint prepare_to_sleep(TimePoint /*now*/) { return kNever; }

  // Looks at once at whatever update() looks at only now and then.
  virtual void catch_up() {}
  // The queue takes no more turns.
  virtual void note_failure() {}
  // Frames that its device dropped before we could read them.
  virtual uint64_t missed_frames() { return 0; }
};

class Front : public HostControl {
 public:
  static constexpr Duration kHeartbeatPeriod = 250ms;

  virtual std::vector<FrontQueue*> queues() = 0;

  // For the control thread. None of these waits.

  virtual void watch(Poller& poller) = 0;
  // Tells the Interface of what has changed. Call it once a turn. After a Shortage, a later call
  // does what was left undone. Any other Error means that the interface is gone.
  virtual void update(Interface& interface, TimePoint now) = 0;
  virtual TimePoint prepare_to_sleep(TimePoint /*now*/) { return kNever; }
  virtual const InterfacePlace& place() const = 0;
  // The index of the bridge or bond that the interface has been set up for, or 0.
  virtual int master() const { return 0; }
  // The link is stopping, and nobody asked it to.
  virtual void note_loss(const std::exception_ptr& /*cause*/) {}
  // Every thread has just taken a turn. A bonded interface loses its carrier unless this comes once
  // in each kHeartbeatPeriod.
  virtual void note_heartbeat() {}
  // Another daemon may take over, so the host is to see no change of carrier from now on. A bonded
  // interface loses it at once, since the bond has another.
  virtual void freeze_carrier() {}

  // For the program's main thread, while the others run. These may wait.

  // Makes the next update() see all that the user has done so far.
  virtual void catch_up() {}
  // Puts these in place of FrontConfig's, or else throws and changes nothing.
  virtual void set_addresses(const std::vector<IpPrefix>& /*addresses*/) {
    throw Error("restart the daemon to change Address= on this front", ExitCode::kUsage);
  }
  // Puts back any of them that the user has removed.
  virtual void renew_addresses() {}
  // The interface lasts for as long as anyone has a copy of these.
  virtual std::vector<int> lasting_descriptors() const { return {}; }
  // Frames that the host dropped before any queue could read them.
  virtual uint64_t host_queue_drops() { return 0; }
};

}  // namespace ipoib
