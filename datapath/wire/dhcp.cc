#include "datapath/wire/dhcp.h"

#include <utility>

#include "datapath/wire/checksum.h"

namespace ipoib {
namespace {

using udp::kChecksumAt;
using udp::kLengthAt;

// All are counted from the UDP header.
constexpr size_t kPortAt = 2;
constexpr size_t kOperationAt = 8;
constexpr size_t kHardwareTypeAt = 9;
constexpr size_t kHardwareLengthAt = 10;
constexpr size_t kTransactionAt = 12;
constexpr size_t kFlagsAt = 18;
constexpr size_t kClientAddressAt = 20;
constexpr size_t kRelayAddressAt = 32;
constexpr size_t kHardwareAddressAt = 36;

constexpr uint8_t kRequest = 1;
constexpr uint8_t kReply = 2;
constexpr unsigned kBroadcastFlag = 0x8000;
constexpr uint8_t kPadOption = 0;
constexpr uint8_t kClientIdOption = 61;
constexpr uint8_t kEndOption = 255;
constexpr size_t kLongestPacket = 0xffff - DhcpMessage::kGrowth;

}  // namespace

DhcpHardware DhcpHardware::of(const Mac& mac) {
  DhcpHardware hardware{kEthernet, Mac::kSize};
  store_bytes(hardware.address, 0, mac.bytes);
  return hardware;
}

std::optional<Mac> DhcpHardware::mac() const {
  if (type != kEthernet || length != Mac::kSize) return std::nullopt;
  return Mac::parse(address, 0);
}

std::optional<DhcpMessage> DhcpMessage::parse(MutableBytes room, const IpHeader& header) {
  if (!may_be_in(room, header) || header.length > kLongestPacket || header.is_source_routed) {
    return std::nullopt;
  }
  DhcpMessage message(room, header);
  const Bytes udp = message.udp_;
  const bool involves_client = load16(udp, kPortAt) == kServerPort
                                   ? message.is_request() && load32(udp, kRelayAddressAt) == 0
                                   : udp[kOperationAt] == kReply;
  // seal() would hide a wrong checksum.
  if (!involves_client || load16(udp, kLengthAt) != message.size() ||
      (load16(udp, kChecksumAt) != 0 && !header.transport_checksum_is_valid(room)) ||
      !message.find_options()) {
    return std::nullopt;
  }
  return message;
}

bool DhcpMessage::find_options() {
  for (end_at_ = kOptionsAt; end_at_ < size() && udp_[end_at_] != kEndOption;) {
    size_t option_size = 1;
    if (udp_[end_at_] != kPadOption) {
      if (end_at_ + 2 > size()) return false;
      option_size = 2 + udp_[end_at_ + 1];
      if (end_at_ + option_size > size()) return false;
    }
    if (udp_[end_at_] == kClientIdOption && client_id_.empty()) {
      client_id_ = udp_.subspan(end_at_, option_size);
    }
    end_at_ += option_size;
  }
  return true;
}

bool DhcpMessage::is_request() const { return udp_[kOperationAt] == kRequest; }
uint32_t DhcpMessage::transaction() const { return load32(udp_, kTransactionAt); }
IpAddress DhcpMessage::client_address() const {
  return IpAddress::v4(load_array<4>(udp_, kClientAddressAt));
}

bool DhcpMessage::asks_for_broadcast() const {
  return (load16(udp_, kFlagsAt) & kBroadcastFlag) != 0;
}

DhcpHardware DhcpMessage::hardware() const {
  return {udp_[kHardwareTypeAt], udp_[kHardwareLengthAt], load_array<16>(udp_, kHardwareAddressAt)};
}

Bytes DhcpMessage::client_id() const {
  return client_id_.empty() ? Bytes{} : client_id_.subspan(2);
}

void DhcpMessage::set_broadcast_flag(bool is_set) {
  store16(udp_, kFlagsAt,
          (load16(udp_, kFlagsAt) & ~kBroadcastFlag) | (is_set ? kBroadcastFlag : 0));
}

void DhcpMessage::set_hardware(const DhcpHardware& hardware) {
  udp_[kHardwareTypeAt] = hardware.type;
  udp_[kHardwareLengthAt] = hardware.length;
  store_bytes(udp_, kHardwareAddressAt, hardware.address);
}

void DhcpMessage::send_to_everyone() {
  store_bytes(room_, ipv4::kDestinationAt, kIpv4Broadcast.bytes());
}

// It goes first, since a relay's option must stay last (RFC 3046 2.1). Padding makes way for it.
void DhcpMessage::add_client_id(Bytes id) {
  const size_t added = 2 + id.size();
  const size_t used = std::min(end_at_ + 1, size());
  store_bytes(udp_, kOptionsAt + added, udp_.subspan(kOptionsAt, used - kOptionsAt));
  client_id_ = udp_.subspan(kOptionsAt, added);
  client_id_[0] = kClientIdOption;
  store8(client_id_, 1, id.size());
  store_bytes(client_id_, 2, id);
  end_at_ += added;
  header_.length = header_.transport_at + static_cast<uint32_t>(std::max(size(), used + added));
}

void DhcpMessage::remove_client_id() {
  std::ranges::fill(std::exchange(client_id_, {}), kPadOption);
}

uint32_t DhcpMessage::seal() {
  set_ip_length(room_, header_.length);
  store16(udp_, kLengthAt, size());
  store16(udp_, kChecksumAt, 0);
  const uint16_t checksum =
      checksum_from(header_.pseudo_header_sum(room_) + size() + sum_of(udp_.first(size())));
  store16(udp_, kChecksumAt, checksum != 0 ? checksum : 0xffff);
  return header_.length;
}

}  // namespace ipoib
