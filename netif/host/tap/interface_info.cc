#include "netif/host/tap/interface_info.h"

#include <linux/if.h>
#include <linux/if_bonding.h>
#include <linux/if_bridge.h>
#include <linux/if_tun.h>
#include <linux/ip.h>
#include <linux/rtnetlink.h>
#include <netlink/msg.h>

#include "netif/host/tap/netlink_attribute.h"

namespace ipoib {
namespace {

// IFLA_GRO_IPV4_MAX_SIZE, which the headers of Linux 6.1 lack.
constexpr int kGroIpv4MaxSize = 64;
// IFLA_GENEVE_LOCAL and IFLA_GENEVE_LOCAL6, likewise.
constexpr int kGeneveLocal = 17;
constexpr int kGeneveLocal6 = 18;

std::string text_in(const nlattr* attribute) {
  return attribute != nullptr ? nla_get_string(attribute) : "";
}

// `table` is an array of an interface's sysctls.
bool is_set(const nlattr* table, size_t position) {
  return value_in<uint32_t>(table, position * sizeof(uint32_t)).value_or(0) != 0;
}

bool has_chosen_multicast_router(nlattr* details) {
  if (text_in(nested(details, IFLA_INFO_SLAVE_KIND)) != "bridge") return false;
  const auto chosen = value_in<uint8_t>(
      nested(nested(details, IFLA_INFO_SLAVE_DATA), IFLA_BRPORT_MULTICAST_ROUTER));
  return chosen && *chosen != MDB_RTR_TYPE_TEMP_QUERY;
}

bool is_backup(nlattr* details) {
  return text_in(nested(details, IFLA_INFO_SLAVE_KIND)) == "bond" &&
         value_in<uint8_t>(nested(nested(details, IFLA_INFO_SLAVE_DATA), IFLA_BOND_SLAVE_STATE)) ==
             BOND_STATE_BACKUP;
}

std::optional<TapInfo> tap_in(nlattr* details) {
  if (text_in(nested(details, IFLA_INFO_KIND)) != "tun") return std::nullopt;
  nlattr* data = nested(details, IFLA_INFO_DATA);
  const auto byte = [data](int type) { return value_in<uint8_t>(nested(data, type)); };
  const auto number = [data](int type) { return value_in<uint32_t>(nested(data, type)); };
  if (byte(IFLA_TUN_TYPE) != IFF_TAP) return std::nullopt;
  return TapInfo{.is_persistent = byte(IFLA_TUN_PERSIST) == 1,
                 .is_multi_queue = byte(IFLA_TUN_MULTI_QUEUE) == 1,
                 .has_our_framing = byte(IFLA_TUN_PI) == 0 && byte(IFLA_TUN_VNET_HDR) == 1,
                 .owner = number(IFLA_TUN_OWNER),
                 .has_group = number(IFLA_TUN_GROUP).has_value(),
                 .open_descriptors = size_t{number(IFLA_TUN_NUM_QUEUES).value_or(0)} +
                                     number(IFLA_TUN_NUM_DISABLED_QUEUES).value_or(0)};
}

// Which attributes of a tunnel's kind hold what.
struct TunnelAttributes {
  int port, is_external, remote, remote6, local, local6;
};

std::optional<TunnelInfo> tunnel_in(nlattr* details, bool is_in_other_namespace) {
  constexpr TunnelAttributes kVxlan{IFLA_VXLAN_PORT,  IFLA_VXLAN_COLLECT_METADATA,
                                    IFLA_VXLAN_GROUP, IFLA_VXLAN_GROUP6,
                                    IFLA_VXLAN_LOCAL, IFLA_VXLAN_LOCAL6};
  constexpr TunnelAttributes kGeneve{IFLA_GENEVE_PORT,   IFLA_GENEVE_COLLECT_METADATA,
                                     IFLA_GENEVE_REMOTE, IFLA_GENEVE_REMOTE6,
                                     kGeneveLocal,       kGeneveLocal6};
  const std::string kind = text_in(nested(details, IFLA_INFO_KIND));
  nlattr* data = nested(details, IFLA_INFO_DATA);
  const bool is_geneve = kind == "geneve";
  if (!is_geneve && (kind != "vxlan" || nested(data, IFLA_VXLAN_GPE) != nullptr))
    return std::nullopt;

  const TunnelAttributes& types = is_geneve ? kGeneve : kVxlan;
  const auto has = [data](int type) { return nested(data, type) != nullptr; };
  const auto port = value_in<std::array<uint8_t, 2>>(nested(data, types.port));
  if (!port) return std::nullopt;
  // Geneve's is a flag, and VXLAN's a number.
  const bool is_external =
      has(types.is_external) && value_in<uint8_t>(nested(data, types.is_external)) != 0;
  auto local = address_in(nested(data, types.local), AF_INET);
  if (!local) local = address_in(nested(data, types.local6), AF_INET6);
  return TunnelInfo{
      .port = load16(*port, 0),
      .is_geneve = is_geneve,
      .has_ipv4 = is_external || has(types.remote) || has(types.local),
      .has_ipv6 = is_external || has(types.remote6) || has(types.local6),
      .local = local,
      .lower = is_geneve ? 0 : value_in<int>(nested(data, IFLA_VXLAN_LINK)).value_or(0),
      .is_in_other_namespace = is_in_other_namespace};
}

}  // namespace

InterfaceInfo InterfaceInfo::parse(nlmsghdr& message) {
  const auto find = [&](int type) { return nlmsg_find_attr(&message, sizeof(ifinfomsg), type); };
  const auto& link = *static_cast<const ifinfomsg*>(nlmsg_data(&message));
  const nlattr* ipv4 = nested(nested(find(IFLA_AF_SPEC), AF_INET), IFLA_INET_CONF);
  const auto xdp = value_in<uint8_t>(nested(find(IFLA_XDP), IFLA_XDP_ATTACHED));
  // Not IFF_RUNNING, which a new TAP has too soon, and a dormant one lacks.
  const uint8_t state = value_in<uint8_t>(find(IFLA_OPERSTATE)).value_or(IF_OPER_UNKNOWN);
  const auto tx_dropped =
      value_in<uint64_t>(find(IFLA_STATS64), offsetof(rtnl_link_stats64, tx_dropped));
  const std::string master_kind = text_in(nested(find(IFLA_LINKINFO), IFLA_INFO_SLAVE_KIND));
  return {.index = link.ifi_index,
          .name = text_in(find(IFLA_IFNAME)),
          .alias = text_in(find(IFLA_IFALIAS)),
          .is_up = (link.ifi_flags & IFF_UP) != 0,
          .is_running = (link.ifi_flags & IFF_LOWER_UP) != 0 && state >= IF_OPER_TESTING,
          .mtu = value_in<uint32_t>(find(IFLA_MTU)).value_or(0),
          .mac = {value_in<decltype(Mac::bytes)>(find(IFLA_ADDRESS)).value_or(Mac{}.bytes)},
          .tx_dropped = tx_dropped.value_or(0),
          .master = value_in<int>(find(IFLA_MASTER)).value_or(0),
          .is_bonded = master_kind == "bond" || master_kind == "team",
          .is_backup = ipoib::is_backup(find(IFLA_LINKINFO)),
          .carrier_gains = value_in<uint32_t>(find(IFLA_CARRIER_UP_COUNT)).value_or(0),
          .has_chosen_multicast_router = ipoib::has_chosen_multicast_router(find(IFLA_LINKINFO)),
          // IPv4 numbers them from 1.
          .promotes_secondaries = is_set(ipv4, IPV4_DEVCONF_PROMOTE_SECONDARIES - 1),
          .has_xdp_program = xdp && *xdp != XDP_ATTACHED_NONE,
          .gro_max_size = value_in<uint32_t>(find(IFLA_GRO_MAX_SIZE)),
          .gro_ipv4_max_size = value_in<uint32_t>(find(kGroIpv4MaxSize)),
          .kind = text_in(nested(find(IFLA_LINKINFO), IFLA_INFO_KIND)),
          .tunnel = tunnel_in(find(IFLA_LINKINFO), find(IFLA_LINK_NETNSID) != nullptr),
          .tap = tap_in(find(IFLA_LINKINFO))};
}

}  // namespace ipoib
