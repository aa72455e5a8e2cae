// Whose the interface's MTU is. The daemon changes one that it has set itself, and leaves one that
// another program has set, unless the options name an MTU.
#pragma once

#include "netif/interface.h"
#include "tools/ipoibd/options.h"

namespace ipoib {

// The interface's MTU if it is automatic or the one in `running`, and 0 if another program set it.
size_t own_mtu(const Interface& interface, const Options& running);

// Whether some mode and some broadcast group would give it.
bool may_be_automatic(size_t mtu);

// What a starting daemon does about the MTU.
class MtuTakeover {
 public:
  // `inherited` is the last daemon's own_mtu(), or nothing for a new interface.
  MtuTakeover(const Options& options, std::optional<size_t> inherited);

  bool starts_automatic() const { return starts_automatic_; }
  // Gives a kept interface its MTU, if that is due. Returns what own() is going to.
  size_t start(Interface& interface, const Options& options) const;
  // Call it at each change of carrier.
  void follow(Interface& interface, const Options& running) {
    if (awaits_group_ && interface.has_carrier()) make_automatic(interface, running);
  }
  // own_mtu(), which also knows of one that is yet to become automatic.
  size_t own(const Interface& interface, const Options& running) const;

 private:
  void make_automatic(Interface& interface, const Options& running);

  std::optional<size_t> inherited_;
  // An unusual group's MTU stays until we have joined. A link starts with the usual one, and even a
  // brief change resets the interface's IPv6 MTU, and that of devices above it.
  bool awaits_group_;
  bool starts_automatic_;
};

}  // namespace ipoib
