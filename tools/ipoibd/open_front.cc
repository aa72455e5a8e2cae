#include "tools/ipoibd/open_front.h"

#include "datapath/pinned_memory.h"
#include "tools/ipoibd/dpdk_module.h"

namespace ipoib {

PortChoice port_choice(const Options& options, const NetworkNamespace& place) {
  if (const auto fabric = options.soft_fabric())
    return SoftPortChoice{*fabric, soft_guid(options, place)};
  return verbs::Options{
      .port = options.hca,
      .own_cm = options.own_cm,
      .gid_index = options.gid_index,
      .roce_group = options.roce_group,
      .traffic_class = options.traffic_class,
      .service_level = options.service_level,
      .avoid_srq = options.avoids_srq,
      .pinned_bytes = pinned_memory(options.datapath_config(), options.queues).at_start};
}

// A namespace stands for a host, so its interfaces share a port. The GUID is locally administered.
Guid soft_guid(const Options& options, const NetworkNamespace& place) {
  return options.guid.value_or(Guid{0x02000000'00000000U | place.inode()});
}

FrontConfig front_config(const Options& options) {
  return {.name = options.name,
          .mtu = options.mtu.value_or(default_mtu(options.mode)),
          .addresses = options.addresses,
          .guest_mtu = options.guest_mtu.value_or(kConnectedMtu),
          .queues = options.queues};
}

FrontConfig front_config(const Options& options, const PortInfo& port,
                         const std::string& home_label) {
  // Two containers on one port may each have an ib0, and their link-local addresses must differ.
  const std::string identity = options.netns.value_or(home_label) + '/' + options.name;
  FrontConfig config = front_config(options);
  config.mac = interface_mac(port.gid.guid(), options.pkey.value_or(port.first_pkey), identity);
  return config;
}

std::unique_ptr<Front> open_front(const Options& options, const PortInfo& port,
                                  const NetworkNamespace& place, const Privileges& privileges,
                                  std::optional<KeptTap> kept) {
  const FrontConfig config = front_config(options, port, privileges.home_label());
  if (options.front == FrontKind::kDpdk) {
    return open_dpdk_front({config, place.inode(), options.vdev, options.eal, options.guest_mtu});
  }
  return std::make_unique<TapPort>(config, privileges.tap_helper(), std::move(kept));
}

}  // namespace ipoib
