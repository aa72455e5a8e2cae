// A DHCPv4 message (RFC 2131, RFC 2132) inside its IP packet, for editing in place.
#pragma once

#include "datapath/wire/ethernet.h"
#include "datapath/wire/ip.h"

namespace ipoib {

// htype, hlen and chaddr.
struct DhcpHardware {
  static constexpr uint8_t kEthernet = 1;
  static constexpr uint8_t kInfiniBand = 32;

  uint8_t type = 0;
  uint8_t length = 0;
  std::array<uint8_t, 16> address{};

  static DhcpHardware of(const Mac& mac);
  std::optional<Mac> mac() const;
  bool operator==(const DhcpHardware&) const = default;
};

class DhcpMessage {
 public:
  // The longest client identifier that may be added, and what that adds to the packet.
  static constexpr size_t kLongestNewId = 15;
  static constexpr size_t kGrowth = 2 + kLongestNewId;

  // Whether this is UDP to the port of a DHCP server or client. Cheap enough for every packet.
  static bool is_to_its_port(Bytes packet, const IpHeader& header) {
    if (header.is_v6 || !header.carries(IpProtocol::kUdp) ||
        header.length < header.transport_at + kOptionsAt) {
      return false;
    }
    const uint16_t port = load16(packet, header.transport_at + 2);
    return port == kServerPort || port == kClientPort;
  }

  // The same, with the magic cookie.
  static bool may_be_in(Bytes packet, const IpHeader& header) {
    return is_to_its_port(packet, header) &&
           load32(packet, header.transport_at + kOptionsAt - 4) == kMagicCookie;
  }

  // `room` starts with the packet. Nothing unless it is whole and sound, and passes between a
  // client and its own link's server or relay: what relays say to servers is not the link's affair.
  static std::optional<DhcpMessage> parse(MutableBytes room, const IpHeader& header);

  bool is_request() const;
  uint32_t transaction() const;
  IpAddress client_address() const;
  bool client_has_address() const { return !client_address().is_unspecified(); }
  bool asks_for_broadcast() const;
  DhcpHardware hardware() const;
  // Empty if there is none.
  Bytes client_id() const;

  void set_broadcast_flag(bool is_set);
  void set_hardware(const DhcpHardware& hardware);
  void send_to_everyone();
  // It must have none yet, and kGrowth bytes of room after it.
  void add_client_id(Bytes id);
  void remove_client_id();

  // Renews the lengths and checksums, and returns the packet's length.
  uint32_t seal();

 private:
  static constexpr uint16_t kServerPort = 67;
  static constexpr uint16_t kClientPort = 68;
  // Counted from the UDP header.
  static constexpr uint32_t kMagicCookie = 0x63825363;
  static constexpr size_t kOptionsAt = 8 + 240;

  DhcpMessage(MutableBytes room, const IpHeader& header)
      : room_(room), header_(header), udp_(room.subspan(header.transport_at)) {}
  size_t size() const { return header_.length - header_.transport_at; }
  bool find_options();

  MutableBytes room_;
  IpHeader header_;
  MutableBytes udp_;
  // The whole option, and the place after the last option.
  MutableBytes client_id_;
  size_t end_at_ = 0;
};

}  // namespace ipoib
