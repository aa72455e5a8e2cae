#include "datapath/hca/verbs/device.h"

#include <fmt/format.h>
#include <sys/resource.h>

#include <cerrno>
#include <filesystem>
#include <fstream>

#include "datapath/base/error.h"
#include "datapath/base/file_descriptor.h"
#include "datapath/hca/verbs/port_query.h"

namespace ipoib::verbs {
namespace {

void allow_all_locked_memory() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_MEMLOCK, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_MEMLOCK, &limit);
}

// Buffers are pinned, and on most adapters so are queues.
std::string remedy_for(int error, size_t needed) {
  rlimit limit{};
  if ((error != ENOMEM && error != EPERM) || ::getrlimit(RLIMIT_MEMLOCK, &limit) != 0 ||
      limit.rlim_cur == RLIM_INFINITY) {
    return {};
  }
  return fmt::format(
      "locked memory is limited to {} KiB, and the interface starts with {} KiB; raise it with "
      "'ulimit -l unlimited' or LimitMEMLOCK=infinity, or grant CAP_IPC_LOCK",
      limit.rlim_cur / 1024, needed / 1024);
}

std::string driver_of(const ibv_device& device) {
  std::error_code ignored;
  return std::filesystem::read_symlink(sysfs_directory(device) + "/device/driver", ignored)
      .filename();
}

}  // namespace

Context open_context(ibv_device& device) {
  Context context(ibv_open_device(&device));
  if (context) return context;
  const int error = errno;
  throw_system_error(
      error, fmt::format("open {}", ibv_get_device_name(&device)),
      fmt::format("this user needs to read and write /dev/infiniband/{}", device.dev_name));
}

std::string sysfs_directory(const ibv_device& device) {
  std::string name = device.name;
  query_succeeds(
      [&] { return std::ifstream(fmt::format("{}/ibdev", device.dev_path)) >> name ? 0 : -1; });
  return std::filesystem::path(device.ibdev_path).replace_filename(name);
}

double rate_of(const ibv_context& context, uint8_t port) {
  double rate = 0;
  const std::string path = fmt::format("{}/ports/{}/rate", sysfs_directory(*context.device), port);
  query_succeeds([&] { return std::ifstream(path) >> rate ? 0 : -1; });
  return rate;
}

Device::Device(const std::string& device_name, uint8_t port_number, size_t bytes_to_pin)
    : name(fmt::format("{}/{}", device_name, port_number)),
      port(port_number),
      pinned_bytes(bytes_to_pin) {
  allow_all_locked_memory();
  const DeviceList devices;
  for (ibv_device* device : devices.all()) {
    if (device_name == ibv_get_device_name(device)) context = open_context(*device);
  }
  if (!context) throw_system_error(ENODEV, "open " + device_name, "see ipoibctl ports");
  driver = driver_of(*context->device);
  if (ibv_query_device(context.get(), &attributes) != 0) fail("read the limits");
  domain.reset(ibv_alloc_pd(context.get()));
  if (!domain) fail("create a protection domain");
  channel.reset(ibv_create_comp_channel(context.get()));
  if (!channel) fail("create a completion channel");
  set_non_blocking(channel->fd);
  set_non_blocking(context->async_fd);
}

void Device::fail(std::string_view action) const {
  const int error = errno;
  count_reported_failure();
  throw_system_error(error, fmt::format("{} on {}", action, name), remedy_for(error, pinned_bytes));
}

}  // namespace ipoib::verbs
