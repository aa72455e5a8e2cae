#include "datapath/wire/arp.h"

namespace ipoib {
namespace {

template <typename Hardware>
constexpr uint16_t kHardwareType = std::is_same_v<Hardware, Mac> ? 1 : 32;

auto bytes_of(const Mac& mac) { return mac.bytes; }
auto bytes_of(const LinkAddress& address) { return address.bytes(); }

constexpr size_t kSenderAt = 8;
template <typename Hardware>
constexpr size_t kTargetAt = kSenderAt + Hardware::kSize + 4;

}  // namespace

template <typename Hardware>
std::optional<Arp<Hardware>> Arp<Hardware>::parse(Bytes message) {
  if (message.size() < kSize || load16(message, 0) != kHardwareType<Hardware> ||
      EtherType{load16(message, 2)} != EtherType::kIpv4 || message[4] != Hardware::kSize ||
      message[5] != 4) {
    return std::nullopt;
  }
  const ArpOperation operation{load16(message, 6)};
  if (operation != ArpOperation::kRequest && operation != ArpOperation::kReply) return std::nullopt;
  return Arp{
      .operation = operation,
      .sender = Hardware::parse(message, kSenderAt),
      .sender_ip = IpAddress::v4(load_array<4>(message, kSenderAt + Hardware::kSize)),
      .target = Hardware::parse(message, kTargetAt<Hardware>),
      .target_ip = IpAddress::v4(load_array<4>(message, kTargetAt<Hardware> + Hardware::kSize))};
}

template <typename Hardware>
void Arp<Hardware>::write(MutableBytes message) const {
  store16(message, 0, kHardwareType<Hardware>);
  store16(message, 2, raw(EtherType::kIpv4));
  message[4] = Hardware::kSize;
  message[5] = 4;
  store16(message, 6, raw(operation));
  store_bytes(message, kSenderAt, bytes_of(sender));
  store_bytes(message, kSenderAt + Hardware::kSize, sender_ip.bytes());
  store_bytes(message, kTargetAt<Hardware>, bytes_of(target));
  store_bytes(message, kTargetAt<Hardware> + Hardware::kSize, target_ip.bytes());
}

template struct Arp<Mac>;
template struct Arp<LinkAddress>;

}  // namespace ipoib
