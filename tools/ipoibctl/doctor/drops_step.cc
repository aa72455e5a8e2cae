#include "tools/ipoibctl/doctor/drops_step.h"

#include <fmt/format.h>

#include <array>

#include "tools/ipoibctl/text.h"

namespace ipoib::doctor {
namespace {

// Longer than the second between two pings, or two tries of ARP.
constexpr Duration kWatch = 1200ms;

// A healthy link counts these too. Frames that are not IP are mostly a bridge's STP, or LLDP. A
// group that nobody listens to may not exist. A standing queue's drops are congestion control.
constexpr auto kHarmless = std::to_array<std::string_view>(
    {"tx_drop_not_ip", "tx_drop_no_group", "tx_drop_standing_queue", "tx_drop_overtaken",
     "rx_drop_unknown_type", "mad_drop_malformed", "mad_drop_unexpected"});

constexpr const char* kFindSender = "find the sender with tcpdump on the interface";
constexpr const char* kReadLog = "read the daemon's log, and dmesg for the adapter";
constexpr const char* kFlapping = "carrier comes and goes; ipoibctl monitor gives the reason";
constexpr const char* kFindPeer =
    "find the peer with ipoibctl peers, and run doctor with its address";
constexpr const char* kFindFlood =
    "find who floods the link with ARP, ND or DHCP, or give the daemon more CPU";
constexpr const char* kUseCapture = "find the sender with ipoibctl capture";

constexpr auto kRemedies = std::to_array<std::pair<std::string_view, const char*>>({
    {"tx_drop_host_queue", "the host sends faster than the link carries; send less"},
    {"tx_drop_malformed", kFindSender},
    {"tx_drop_offload", "use only the offloads that rte_eth_dev_info_get lists"},
    {"tx_drop_vlan", "VLAN tags cannot cross IPoIB; use a partition, with ipoibctl child add"},
    {"tx_drop_looped", "bridge each Ethernet to the fabric in one place only"},
    {"tx_drop_too_many_guests", "move some guests to another host or interface"},
    {"tx_drop_no_carrier", kFlapping},
    {"tx_drop_unknown_neighbour", "the host sends to a MAC that no peer has; check ip neigh"},
    {"tx_drop_no_path", "ipoibctl paths gives the reason"},
    {"tx_drop_too_big", "a peer's MTU is lower than ours; run doctor with its address"},
    {"tx_drop_neighbour_queue_full", kFindPeer},
    {"tx_drop_peer_stalled", kFindPeer},
    {"tx_drop_connection_lost", "ipoibctl conns gives the reason"},
    {"tx_drop_table_full", "send to fewer multicast groups at once"},
    {"tx_drop_no_buffer", kFindPeer},
    {"tx_drop_handover_full", kFindFlood},
    {"tx_drop_post_failed", kReadLog},
    {"tx_drop_completion_error", kReadLog},
    {"tx_drop_flushed", kReadLog},
    {"rx_drop_malformed", kUseCapture},
    {"rx_drop_bad_checksum", kUseCapture},
    {"rx_drop_no_carrier", kFlapping},
    {"rx_drop_unknown_queue_pair", "connections keep closing; ipoibctl conns gives the reason"},
    {"rx_drop_mac_collision", "two peers' addresses have the same MAC; restart either peer"},
    {"rx_drop_too_big", "raise the MTU of the guest or DPDK port, or lower the sender's"},
    {"rx_drop_completion_error", kReadLog},
    {"rx_drop_handover_full", kFindFlood},
    {"rx_drop_host_refused",
     "check that the interface stays up, or that its DPDK program receives"},
});

bool is_harmless(std::string_view key, const DropContext& context) {
  if (key == "tx_drop_unknown_neighbour" || key == "tx_drop_vlan") return context.is_bridged;
  if (key == "tx_drop_looped") return !context.has_tap;
  return std::ranges::find(kHarmless, key) != kHarmless.end();
}

std::string remedy_for(std::string_view key) {
  for (const auto& [known, remedy] : kRemedies) {
    if (known == key) return remedy;
  }
  return fmt::format("look up {} in docs/counters.md", key);
}

// The remedy is for the counter that has risen most.
std::optional<Finding> find_rising(const Json& before, const Json& after,
                                   const DropContext& context) {
  std::string risen;
  std::pair<uint64_t, std::string> worst;
  for (const auto& [key, value] : before.items()) {
    if (!is_drop_counter(key) || is_harmless(key, context)) continue;
    const uint64_t rise = rise_of(before, after, key);
    if (rise == 0) continue;
    add_to_list(risen, fmt::format("{} by {}", key, rise));
    worst = std::max(worst, {rise, key});
  }
  if (risen.empty()) return std::nullopt;
  return failed("drops are rising: " + risen, remedy_for(worst.second));
}

}  // namespace

Finding check_drops(const StatsReader& read_stats, const DropContext& context) {
  const Json stats = read_stats(0s);
  std::string old;
  std::string harmless;
  for (const auto& [key, value] : stats.items()) {
    if (!is_drop_counter(key) || value == 0) continue;
    add_to_list(is_harmless(key, context) ? harmless : old,
                fmt::format("{} {}", key, value.get<uint64_t>()));
  }
  if (old.empty()) return ok(harmless.empty() ? "none" : "only harmless ones: " + harmless);
  if (const auto rising = find_rising(stats, read_stats(kWatch), context)) return *rising;
  return ok(
      fmt::format("not rising: {}{}{}", old, harmless.empty() ? "" : "; harmless: ", harmless));
}

}  // namespace ipoib::doctor
