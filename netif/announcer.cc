#include "netif/announcer.h"

#include "datapath/wire/arp.h"
#include "datapath/wire/neighbour_discovery.h"

namespace ipoib {
namespace {

// Datagrams can be lost, so each address is announced three times, all within a second.
constexpr std::array<Duration, 3> kRounds = {0ms, 200ms, 700ms};

size_t bytes_in_common(const IpAddress& one, const IpAddress& other) {
  const Bytes bytes = one.bytes();
  return static_cast<size_t>(std::ranges::mismatch(bytes, other.bytes()).in1 - bytes.begin());
}

}  // namespace

void Announcer::set_host(const HostState& host, TimePoint now) {
  mac_ = host.mac;
  is_router_ = host.is_ipv6_router;
  std::map<IpAddress, Schedule> current;
  for (const IpAddress& address : host.addresses) {
    if (current.size() == kMaxAddresses) break;
    const auto known = addresses_.find(address);
    current[address] = known != addresses_.end() ? known->second : Schedule{.started_at = now};
  }
  addresses_ = std::move(current);
  alarm_.ring_by(now);
}

void Announcer::set_carrier(bool carrier, TimePoint now) {
  has_carrier_ = carrier;
  due_.clear();
  for (auto& [address, schedule] : addresses_) schedule = {.started_at = now};
  alarm_.ring_by(now);
}

void Announcer::probe(const IpAddress& target) {
  // With no IPv4 address to ask from, 0.0.0.0 will do (RFC 5227).
  Question question{.source = {}, .target = target};
  for (const auto& [address, schedule] : addresses_) {
    if (address.is_v6() == target.is_v6() && address != target &&
        (question.source.is_unspecified() ||
         bytes_in_common(address, target) > bytes_in_common(question.source, target))) {
      question.source = address;
    }
  }
  if (question.source.is_v6() == target.is_v6() && !due_.full()) due_.push(question);
}

void Announcer::poll(TimePoint now) {
  if (!alarm_.take(now) || !has_carrier_) return;
  for (auto& [address, schedule] : addresses_) {
    if (schedule.sent < kRounds.size() && now >= schedule.started_at + kRounds[schedule.sent]) {
      if (!due_.full()) due_.push({address, address});
      ++schedule.sent;
    }
    if (schedule.sent < kRounds.size())
      alarm_.ring_by(schedule.started_at + kRounds[schedule.sent]);
  }
}

Packet Announcer::next(PacketPool& pool) {
  if (due_.empty()) return {};
  const Question question = due_.front();
  Packet frame = pool.take(EthernetHeader::kSize +
                           (question.target.is_v6() ? kEthernetNdSize : EthernetArp::kSize));
  if (!frame) return {};
  due_.pop();
  write(frame, question);
  return frame;
}

void Announcer::write(Packet& frame, const Question& question) const {
  const MutableBytes message = frame.bytes().subspan(EthernetHeader::kSize);
  if (!question.target.is_v6()) {
    EthernetHeader{kBroadcastMac, mac_, EtherType::kArp}.write(frame.bytes());
    EthernetArp{.sender = mac_, .sender_ip = question.source, .target_ip = question.target}.write(
        message);
  } else if (question.source == question.target) {
    EthernetHeader{multicast_mac(kAllNodes), mac_, EtherType::kIpv6}.write(frame.bytes());
    write_unsolicited_advertisement(message, question.target, mac_, is_router_);
  } else {
    EthernetHeader{multicast_mac(solicited_node_group(question.target)), mac_, EtherType::kIpv6}
        .write(frame.bytes());
    write_solicitation(message, question.source, mac_, question.target);
  }
}

}  // namespace ipoib
