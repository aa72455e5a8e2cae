// An open RDMA device and one port of it. Nothing here changes after construction, so any thread
// may use it.
#pragma once

#include "datapath/hca/adapter.h"
#include "datapath/hca/verbs/owned.h"

namespace ipoib::verbs {

class DeviceList {
 public:
  DeviceList() : list_(ibv_get_device_list(&count_)) {}
  std::span<ibv_device*> all() const {
    return {list_.get(), list_ ? static_cast<size_t>(count_) : 0};
  }

 private:
  int count_ = 0;
  Owned<ibv_device*, ibv_free_device_list> list_;
};

using Context = Owned<ibv_context, ibv_close_device>;

Context open_context(ibv_device& device);
// Under the name that it has now. udev may have renamed it since it was listed.
std::string sysfs_directory(const ibv_device& device);
// Gbit/s, or 0 if it cannot be read.
double rate_of(const ibv_context& context, uint8_t port);

struct Device {
  Device(const std::string& device_name, uint8_t port_number, size_t bytes_to_pin);

  // Its adapters call their MTU 4096, since verbs has no word for more (hfi1's query_port). Their
  // vendor ID tells nothing: Intel's InfiniBand adapters share it, and Cornelis has another.
  bool is_omni_path() const { return driver == "hfi1"; }
  // Throws "cannot ACTION on DEVICE/PORT", with errno and what mends it.
  [[noreturn]] void fail(std::string_view action) const;

  std::string name;
  uint8_t port;
  // For the message about a limit on locked memory.
  size_t pinned_bytes;
  Context context;
  // The kernel's driver of its PCI function, or empty if it has none.
  std::string driver;
  ibv_device_attr attributes{};
  Owned<ibv_pd, ibv_dealloc_pd> domain;
  Owned<ibv_comp_channel, ibv_destroy_comp_channel> channel;
};

}  // namespace ipoib::verbs
