// systemd's file descriptor store, in which the interface outlasts a restart. It holds each of its
// descriptors as "tap", or as "ring-0" and so on if its flows are steered, and "settings": what the
// interface was made with, as a configuration file whose comments say what the daemon itself has
// set. The next release reads what this one stores, so these names are frozen.
#pragma once

#include "netif/host/tap/tap_port.h"
#include "tools/ipoibd/privileges.h"

namespace ipoib {

// What a daemon has set by itself, so that the next one can tell it from what others have set.
struct OwnSettings {
  // The MTU, or 0 if another program's stands.
  size_t mtu = 0;
  int master = 0;

  bool operator==(const OwnSettings&) const = default;
};

class DescriptorStore {
 public:
  DescriptorStore(const Options& options, const Privileges& privileges);

  // What the last daemon left, if `options` can use it. Otherwise that interface is removed.
  std::optional<KeptTap> take_interface(const Options& options);
  // For a start that fails before that. A bond or a route must not go on using the interface.
  static void drop_carrier_of_untaken();
  // As in OwnSettings, of the interface that take_interface() returned, if it did.
  std::optional<size_t> inherited_mtu() const { return inherited_mtu_; }
  // Call it once the interface stands.
  void keep(const Front& front, const Options& options, const OwnSettings& own);
  // Call it once a turn. It writes only what has changed, and throws Shortage if it cannot yet.
  void update(const Options& options, const OwnSettings& own);
  bool holds_interface() const { return static_cast<bool>(settings_); }
  // The interface then goes with our own descriptors.
  void empty();

 private:
  void store(std::string_view name, std::span<const int> descriptors) const;

  const Privileges& privileges_;
  bool is_available_;
  std::optional<size_t> inherited_mtu_;
  int stored_rings_ = 0;
  FileDescriptor settings_;
  // What `settings_` says, once we have written it.
  std::optional<OwnSettings> stored_own_;
  std::vector<IpPrefix> stored_addresses_;
};

}  // namespace ipoib
