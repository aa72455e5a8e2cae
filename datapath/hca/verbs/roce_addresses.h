// How InfiniBand's names map onto RoCE, where a GID is an IP address and there are no LIDs,
// partitions or MGIDs. Instances on different machines must agree on all but the LIDs.
#pragma once

#include <atomic>
#include <vector>

#include "datapath/hca/adapter.h"
#include "datapath/hca/verbs/ports.h"

namespace ipoib::verbs {

inline constexpr uint8_t kRoceHopLimit = 64;

bool is_ipv4(const Gid& gid);
Gid gid_of(const IpAddress& address);

inline Pkey partition_in(const Gid& mgid) { return Pkey{load16(mgid.bytes, 4)}; }
// The one IP multicast group that carries all of a partition's groups.
Gid underlay_group(Pkey partition, bool over_ipv4);
// Partitions are kept apart by Q_Key, since a RoCE port has only the default P_Key.
constexpr uint32_t qkey_of(Pkey partition) { return 0x0b1b0000U | raw(full_member(partition)); }
// A multicast datagram names its real group in its immediate data.
inline uint32_t tag_of(const Gid& mgid) { return static_cast<uint32_t>(mgid.hash()); }

// What a lossless Ethernet sorts our packets by: the IP header's class, and a VLAN's priority.
struct RoceClass {
  // The service level follows the DSCP's top three bits unless it is given, as switches do.
  explicit RoceClass(const Options& options)
      : traffic_class(static_cast<uint8_t>(options.traffic_class.value_or(0))),
        service_level(static_cast<uint8_t>(options.service_level.value_or(traffic_class >> 5U))) {}

  uint8_t traffic_class;
  uint8_t service_level;
};

// Adapters make the UDP source port from the flow label, and mlx5 draws a new one for each address
// handle if that is 0. This keeps all between two ports on one ECMP path, and so in order.
constexpr uint32_t flow_label_between(uint64_t own_hash, uint64_t peer_hash) {
  return static_cast<uint32_t>((own_hash + peer_hash) % 0xfffff + 1);
}

// The addresses in the GRH slot, which holds an IP header. Nothing if it is of the other family.
std::optional<Grh> parse_ip_header(Bytes slot, bool over_ipv4);

struct GidCandidate {
  Gid gid{};
  uint8_t index = 0;
  unsigned interface = 0;
  // The port's default GID is in the table even if its interface does not answer to it.
  bool is_assigned = false;
  bool is_v2 = true;
};

// It can block.
std::vector<GidCandidate> read_gid_table(ibv_context& context, uint8_t port, int length);
// The RoCEv2 entries. A port that has none, as a plain ConnectX-3, uses RoCE v1 with its IPv6 ones:
// v1 has no IPv4 header, and its groups are IPv6 groups.
std::vector<GidCandidate> usable_gids(std::vector<GidCandidate> table);
// The entry at `index`, if that is given. Otherwise IPv4 comes before IPv6, so that machines agree
// whenever their addresses arrived, and `previous` before the others of its version.
std::optional<GidCandidate> choose_gid(const std::vector<GidCandidate>& table,
                                       std::optional<unsigned> index, const Gid& previous);

// Stands in for the subnet manager in giving each GID a LID, which means nothing outside this
// process. When it is crowded, a new GID takes over an old one's LID. The management port and all
// adapters share one table, so it takes no lock and never allocates.
class LidTable {
 public:
  static constexpr Lid kSmLid{1};
  static constexpr Lid kOwnLid{2};

  Lid lid_of(const Gid& gid, const Gid& own);

 private:
  static constexpr uint16_t kFirstLid = 3;
  static constexpr size_t kSize = 16384;
  static constexpr size_t kProbes = 16;

  // The hash of each slot's GID, or zero.
  std::array<std::atomic<uint64_t>, kSize> keys_{};
};

}  // namespace ipoib::verbs
