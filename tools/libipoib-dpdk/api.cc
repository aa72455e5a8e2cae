// The C functions. A port is a device of the driver's, so these only check what they are given, and
// pass it on.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <ipoib/dpdk.h>
#include <rte_bus_vdev.h>
#include <rte_ethdev.h>

#include <sstream>

#include "datapath/base/error.h"
#include "netif/host/tap/tap_device.h"
#include "tools/net_ipoib/library_interface.h"

struct ipoib_port {
  std::string device;
  uint16_t id = 0;
  // Once the program has closed the ethdev.
  std::optional<ipoib::Counters> last_counters{};
};

namespace ipoib {
namespace {

thread_local std::string last_error;

template <typename Action>
int attempt(Action action) {
  try {
    action();
    return 0;
  } catch (const std::exception& error) {
    last_error = error.what();
    return -1;
  }
}

template <typename T>
T* given(T* argument, std::string_view name) {
  if (argument == nullptr) throw Error(fmt::format("the argument '{}' must not be NULL", name));
  return argument;
}

const char* device_of(const ipoib_port* port) { return given(port, "port")->device.c_str(); }

// Takes what the driver, or DPDK on its behalf, has returned.
void check(int result) {
  if (result == 0) return;
  const std::string reason = rte_pmd_ipoib_take_error();
  throw Error(!reason.empty() ? reason
                              : fmt::format("DPDK refuses the port: {}", rte_strerror(-result)));
}

// "--mode connected --own-cm" becomes "mode=connected,own-cm". Addresses go into one list, since
// DPDK takes only 32 arguments.
std::string to_devargs(const char* options) {
  std::istringstream words(options != nullptr ? options : "");
  std::vector<std::string> arguments;
  std::vector<std::string> addresses;
  bool may_be_value = false;
  for (std::string word; words >> word;) {
    const bool is_option = word.starts_with("--") && word.size() > 2;
    if ((!is_option && !may_be_value) || word.find_first_of(",[]") != std::string::npos) {
      throw Error(fmt::format("'{}' is neither an option nor a value for one", printable(word)));
    }
    if (is_option) arguments.emplace_back();
    arguments.back() += is_option ? word.substr(2) : "=" + word;
    may_be_value = is_option;
    if (constexpr std::string_view kKey = "address="; arguments.back().starts_with(kKey)) {
      addresses.push_back(arguments.back().substr(kKey.size()));
      arguments.pop_back();
      may_be_value = false;
    }
  }
  if (!addresses.empty())
    arguments.push_back(fmt::format("address=[{}]", fmt::join(addresses, ",")));
  return fmt::format("{}", fmt::join(arguments, ","));
}

ipoib_port* open_port(const char* name, const char* options, rte_mempool* pool) {
  if (!is_interface_name(name)) {
    throw Error(fmt::format("'{}' cannot name a port; use a name that would suit an interface",
                            printable(name)));
  }
  if (rte_pktmbuf_data_room_size(pool) <= RTE_PKTMBUF_HEADROOM)
    throw Error("the pool must have room for data; make it with rte_pktmbuf_pool_create()");
  auto port = std::make_unique<ipoib_port>(fmt::format("{}{}", dpdk::kNamedPortPrefix, name));
  const int result = rte_vdev_init(device_of(port.get()), to_devargs(options).c_str());
  if (result == -EEXIST)
    throw Error(fmt::format("a port named {} exists already; choose another name", name));
  check(result);
  check(rte_eth_dev_get_port_by_name(device_of(port.get()), &port->id));
  check(rte_pmd_ipoib_adopt(device_of(port.get()), pool, &port->last_counters));
  return port.release();
}

uint64_t counter_of(const ipoib_port& port, std::string_view name) {
  Counters counters = port.last_counters.value_or(Counters());
  if (!port.last_counters) check(rte_pmd_ipoib_counters(device_of(&port), &counters));
  for (const auto& [known, count] : counters.list()) {
    if (known == name) return count;
  }
  throw Error(
      fmt::format("there is no counter '{}'; ipoib_counter_name() lists them", printable(name)));
}

}  // namespace
}  // namespace ipoib

using ipoib::attempt;
using ipoib::check;
using ipoib::device_of;
using ipoib::given;

ipoib_port* ipoib_port_open(const char* name, const char* options, rte_mempool* pool) {
  ipoib_port* port = nullptr;
  attempt([&] { port = ipoib::open_port(given(name, "name"), options, given(pool, "pool")); });
  return port;
}

void ipoib_port_close(ipoib_port* port) {
  if (port != nullptr) rte_vdev_uninit(port->device.c_str());
  delete port;
}

uint16_t ipoib_port_id(const ipoib_port* port) { return port != nullptr ? port->id : UINT16_MAX; }

int ipoib_port_wait_for_carrier(ipoib_port* port, unsigned milliseconds) {
  return attempt([&] { check(rte_pmd_ipoib_wait_for_carrier(device_of(port), milliseconds)); });
}

int ipoib_port_join(ipoib_port* port, const char* group) {
  return attempt(
      [&] { check(rte_pmd_ipoib_set_member(device_of(port), given(group, "group"), true)); });
}

int ipoib_port_leave(ipoib_port* port, const char* group) {
  return attempt(
      [&] { check(rte_pmd_ipoib_set_member(device_of(port), given(group, "group"), false)); });
}

int ipoib_port_counter(ipoib_port* port, const char* name, uint64_t* value) {
  return attempt([&] {
    *given(value, "value") = ipoib::counter_of(*given(port, "port"), given(name, "name"));
  });
}

const char* ipoib_counter_name(unsigned index) { return rte_pmd_ipoib_counter_name(index); }

const char* ipoib_last_error() { return ipoib::last_error.c_str(); }
