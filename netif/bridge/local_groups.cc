#include "netif/bridge/local_groups.h"

namespace ipoib {
namespace {

// The last byte of each, from IANA's Local Network Control Block.
constexpr auto kWellKnown = std::to_array<uint8_t>({
    1,    // All hosts
    2,    // All routers, HSRP and LDP
    4,    // DVMRP
    5,    // OSPF
    6,    // OSPF's designated routers
    9,    // RIP
    10,   // EIGRP
    13,   // PIM
    18,   // VRRP and CARP
    22,   // IGMPv3 reports
    102,  // HSRPv2 and GLBP
    107,  // PTP's peer delay
    251,  // mDNS
    252,  // LLMNR
});

constexpr IpAddress local_group(uint8_t last_byte) { return IpAddress::v4({224, 0, 0, last_byte}); }

}  // namespace

LocalGroups::Use* LocalGroups::renew(const IpAddress& group, TimePoint now) {
  const uint8_t last_byte = group.bytes().back();
  if (group != local_group(last_byte) || std::ranges::binary_search(kWellKnown, last_byte)) {
    return nullptr;
  }
  const auto [entry, is_new] = in_use_.try_emplace(group);
  has_changed_ |= is_new;
  entry->second.expires_at = now + kLife;
  timer_.schedule(entry->second.expires_at);
  return &entry->second;
}

bool LocalGroups::note_sent(const IpAddress& destination, TimePoint now) {
  Use* use = renew(destination, now);
  if (use != nullptr && now >= use->notice_due_at) {
    use->notice_due_at = now + kNoticeInterval;
    announcer_.send({.asker = host_.mac, .target = destination});
  }
  return use != nullptr;
}

void LocalGroups::handle_notice(const IpAddress& group, TimePoint now) { renew(group, now); }

void LocalGroups::repeat_notices() {
  for (auto& [group, use] : in_use_) use.notice_due_at = {};
}

bool LocalGroups::poll(TimePoint now) {
  if (timer_.fire(now)) {
    has_changed_ |= std::erase_if(in_use_, [now](const auto& entry) {
                      return now >= entry.second.expires_at;
                    }) > 0;
    for (const auto& [group, use] : in_use_) timer_.schedule(use.expires_at);
  }
  return std::exchange(has_changed_, false);
}

std::vector<IpAddress> LocalGroups::groups() const {
  std::vector<IpAddress> all;
  all.reserve(kWellKnown.size() + in_use_.size());
  for (const uint8_t last_byte : kWellKnown) all.push_back(local_group(last_byte));
  for (const auto& [group, use] : in_use_) all.push_back(group);
  return all;
}

}  // namespace ipoib
