#include "tools/ipoibctl/selftest/link_local.h"

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>

#include <random>

#include "datapath/base/error.h"
#include "datapath/wire/arp.h"
#include "tools/ipoibctl/selftest/socket.h"
#include "tools/ipoibctl/selftest/test_host.h"

namespace ipoib::selftest {
namespace {

constexpr int kTries = 8;
constexpr int kProbes = 3;
// The RFC's seconds allow for spanning trees, which a fabric does not have.
constexpr Duration kProbePause = 250ms;

uint8_t random_byte(int least = 0, int most = UINT8_MAX) {
  static std::random_device source;
  return static_cast<uint8_t>(std::uniform_int_distribution(least, most)(source));
}

// The first and the last 256 are reserved (RFC 3927 2.1).
IpAddress random_ipv4() { return IpAddress::v4({169, 254, random_byte(1, 254), random_byte()}); }

class ArpSocket {
 public:
  explicit ArpSocket(const NetworkNamespace& place) : socket_(place, AF_PACKET, SOCK_DGRAM) {
    everyone_.sll_family = AF_PACKET;
    everyone_.sll_protocol = htons(ETH_P_ARP);
    everyone_.sll_ifindex = static_cast<int>(socket_.interface());
    sockaddr_ll own{};
    socklen_t size = sizeof own;
    if (::bind(socket_.get(), reinterpret_cast<sockaddr*>(&everyone_), sizeof everyone_) != 0 ||
        ::getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&own), &size) != 0) {
      throw_system_error(errno, "listen for ARP");
    }
    mac_ = Mac::parse(own.sll_addr, 0);
    everyone_.sll_halen = Mac::kSize;
    std::fill_n(everyone_.sll_addr, Mac::kSize, UINT8_MAX);
  }

  // With no sender's address, it changes nobody's cache.
  void probe(const IpAddress& address) const {
    std::array<uint8_t, EthernetArp::kSize> message{};
    EthernetArp{.sender = mac_, .sender_ip = {}, .target_ip = address}.write(message);
    if (::sendto(socket_.get(), message.data(), message.size(), 0,
                 reinterpret_cast<const sockaddr*>(&everyone_), sizeof everyone_) < 0) {
      throw_system_error(errno, "send an ARP probe");
    }
  }

  bool hears_claim(std::span<const IpAddress> addresses, TimePoint until) const {
    std::array<uint8_t, EthernetArp::kSize> buffer{};
    while (const auto message = socket_.receive(buffer, until)) {
      const auto arp = EthernetArp::parse(*message);
      if (arp && std::ranges::count(addresses, arp->sender_ip) != 0) return true;
    }
    return false;
  }

 private:
  Socket socket_;
  sockaddr_ll everyone_{};
  Mac mac_;
};

bool are_free(const ArpSocket& socket, std::span<const IpAddress> addresses) {
  for (int probe = 0; probe < kProbes; ++probe) {
    for (const IpAddress& address : addresses) socket.probe(address);
    if (socket.hears_claim(addresses, clock_now() + kProbePause)) return false;
  }
  return true;
}

}  // namespace

std::array<IpAddress, 2> find_free_ipv4(const NetworkNamespace& place) {
  const ArpSocket socket(place);
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const std::array pair = {random_ipv4(), random_ipv4()};
    if (pair[0] != pair[1] && are_free(socket, pair)) return pair;
  }
  throw Error(
      "another host claims each address of 169.254.0.0/16 that was tried; name another partition "
      "with --pkey");
}

IpAddress random_ipv6(uint8_t end) {
  std::array<uint8_t, 16> bytes{0xfe, 0x80};
  std::generate_n(&bytes[8], 5, [] { return random_byte(); });
  store_bytes(bytes, 13, std::array<uint8_t, 3>{0x5e, 0x1f, end});
  return IpAddress::v6(bytes);
}

// A transient group of link scope, or one of the local scope of RFC 2365.
IpAddress test_group(bool is_v6) {
  return IpAddress::parse(is_v6 ? "ff12::5e1f:7e57" : "239.255.94.31").value();
}

}  // namespace ipoib::selftest
