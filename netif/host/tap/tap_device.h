// One queue's part of a TAP: a descriptor for each of its rings, and the few things set by ioctl.
// Closing the last copy of the last descriptor removes the interface.
#pragma once

#include "netif/host/host_queue.h"
#include "netif/host/tap/network_namespace.h"

namespace ipoib {

// What the kernel accepts, less the "%" that would make it a pattern, in printable ASCII.
bool is_interface_name(std::string_view name, size_t longest = 15);

[[noreturn]] void throw_name_taken(const std::string& name);

class TapDevice {
 public:
  // Makes a TAP in the calling thread's namespace: down, with no carrier, and owned by our user.
  // With more than one ring for each queue, it needs a steering program.
  static std::vector<TapDevice> create(const std::string& name, size_t queues, size_t rings);
  // The same for a persistent TAP that exists already, with the flags that create() would give it.
  static std::vector<TapDevice> attach(const std::string& name, size_t queues, size_t rings);
  // The queues that another process made. With one ring each, their descriptors may come in any
  // order. Nothing if they cannot be those of so many queues.
  static std::vector<TapDevice> reassemble(std::vector<FileDescriptor> descriptors, size_t queues);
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

  // After attach(): the interface then goes with its last descriptor, as one that we made does.
  void end_persistence() const;

  // Whether a full ring stops the kernel's queue before it, as on a NIC. Linux can since 7.3.
  bool pushes_back() const;

  size_t ring_count() const { return rings_.size(); }
  int descriptor(size_t ring = 0) const { return rings_[ring].get(); }
  int writing_descriptor() const { return writer_ ? writer_.get() : descriptor(); }

 private:
  TapDevice() = default;
  static std::vector<TapDevice> open(const std::string& name, size_t queues, size_t rings,
                                     unsigned flags);

  std::vector<FileDescriptor> rings_;
  // With many queues and no steering program. The kernel then moves a flow to the queue that its
  // replies are written to, which would reorder it. It ignores a detached one.
  FileDescriptor writer_;
  bool is_carrier_frozen_ = false;
};

}  // namespace ipoib
