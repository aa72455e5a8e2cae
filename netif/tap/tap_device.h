// A TAP's descriptor: frames with virtio-net headers, and the few things set by ioctl. Closing its
// last copy removes the interface.
#pragma once

#include "netif/host_port.h"
#include "netif/tap/network_namespace.h"

namespace ipoib {

// What the kernel accepts, less the "%" that would make it a pattern, in printable ASCII.
bool is_interface_name(std::string_view name);

[[noreturn]] void throw_name_taken(const std::string& name);

class TapDevice {
 public:
  // Made in the calling thread's namespace, down, with no carrier, and owned by our user.
  explicit TapDevice(const std::string& name);
  // One that an earlier process made.
  explicit TapDevice(FileDescriptor descriptor) : descriptor_(std::move(descriptor)) {}
  TapDevice(TapDevice&&) = default;
  // Drops carrier, in case the interface outlasts us with nobody to serve it.
  ~TapDevice();

  // Both follow the interface when it is renamed or moved, and throw once it is deleted.
  std::string name() const;
  NetworkNamespace network_namespace() const;

  void set_carrier(bool carrier) const;
  void freeze_carrier() { is_carrier_frozen_ = true; }

  // Watch it edge-triggered, and call note_readable() at each edge.
  int descriptor() const { return descriptor_.get(); }
  void note_readable() { may_have_frames_ = true; }

  // As HostPort's.
  bool receive(PacketPool& pool, PacketList& frames, Counters& counters);
  size_t deliver(std::span<const HostFrame> frames);

 private:
  bool write(const HostFrame& frame);

  FileDescriptor descriptor_;
  bool may_have_frames_ = true;
  bool is_carrier_frozen_ = false;
};

}  // namespace ipoib
