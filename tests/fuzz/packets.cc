#include "tests/fuzz/packets.h"

#include <functional>

#include "datapath/wire/checksum.h"
#include "tests/unit/offload/tunnel.h"

namespace ipoib::fuzz {
namespace {

using namespace testing;

Sample v4(uint8_t protocol, Bytes payload, Bytes options = {}) {
  return {EtherType::kIpv4, ipv4_packet(protocol, payload, options)};
}

Sample v6(uint8_t next_header, Bytes payload) {
  return {EtherType::kIpv6, ipv6_packet(next_header, payload)};
}

Sample with(const Sample& sample, size_t at, std::string_view replacement) {
  return {sample.type, patched(sample.packet, at, replacement)};
}

// With the hardware type that goes with a link address of that size.
Buffer dhcp_for(size_t link_address_size, uint8_t operation, std::string_view ports,
                std::string_view options) {
  Buffer udp =
      joined({hex(ports, 8), Buffer{operation}, hex(link_address_size > 6 ? "2000" : "0106", 235),
              hex("63825363"), hex(options)});
  store16(udp, 4, udp.size());
  return udp;
}

}  // namespace

std::optional<size_t> checksum_offset(IpProtocol protocol) {
  switch (protocol) {
    case IpProtocol::kTcp: return tcp::kChecksumAt;
    case IpProtocol::kUdp: return 6;
    case IpProtocol::kIcmpv6: return 2;
    default: return std::nullopt;
  }
}

void mend(MutableBytes bytes, size_t at, const Step& step) {
  if (bytes.size() < at + ipv4::kHeaderSize) return;
  const MutableBytes packet = bytes.subspan(at);
  const bool is_v6 = is_ipv6(packet);
  if (step.has(kMendLength)) {
    store16(packet, is_v6 ? ipv6::kLengthAt : ipv4::kLengthAt,
            packet.size() - (is_v6 ? ipv6::kHeaderSize : 0));
  }
  const auto header = IpHeader::parse(packet, is_v6 ? EtherType::kIpv6 : EtherType::kIpv4);
  if (!header || !step.has(kMendChecksums)) return;
  set_ip_length(packet, header->length);

  const bool is_igmp = header->protocol == IpProtocol::kIgmp;
  const auto offset = is_igmp ? 2 : checksum_offset(header->protocol);
  const Bytes message = header->transport(packet);
  if (!offset || *offset + 2 > message.size()) return;
  store16(packet, header->transport_at + *offset, 0);
  const uint64_t pseudo_header = is_igmp ? 0 : header->pseudo_header_sum(packet) + message.size();
  store16(packet, header->transport_at + *offset, checksum_from(pseudo_header + sum_of(message)));
}

Sample tcp_segment(bool is_v6, uint32_t sequence, size_t payload_size) {
  Buffer segment = joined({hex("1000 2000 00000000 00000001 8010 0400 0000 0000"),
                           hex("0101080a 00000001 00000002"), Buffer(payload_size, 'x')});
  store32(segment, tcp::kSequenceAt, sequence);
  return is_v6 ? v6(6, segment) : v4(6, segment);
}

Sample udp_datagram(bool is_v6) {
  const Buffer datagram = hex("1000 2000 0010 0000", 16);
  return is_v6 ? v6(17, datagram) : v4(17, datagram);
}

std::vector<Sample> tunnelled_segments() {
  const Tunnel geneve{.has_checksum = false,
                      .port = 6081,
                      .header = hex("0100 6558 00002a00 01020300 020000000011 020000000022")};
  std::vector<Sample> samples;
  for (const Tunnel& tunnel : {Tunnel{}, Tunnel{.is_v6 = true}, geneve}) {
    for (const Buffer& packet : tunnel.around_each(tcp_stream(3, {.is_v6 = !tunnel.is_v6}))) {
      samples.push_back({tunnel.is_v6 ? EtherType::kIpv6 : EtherType::kIpv4, packet});
    }
  }
  return samples;
}

void open_tunnels(GroPolicy& policy, const Mac& host) {
  policy.tunnel_mac = host;
  policy.tunnels = {
      {{ip("192.0.2.2"), 4789}, {ip("fe80::2"), 4789}, {ip("192.0.2.2"), 6081, true}}};
}

std::vector<Sample> sample_packets(Bytes link_address) {
  const Buffer udp = hex("1000 2000 0010 0000", 16);
  const Buffer tcp = hex("1000 2000 00000001 00000001 5039 0400 0000 0900", 24);
  const Buffer target = copy_of(ip("fe80::3").bytes());
  const auto dhcp = std::bind_front(dhcp_for, link_address.size());
  const auto option = [&](uint8_t type) {
    return joined(
        {Buffer{type, static_cast<uint8_t>((2 + link_address.size()) / 8)}, link_address});
  };
  return {
      tcp_segment(false, 1, 16),
      tcp_segment(true, 1, 16),
      v4(6, tcp, hex("8307 04 c0000203 01 0703 04 00")),
      v6(43, joined({hex("0600", 8), tcp})),
      v4(17, udp),
      with(v4(17, udp), ipv4::kFragmentAt, "2001"),
      with(v4(17, udp, hex("0703 04 00")), ipv4::kFragmentAt, "0000"),
      with(v4(17, udp), ipv4::kDestinationAt, "ef010203"),
      with(v4(17, udp), ipv4::kDestinationAt, "ffffffff"),
      v4(1, hex("0800", 12)),
      with(v4(2, hex("1600 0000 ef010203"), hex("94040000")), ipv4::kDestinationAt, "ef010203"),
      v4(2, hex("2200 0000 0000 0002 0400 0000 ef010203 0600 0001 ef010203 c0000209")),
      v4(17, dhcp(1, "0044 0043", "350101 ff")),
      v4(17, dhcp(2, "0043 0044", "350102 3d03 010203 ff")),
      v6(17, udp),
      v6(44, joined({hex("1100 0001 00000001"), udp})),
      with(v6(0, hex("3a00 0502 0000 0100 8f00", 36)), ipv6::kDestinationAt, "ff02"),
      v6(58, hex("8000", 12)),
      v6(58, joined({hex("85", 8), option(1)})),
      v6(58, joined({hex("86", 16), option(1), hex("0501 0000 000005dc")})),
      v6(58, joined({hex("87", 8), target, option(1)})),
      v6(58, joined({hex("8800 0000 60", 8), target, option(2)})),
      v6(58, joined({hex("89", 8), target, target, option(2)})),
  };
}

}  // namespace ipoib::fuzz
