#include "datapath/hca/verbs/ports.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <filesystem>

#include "datapath/base/error.h"
#include "datapath/hca/verbs/port_query.h"
#include "datapath/hca/verbs/verbs_management.h"

namespace ipoib::verbs {
namespace {

constexpr std::string_view kSoftHint = "use --hca soft:NAME for a fabric inside this machine";

std::string word_for(unsigned code, std::initializer_list<const char*> words) {
  return code < words.size() ? words.begin()[code] : "Unknown";
}

PortDescription describe(ibv_context& context, uint8_t number) {
  ibv_port_attr port{};
  ibv_gid gid{};
  query_succeeds([&] { return ibv_query_port(&context, number, &port); }, "ibv_query_port");
  query_succeeds([&] { return ibv_query_gid(&context, number, 0, &gid); }, "ibv_query_gid");

  return {.device = ibv_get_device_name(context.device),
          .number = number,
          .state = word_for(port.state, {"Unknown", "Down", "Initializing", "Armed", "Active"}),
          .physical_state = word_for(port.phys_state, {"Unknown", "Sleep", "Polling", "Disabled",
                                                       "PortConfigurationTraining", "LinkUp",
                                                       "LinkErrorRecovery", "PhyTest"}),
          .link_layer = port.link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet" : "InfiniBand",
          .rate = rate_of(context, number),
          .lid = Lid{port.lid},
          .lmc = port.lmc,
          .sm_lid = Lid{port.sm_lid},
          .guid = Guid{load64(gid.raw, 8)},
          .mtu = decode_mtu(port.active_mtu)};
}

bool kernel_has_adapters() {
  std::error_code error;
  return !std::filesystem::is_empty("/sys/class/infiniband", error) && !error;
}

std::string summary_of(const std::vector<PortDescription>& ports) {
  std::vector<std::string> parts;
  parts.reserve(ports.size());
  for (const PortDescription& port : ports) parts.push_back(port.name() + " is " + port.state);
  return fmt::format("{}", fmt::join(parts, ", "));
}

// Throws if `wanted` names a device of a kind that list_ports() leaves out. Empty names any.
void refuse_other_transports(std::string_view wanted) {
  const DeviceList devices;
  for (const ibv_device* device : devices.all()) {
    if (device->transport_type == IBV_TRANSPORT_IB) continue;
    if (!wanted.empty() && wanted.substr(0, wanted.find('/')) != device->name) continue;
    throw Error(fmt::format(
        "{} speaks {}, and IPoIB needs InfiniBand or RoCE; change the adapter's mode if it has "
        "another, or {}",
        device->name,
        device->transport_type == IBV_TRANSPORT_IWARP ? "iWARP" : "a transport of its own",
        kSoftHint));
  }
}

PortDescription default_port(const std::vector<PortDescription>& ports) {
  for (const PortDescription& port : default_candidates(ports)) {
    if (port.is_active()) return port;
  }
  if (std::ranges::any_of(ports, &PortDescription::is_active)) {
    throw Error(
        fmt::format("no InfiniBand port is active ({}); name one with --hca to wait for it, or "
                    "name a RoCE port",
                    summary_of(ports)));
  }
  throw Error(fmt::format("no RDMA port is active ({}); name one with --hca to wait for it, or {}",
                          summary_of(ports), kSoftHint));
}

}  // namespace

std::vector<PortDescription> list_ports() {
  const DeviceList devices;
  if (devices.all().empty() && kernel_has_adapters()) {
    throw Error(
        "the kernel has RDMA adapters, but libibverbs can use none; run 'modprobe ib_uverbs', "
        "install ibverbs-providers, and give a container /dev/infiniband");
  }
  std::vector<PortDescription> ports;
  std::exception_ptr refusal;
  for (ibv_device* device : devices.all()) {
    if (device->transport_type != IBV_TRANSPORT_IB) continue;
    try {
      const Context context = open_context(*device);
      ibv_device_attr attributes{};
      if (const int error = ibv_query_device(context.get(), &attributes))
        throw_system_error(error, fmt::format("read the limits of {}", device->name));
      for (unsigned number = 1; number <= attributes.phys_port_cnt; ++number) {
        ports.push_back(describe(*context, static_cast<uint8_t>(number)));
      }
    } catch (const Shortage&) {
      // With one adapter left out, another might be chosen in its place.
      throw;
    } catch (const Error&) {
      // A container is often given one adapter of several.
      refusal = std::current_exception();
    }
  }
  if (ports.empty() && refusal) std::rethrow_exception(refusal);
  std::ranges::sort(ports, {}, [](const auto& port) { return std::tie(port.device, port.number); });
  return ports;
}

// A RoCE port is active long before a subnet manager has come, so it would win at every boot.
std::vector<PortDescription> default_candidates(std::vector<PortDescription> ports) {
  if (!std::ranges::all_of(ports, &PortDescription::is_roce))
    std::erase_if(ports, std::mem_fn(&PortDescription::is_roce));
  return ports;
}

PortDescription choose_port(const std::vector<PortDescription>& ports, std::string_view wanted) {
  if (ports.empty()) {
    throw Error(fmt::format(
        "this machine has no RDMA adapter; {}, or make a Soft-RoCE one with 'rdma link add'",
        kSoftHint));
  }
  if (wanted.empty()) return default_port(ports);
  const PortDescription* inactive = nullptr;
  for (const PortDescription& port : ports) {
    if (wanted != port.device && wanted != port.name() && parse_guid(wanted) != port.guid) continue;
    if (port.is_active()) return port;
    if (inactive == nullptr) inactive = &port;
  }
  if (inactive != nullptr) return *inactive;
  throw Error(
      fmt::format("there is no RDMA port '{}' ({}); udev may have renamed it, so use the GUID that "
                  "ipoibctl ports gives, or {}",
                  printable(wanted), summary_of(ports), kSoftHint));
}

Port open_port(const Options& options, size_t queues) {
  const std::vector<PortDescription> ports = list_ports();
  if (ports.empty() || !options.port.empty()) refuse_other_transports(options.port);
  const PortDescription port = choose_port(ports, options.port);
  const bool is_roce = port.is_roce();
  if (is_roce && options.own_cm) {
    throw Error(fmt::format("{} is a RoCE port, where connections need no --own-cm; leave it out",
                            port.name()),
                ExitCode::kUsage);
  }
  if (!is_roce &&
      (options.gid_index || options.roce_group || options.traffic_class || options.service_level)) {
    throw Error(fmt::format("{} is an InfiniBand port; --gid-index, --roce-group, --traffic-class "
                            "and --service-level are for RoCE",
                            port.name()),
                ExitCode::kUsage);
  }
  auto management = is_roce ? open_roce(port, options) : open_infiniband(port, options);
  std::vector<std::unique_ptr<Adapter>> adapters(queues);
  for (auto& adapter : adapters) adapter = management->open_adapter(port);
  return {std::move(management), std::move(adapters)};
}

}  // namespace ipoib::verbs
