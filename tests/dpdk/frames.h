// Builds and examines the frames that the driver's tests send. All is text, with no padding.
#pragma once

#include <linux/if_ether.h>
#include <netinet/in.h>

#include "datapath/wire/checksum.h"
#include "datapath/wire/ethernet.h"
#include "datapath/wire/ip.h"
#include "tests/system/fixture.h"

namespace ipoib::lab {

// The link finds the peer that has the packet's address.
inline constexpr Mac kUnknownMac{{2, 0, 0, 0, 0, 1}};
// UdpSocket's.
inline constexpr uint16_t kUdpPort = 4391;

inline MutableBytes bytes_of(std::string& text) {
  return {reinterpret_cast<uint8_t*>(text.data()), text.size()};
}

inline EtherType type_of(const std::string& packet) {
  return packet[0] >> 4U == 6 ? EtherType::kIpv6 : EtherType::kIpv4;
}

// A TCP or UDP header, whose checksum ip_packet() makes.
struct Transport {
  IpProtocol protocol;
  std::string bytes;
};

inline Transport udp_with(const std::string& payload, uint16_t from = kUdpPort,
                          uint16_t to = kUdpPort) {
  std::string header(udp::kHeaderSize, 0);
  store16(bytes_of(header), 0, from);
  store16(bytes_of(header), 2, to);
  store16(bytes_of(header), udp::kLengthAt, header.size() + payload.size());
  return {IpProtocol::kUdp, header + payload};
}

inline Transport tcp_with(const std::string& payload, uint16_t from = 1, uint16_t to = 2) {
  std::string header(tcp::kHeaderSize, 0);
  store16(bytes_of(header), 0, from);
  store16(bytes_of(header), 2, to);
  store8(bytes_of(header), tcp::kOffsetAt, 0x50);
  store8(bytes_of(header), tcp::kFlagsAt, tcp::kAck);
  return {IpProtocol::kTcp, header + payload};
}

inline IpHeader header_of(std::string packet) {
  return IpHeader::parse(bytes_of(packet), type_of(packet)).value();
}

inline std::string ip_packet(const std::string& from, const std::string& to,
                             const Transport& transport) {
  std::string packet(ipv6::kHeaderSize, 0);
  packet.resize(write_ip_header(bytes_of(packet), *IpAddress::parse(from), *IpAddress::parse(to),
                                transport.protocol, transport.bytes.size()));
  packet += transport.bytes;
  const IpHeader ip = header_of(packet);
  const Bytes bytes = bytes_of(packet);
  const size_t at = transport.protocol == IpProtocol::kTcp ? tcp::kChecksumAt : udp::kChecksumAt;
  store16(bytes_of(packet), ip.transport_at + at,
          checksum_from(ip.pseudo_header_sum(bytes) + transport.bytes.size() +
                        sum_of(ip.transport(bytes))));
  return packet;
}

inline std::string ethernet_frame(const Mac& to, const Mac& from, const std::string& packet) {
  std::string header(EthernetHeader::kSize, 0);
  EthernetHeader{to, from, type_of(packet)}.write(bytes_of(header));
  return header + packet;
}

inline std::string with_flipped_byte(std::string bytes, size_t at) {
  bytes.at(at) = static_cast<char>(~bytes.at(at));
  return bytes;
}

inline bool has_valid_checksums(std::string packet) {
  const IpHeader ip = header_of(packet);
  return ip.length == packet.size() &&
         (ip.is_v6 || sum_is_valid(ipv4_header_sum(bytes_of(packet)))) &&
         ip.transport_checksum_is_valid(bytes_of(packet));
}

// Sends from a host's ib0 to every port on the link, whatever the packet's addresses.
class Broadcaster {
 public:
  explicit Broadcaster(const Interface& tap) : socket_(packet_socket(tap.host->name(), "ib0")) {
    const Json links = Json::parse(tap.host->ip("-json link show ib0"));
    const std::string text = links.at(0).at("address");
    for (size_t index = 0; index < Mac::kSize; ++index)
      mac_.bytes[index] = static_cast<uint8_t>(std::stoul(text.substr(3 * index), nullptr, 16));
  }

  void send(const std::string& packet) const {
    EXPECT_EQ(socket_.send(ethernet_frame(kBroadcastMac, mac_, packet)), 0);
  }

 private:
  Socket socket_;
  Mac mac_;
};

// Sees the IP packets that reach a host, as they were on the fabric.
class Onlooker {
 public:
  Onlooker(const Host& host, bool is_v6)
      : socket_(host.name(), AF_PACKET, SOCK_DGRAM, htons(is_v6 ? ETH_P_IPV6 : ETH_P_IP)) {
    socket_.set_option(SOL_SOCKET, SO_RCVBUFFORCE, 8 << 20);
  }

  // The next that is TCP or UDP.
  std::string next() const {
    for (;;) {
      std::string packet = socket_.receive().value();
      const IpHeader ip = header_of(packet);
      if (ip.carries(IpProtocol::kTcp) || ip.carries(IpProtocol::kUdp)) return packet;
    }
  }

 private:
  Socket socket_;
};

}  // namespace ipoib::lab
