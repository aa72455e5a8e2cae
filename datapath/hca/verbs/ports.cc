#include "datapath/hca/verbs/ports.h"

#include <fmt/format.h>

#include <filesystem>

#include "datapath/base/error.h"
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
  ibv_query_port(&context, number, &port);
  ibv_query_gid(&context, number, 0, &gid);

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
    // iWARP has no datagrams.
    if (device->transport_type != IBV_TRANSPORT_IB) continue;
    try {
      const Context context = open_context(*device);
      ibv_device_attr attributes{};
      ibv_query_device(context.get(), &attributes);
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

const PortDescription& choose_port(const std::vector<PortDescription>& ports,
                                   std::string_view wanted) {
  if (ports.empty()) {
    throw Error(fmt::format(
        "this machine has no RDMA adapter; {}, or make a Soft-RoCE one with 'rdma link add'",
        kSoftHint));
  }
  const PortDescription* inactive = nullptr;
  for (const PortDescription& port : ports) {
    if (!wanted.empty() && wanted != port.device && wanted != port.name()) continue;
    if (port.is_active()) return port;
    if (inactive == nullptr) inactive = &port;
  }
  if (wanted.empty()) {
    throw Error(
        fmt::format("no RDMA port is active ({}); name one with --hca to wait for it, or {}",
                    summary_of(ports), kSoftHint));
  }
  if (inactive != nullptr) return *inactive;
  throw Error(fmt::format("there is no RDMA port '{}' ({}); see ipoibctl ports, or {}",
                          printable(wanted), summary_of(ports), kSoftHint));
}

Port open_port(const Options& options, size_t queues) {
  const PortDescription port = choose_port(list_ports(), options.port);
  const bool is_roce = port.is_roce();
  if (is_roce && options.own_cm) {
    throw Error(fmt::format("{} is a RoCE port, where connections need no --own-cm; leave it out",
                            port.name()),
                ExitCode::kUsage);
  }
  if (!is_roce && (options.gid_index || options.roce_group)) {
    throw Error(fmt::format("{} is an InfiniBand port; --gid-index and --roce-group are for RoCE",
                            port.name()),
                ExitCode::kUsage);
  }
  auto management = is_roce ? open_roce(port, options) : open_infiniband(port, options);
  std::vector<std::unique_ptr<Adapter>> adapters(queues);
  for (auto& adapter : adapters) adapter = management->open_adapter(port);
  return {std::move(management), std::move(adapters)};
}

}  // namespace ipoib::verbs
