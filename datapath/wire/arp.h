// ARP for IPv4, over Ethernet (RFC 826) and over InfiniBand (RFC 4391 9.2).
#pragma once

#include "datapath/wire/ethernet.h"

namespace ipoib {

enum class ArpOperation : uint16_t { kRequest = 1, kReply = 2 };

template <typename Hardware>
struct Arp {
  static constexpr size_t kSize = 8 + 2 * (Hardware::kSize + 4);

  ArpOperation operation = ArpOperation::kRequest;
  Hardware sender{};
  IpAddress sender_ip;
  Hardware target{};
  IpAddress target_ip;

  // Ignores padding after the message.
  static std::optional<Arp> parse(Bytes message);
  void write(MutableBytes message) const;
};

using EthernetArp = Arp<Mac>;
using IpoibArp = Arp<LinkAddress>;

}  // namespace ipoib
