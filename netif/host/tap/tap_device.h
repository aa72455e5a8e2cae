// One queue of a TAP: frames with virtio-net headers, and the few things set by ioctl. Closing the
// last copy of the last queue removes the interface.
#pragma once

#include "netif/host/host_queue.h"
#include "netif/host/tap/network_namespace.h"
#include "netif/host/tap/tap_frames.h"

namespace ipoib {

// What the kernel accepts, less the "%" that would make it a pattern, in printable ASCII.
bool is_interface_name(std::string_view name);

[[noreturn]] void throw_name_taken(const std::string& name);

class TapDevice {
 public:
  // Made in the calling thread's namespace, down, with no carrier, and owned by our user.
  TapDevice(const std::string& name, bool has_many_queues);
  // Call it in the namespace that the interface is in.
  TapDevice add_queue() const;
  // The queues that another process made, from their descriptors in any order.
  static std::vector<TapDevice> reassemble(std::vector<FileDescriptor> descriptors);
  static std::vector<int> descriptors_of(std::span<const TapDevice> queues);
  TapDevice(TapDevice&&) = default;
  // Drops carrier, in case the interface outlasts us with nobody to serve it.
  ~TapDevice();

  // Both follow the interface when it is renamed or moved, and throw once it is deleted. The
  // second takes CAP_NET_ADMIN.
  std::string name() const;
  NetworkNamespace network_namespace() const;

  void set_carrier(bool carrier) const;
  // The destructor then leaves carrier as it is.
  void freeze_carrier() { is_carrier_frozen_ = true; }

  // Watch it edge-triggered, and call note_readable() at each edge.
  int descriptor() const { return descriptor_.get(); }
  void note_readable() { may_have_frames_ = true; }

  // As HostQueue's.
  bool read_frames(PacketPool& pool, PacketList& frames, Counters& counters);
  size_t write_frames(std::span<const HostFrame> frames);

 private:
  TapDevice(FileDescriptor descriptor, FileDescriptor writer)
      : descriptor_(std::move(descriptor)),
        writer_(std::move(writer)),
        frames_(descriptor_.get()) {}
  bool write(const HostFrame& frame);

  FileDescriptor descriptor_;
  // With many queues. The kernel moves a flow to the queue that its replies are written to, which
  // would reorder it, and in datagram mode bring all flows to the first. It ignores a detached one.
  FileDescriptor writer_;
  TapFrames frames_;
  bool may_have_frames_ = true;
  bool is_carrier_frozen_ = false;
};

}  // namespace ipoib
