#include "netif/host/tap/helper/gro_settings.h"

#include "netif/host/tap/helper/features.h"
#include "netif/host/tap/helper/kernel_release.h"

namespace ipoib {
namespace {

// Linux takes merged UDP from a TAP since 6.2, but until 6.9 it loses what is bound for a VXLAN or
// Geneve socket.
bool kernel_takes_merged_udp() { return is_linux_at_least("6.9"); }

}  // namespace

GroPolicy read_gro_policy(int socket, const InterfaceInfo& interface) {
  const Features features(socket, interface.name);
  const uint32_t max_size = interface.gro_max_size.value_or(GroPolicy::kDefaultMaxSize);
  // A NIC runs native XDP before GRO, and Linux skips GRO for generic XDP.
  return {.is_enabled = features.is_active("rx-gro") && !interface.has_xdp_program,
          .merges_udp = features.is_active("rx-udp-gro-forwarding") && kernel_takes_merged_udp(),
          .host_verifies_checksums = true,
          .ipv4_max_size = interface.gro_ipv4_max_size.value_or(max_size),
          .ipv6_max_size = max_size};
}

}  // namespace ipoib
