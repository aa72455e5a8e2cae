#include "netif/announcer.h"

#include "datapath/wire/arp.h"

namespace ipoib {
namespace {

// Datagrams can be lost, so each address is announced three times, all within a second.
constexpr std::array<Duration, 3> kRounds = {0ms, 200ms, 700ms};

size_t bytes_in_common(const IpAddress& one, const IpAddress& other) {
  const Bytes bytes = one.bytes();
  return static_cast<size_t>(std::ranges::mismatch(bytes, other.bytes()).in1 - bytes.begin());
}

}  // namespace

MutableBytes Question::write(MutableBytes room) const {
  const MutableBytes message = room.subspan(EthernetHeader::kSize);
  if (!target.is_v6()) {
    EthernetHeader{kBroadcastMac, asker, EtherType::kArp}.write(room);
    EthernetArp{.sender = asker, .sender_ip = source, .target_ip = target}.write(message);
    return room.first(EthernetHeader::kSize + EthernetArp::kSize);
  }
  if (source == target) {
    EthernetHeader{multicast_mac(kAllNodes), asker, EtherType::kIpv6}.write(room);
    write_unsolicited_advertisement(message, target, asker, is_router);
  } else {
    EthernetHeader{multicast_mac(solicited_node_group(target)), asker, EtherType::kIpv6}.write(
        room);
    write_solicitation(message, source, asker, target);
  }
  return room.first(kLargestFrame);
}

void Announcer::set_host(const HostState& host, TimePoint now) {
  host_mac_ = host.mac;
  std::map<IpAddress, Schedule> current;
  for (const IpAddress& address : host.addresses) {
    if (current.size() == kMaxAddresses) break;
    Schedule& schedule = current[address] =
        is_listed(address) ? addresses_[address] : Schedule{.is_listed = true, .started_at = now};
    schedule.announcement = {host.mac, address, address, host.is_ipv6_router};
  }
  std::erase_if(addresses_, [](const auto& entry) { return entry.second.is_listed; });
  current.merge(addresses_);
  addresses_ = std::move(current);
  alarm_.ring_by(now);
}

bool Announcer::is_listed(const IpAddress& address) const {
  const auto found = addresses_.find(address);
  return found != addresses_.end() && found->second.is_listed;
}

void Announcer::set_carrier(bool carrier, TimePoint now) {
  has_carrier_ = carrier;
  due_.clear();
  for (auto& [address, schedule] : addresses_) {
    schedule.started_at = now;
    schedule.sent = 0;
  }
  alarm_.ring_by(now);
}

void Announcer::announce(const Question& announcement, TimePoint now) {
  if (addresses_.size() >= kMaxAddresses) return;
  addresses_.try_emplace(announcement.target, Schedule{announcement, false, now});
  alarm_.ring_by(now);
}

void Announcer::withdraw(const IpAddress& address) {
  if (!is_listed(address)) addresses_.erase(address);
}

void Announcer::probe(const IpAddress& target, const Endpoint& for_whom) {
  if (probe_elsewhere) return probe_elsewhere(target);
  // With no IPv4 address to ask from, 0.0.0.0 will do (RFC 5227).
  Question question{.asker = host_mac_, .target = target};
  const auto consider = [&](const Mac& owner, const IpAddress& address) {
    if (address.is_v6() == target.is_v6() && address != target &&
        (question.source.is_unspecified() ||
         bytes_in_common(address, target) > bytes_in_common(question.source, target))) {
      question = {owner, address, target};
    }
  };
  for (const IpAddress& address : for_whom.study.confirmed) consider(for_whom.mac, address);
  for (const auto& [address, schedule] : addresses_) {
    if (schedule.is_listed) consider(host_mac_, address);
  }
  if (question.source.is_v6() == target.is_v6() && !due_.full()) due_.push(question);
}

void Announcer::poll(TimePoint now) {
  if (!alarm_.take(now) || !has_carrier_) return;
  for (auto& [address, schedule] : addresses_) {
    if (schedule.sent < kRounds.size() && now >= schedule.started_at + kRounds[schedule.sent]) {
      if (!due_.full()) due_.push(schedule.announcement);
      ++schedule.sent;
    }
    if (schedule.sent < kRounds.size()) {
      alarm_.ring_by(schedule.started_at + kRounds[schedule.sent]);
    }
  }
  std::erase_if(addresses_, [](const auto& entry) {
    return !entry.second.is_listed && entry.second.sent == kRounds.size();
  });
}

Packet Announcer::next(PacketPool& pool) {
  Packet frame = due_.empty() ? Packet{} : pool.take(Question::kLargestFrame);
  if (!frame) return {};
  frame.resize(due_.front().write(frame.bytes()).size());
  due_.pop();
  return frame;
}

}  // namespace ipoib
