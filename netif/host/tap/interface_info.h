// What routing netlink says about one interface. libnl 3.7 decodes only some of it.
#pragma once

#include <optional>
#include <string>

#include "datapath/wire/ethernet.h"

struct nlmsghdr;

namespace ipoib {

// The UDP socket that a VXLAN or Geneve device has while it is up.
struct TunnelInfo {
  uint16_t port = 0;
  bool is_geneve = false;
  // A VXLAN device with no address does not tell its family, and has neither.
  bool has_ipv4 = false;
  bool has_ipv6 = false;
  std::optional<IpAddress> local{};
  // The index of its underlying interface, or 0.
  int lower = 0;
  // The socket stays in the namespace that the device was made in.
  bool is_in_other_namespace = false;
};

struct TapInfo {
  bool is_persistent = false;
  bool is_multi_queue = false;
  // Whether each frame has a virtio-net header before it, and nothing else.
  bool has_our_framing = false;
  std::optional<uint32_t> owner{};
  bool has_group = false;
  // The kernel counts them only for a multi-queue TAP. It lets nobody open another kind twice.
  size_t open_descriptors = 0;
};

struct InterfaceInfo {
  int index = 0;
  std::string name{};
  std::string alias{};
  bool is_up = false;
  // Whether it has carrier, and the kernel has acted on that.
  bool is_running = false;
  size_t mtu = 0;
  Mac mac{};
  uint64_t tx_dropped = 0;
  // The index of its bridge or bond, or 0.
  int master = 0;
  // Whether that is a bond or a team, and whether a bond keeps it in reserve.
  bool is_bonded = false;
  bool is_backup = false;
  uint32_t carrier_gains = 0;
  // Whether it is a bridge's port whose mcast_router is not the kernel's default.
  bool has_chosen_multicast_router = false;
  bool promotes_secondaries = false;
  bool has_xdp_program = false;
  // Linux has them since 5.17 and 6.3.
  std::optional<uint32_t> gro_max_size{};
  std::optional<uint32_t> gro_ipv4_max_size{};
  // Such as "bridge". Empty for a physical interface.
  std::string kind{};
  // Nothing for VXLAN-GPE, whose header is another.
  std::optional<TunnelInfo> tunnel{};
  std::optional<TapInfo> tap{};

  // From an RTM_NEWLINK message.
  static InterfaceInfo parse(nlmsghdr& message);
};

}  // namespace ipoib
