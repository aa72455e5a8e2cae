// Whose the interface's MTU is. The daemon changes one that it has set itself, and leaves one that
// another program has set, unless the options name an MTU.
#pragma once

#include "netif/link.h"
#include "tools/ipoibd/options.h"

namespace ipoib {

// The interface's MTU if it is automatic or the one in `running`, and 0 if another program set it.
size_t own_mtu(const Link& link, const Options& running);

// Whether some mode and some broadcast group would give it.
bool may_be_automatic(size_t mtu);

// What a starting daemon does about the MTU.
class MtuTakeover {
 public:
  // `inherited` is the last daemon's own_mtu(), or nothing for a new interface.
  MtuTakeover(const Options& options, std::optional<size_t> inherited);

  bool starts_automatic() const { return starts_automatic_; }
  // Gives a kept interface its MTU, if that is due. Returns what own() is going to.
  size_t start(Link& link, const Options& options) const;
  // Call it once a turn.
  void follow(Link& link, const Options& running) {
    if (awaits_group_ && link.has_carrier()) make_automatic(link, running);
  }
  // own_mtu(), which also knows of one that is yet to become automatic.
  size_t own(const Link& link, const Options& running) const;

 private:
  void make_automatic(Link& link, const Options& running);

  std::optional<size_t> inherited_;
  // An unusual group's MTU stays until we have joined. A link starts with the usual one, and even a
  // brief change resets the interface's IPv6 MTU, and that of devices above it.
  bool awaits_group_;
  bool starts_automatic_;
};

}  // namespace ipoib
