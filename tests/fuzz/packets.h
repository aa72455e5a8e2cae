// Sound packets to start from, and repairs that take a mutated one past lengths and checksums.
#pragma once

#include "netif/host/gro_policy.h"
#include "tests/fuzz/target.h"

namespace ipoib::fuzz {

// Options of a step that holds a packet. Its other bits are the target's own.
inline constexpr uint8_t kMendLength = 0x01;
inline constexpr uint8_t kMendChecksums = 0x02;
inline constexpr uint8_t kMend = kMendLength | kMendChecksums;

// Within the transport header, for the protocols whose checksum covers a pseudo-header.
std::optional<size_t> checksum_offset(IpProtocol protocol);

// The IP packet starts at `at`, if there is one.
void mend(MutableBytes bytes, size_t at, const Step& step);

struct Sample {
  EtherType type;
  Buffer packet;
};

// One of each kind of IP packet that a link treats in its own way. `link_address` is what
// neighbour discovery carries: a MAC, or two bytes of padding and an IPoIB address.
std::vector<Sample> sample_packets(Bytes link_address);
Sample tcp_segment(bool is_v6, uint32_t sequence, size_t payload_size);
Sample udp_datagram(bool is_v6);

// Sound TCP segments that GRO merges, inside the tunnels that open_tunnels() gives a host.
std::vector<Sample> tunnelled_segments();
void open_tunnels(GroPolicy& policy, const Mac& host);

}  // namespace ipoib::fuzz
