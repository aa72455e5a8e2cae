#include "tools/ipoibd/open_front.h"

#include "tools/ipoibd/dpdk_module.h"

namespace ipoib {

FrontConfig front_config(const Options& options, const PortInfo& port) {
  // Two containers on one port may each have an ib0, and their link-local addresses must differ.
  const std::string identity = options.netns.value_or(namespace_label()) + '/' + options.name;
  return {.name = options.name,
          .mac = interface_mac(port.gid.guid(), options.pkey.value_or(port.first_pkey), identity),
          .mtu = options.mtu.value_or(default_mtu(options.mode)),
          .addresses = options.addresses,
          .guest_mtu = options.guest_mtu.value_or(kConnectedMtu),
          .queues = options.queues};
}

std::unique_ptr<Front> open_front(const Options& options, const PortInfo& port,
                                  const NetworkNamespace& place, std::optional<KeptTap> kept) {
  if (kept) return std::make_unique<TapPort>(front_config(options, port), place, std::move(*kept));
  if (options.front == FrontKind::kDpdk) {
    return open_dpdk_front(
        {front_config(options, port), place.inode(), options.vdev, options.eal, options.guest_mtu});
  }
  return std::make_unique<TapPort>(front_config(options, port), place);
}

}  // namespace ipoib
