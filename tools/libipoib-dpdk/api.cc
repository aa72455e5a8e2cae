// The C functions: they check what they are given, and turn exceptions into text.
#include <fmt/format.h>
#include <ipoib/dpdk.h>
#include <rte_log.h>

#include <sstream>

#include "netif/host/tap/tap_device.h"
#include "tools/ipoibd/settings.h"
#include "tools/libipoib-dpdk/embedded_link.h"

struct ipoib_port final : ipoib::EmbeddedLink {
  using EmbeddedLink::EmbeddedLink;
};

namespace ipoib {
namespace {

constexpr std::array<std::string_view, 11> kOptions = {
    "--hca",    "--mode",      "--pkey",       "--guid",          "--address",      "--guest-mtu",
    "--own-cm", "--gid-index", "--roce-group", "--traffic-class", "--service-level"};
constexpr size_t kLongestOptions = 65536;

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

const Setting& setting_of(const std::string& option) {
  if (std::ranges::find(kOptions, option) == kOptions.end()) {
    throw Error(fmt::format("a port has no option '{}'; choose from {}", printable(option),
                            fmt::join(kOptions, ", ")));
  }
  return *std::ranges::find(all_settings(), option, &Setting::option);
}

Options parse(const char* name, std::string_view text) {
  if (!is_interface_name(name)) {
    throw Error(fmt::format("'{}' cannot name a port; use a name that would suit an interface",
                            printable(name)));
  }
  if (text.size() > kLongestOptions) {
    throw Error(fmt::format("the options must not be over {} bytes long", kLongestOptions));
  }
  std::vector<Assignment> assignments;
  std::istringstream words{std::string(text)};
  for (std::string option; words >> option;) {
    Assignment& next = assignments.emplace_back(Assignment{&setting_of(option), "true"});
    if (next.setting->form != Setting::Form::kFlag && !(words >> next.value)) {
      throw Error(fmt::format("{} needs a value: {}", option, next.setting->expected));
    }
  }
  Options options = options_from(assignments);
  options.name = name;
  return options;
}

void log_to_dpdk() {
  const int type = rte_log_register_type_and_pick_level("lib.ipoib", RTE_LOG_WARNING);
  const auto write = [type](log::Level level, std::string_view line) {
    const uint32_t priority = level == log::Level::kWarning ? RTE_LOG_WARNING
                              : level == log::Level::kInfo  ? RTE_LOG_INFO
                                                            : RTE_LOG_DEBUG;
    rte_log(priority, type, "IPOIB: %.*s\n", static_cast<int>(line.size()), line.data());
  };
  log::set_sink(write, log::Level::kDebug);
}

int set_member(ipoib_port* port, const char* group, bool is_member) {
  return attempt([&] {
    const auto address = IpAddress::parse(given(group, "group"));
    if (!address || !address->is_multicast()) {
      throw Error(
          fmt::format("'{}' is not a multicast address such as 239.1.2.3", printable(group)));
    }
    given(port, "port")->set_member(*address, is_member);
  });
}

}  // namespace
}  // namespace ipoib

using ipoib::attempt;
using ipoib::given;

ipoib_port* ipoib_port_open(const char* name, const char* options, rte_mempool* pool) {
  ipoib_port* port = nullptr;
  attempt([&] {
    static std::once_flag logging;
    std::call_once(logging, ipoib::log_to_dpdk);
    port = new ipoib_port(ipoib::parse(given(name, "name"), options != nullptr ? options : ""),
                          *given(pool, "pool"));
  });
  return port;
}

void ipoib_port_close(ipoib_port* port) { delete port; }

uint16_t ipoib_port_id(const ipoib_port* port) { return port != nullptr ? port->id() : UINT16_MAX; }

int ipoib_port_wait_for_carrier(ipoib_port* port, unsigned milliseconds) {
  return attempt(
      [&] { given(port, "port")->wait_for_carrier(std::chrono::milliseconds(milliseconds)); });
}

int ipoib_port_join(ipoib_port* port, const char* group) {
  return ipoib::set_member(port, group, true);
}

int ipoib_port_leave(ipoib_port* port, const char* group) {
  return ipoib::set_member(port, group, false);
}

int ipoib_port_counter(ipoib_port* port, const char* name, uint64_t* value) {
  return attempt([&] {
    const std::string_view wanted = given(name, "name");
    for (const auto& [known, count] : given(port, "port")->counters().list()) {
      if (known != wanted) continue;
      *given(value, "value") = count;
      return;
    }
    throw ipoib::Error(fmt::format("there is no counter '{}'; ipoib_counter_name() lists them",
                                   ipoib::printable(wanted)));
  });
}

const char* ipoib_counter_name(unsigned index) {
  // Each name is a literal, and so ends with a zero.
  static const auto all = ipoib::Counters().list();
  return index < all.size() ? all[index].first.data() : nullptr;
}

const char* ipoib_last_error() { return ipoib::last_error.c_str(); }
