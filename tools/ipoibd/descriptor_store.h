// systemd's file descriptor store, in which the interface outlasts a restart. It holds each of its
// descriptors as "tap", and "settings": what the interface was made with, as a configuration file.
// The next release reads what this one stores, so these names are frozen.
#pragma once

#include "netif/tap/tap_port.h"
#include "tools/ipoibd/options.h"

namespace ipoib {

class DescriptorStore {
 public:
  explicit DescriptorStore(const Options& options);

  // What the last daemon left, if `options` can use it. Otherwise that interface is removed.
  std::optional<KeptTap> take_interface(const Options& options);
  // Call it once the interface stands, and again after each change of the options.
  void keep(const Front& front, const Options& options);
  bool holds_interface() const { return static_cast<bool>(settings_); }
  // The interface then goes with our own descriptors.
  void empty();

 private:
  bool is_available_;
  FileDescriptor settings_;
};

}  // namespace ipoib
