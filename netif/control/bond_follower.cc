#include "netif/control/bond_follower.h"

namespace ipoib {

BondFollower::Change BondFollower::set_state(const std::optional<BondState>& bond, TimePoint now) {
  const std::optional<BondState> before = std::exchange(bond_, bond);
  if (!bond || !before) return Change::kNone;
  if (!bond->is_active) {
    if (before->is_active) handover_timer_.schedule(now + kPauseBeforeHandover);
    return Change::kNone;
  }
  if (!before->is_active) return Change::kBecameActive;
  // It has missed our announcements, and may have sent old ARP of its own.
  return before->other_carrier_gains != bond->other_carrier_gains ? Change::kOtherPortReturned
                                                                  : Change::kNone;
}

void BondFollower::search(TimePoint now) {
  if (!bond_ || !bond_->is_active) return;
  settled_at_ = now + kSettlingTime;
  for (const Guid port : bond_->other_ports) {
    for (const Neighbour* neighbour : tables_.neighbours.on_port(port)) {
      for (const IpAddress& address : neighbour->ips) tables_.guest_addresses.ask_everyone(address);
    }
  }
}

// Only for a while, or the ports of a bond in a balancing mode would answer each other for ever.
void BondFollower::note_claim(const IpAddress& address, Guid port, TimePoint now) {
  if (now < settled_at_ && bond_ && bond_->is_active && !address.is_unspecified() &&
      std::ranges::find(bond_->other_ports, port) != bond_->other_ports.end()) {
    tables_.guest_addresses.ask_everyone(address);
  }
}

void BondFollower::poll(TimePoint now) {
  if (!handover_timer_.fire(now) || !bond_ || bond_->is_active) return;
  for (const Guid port : bond_->other_ports) {
    const auto there = tables_.neighbours.on_port(port);
    // Any endpoint of that daemon's will do, and the one that we heard last is alive.
    if (!there.empty()) hand_over(there.front()->mac, now);
  }
}

// A bond returns to its primary port before that has heard a thing. So we name to it alone the
// addresses that it has not claimed yet.
void BondFollower::hand_over(const Mac& to, TimePoint now) {
  const auto name_addresses = [&](const Endpoint& endpoint) {
    for (const IpAddress& address : endpoint.addresses.confirmed)
      tables_.announcer.announce(
          {.asker = endpoint.mac, .source = address, .target = address, .to = to}, now);
  };
  name_addresses(tables_.endpoints.host());
  std::ranges::for_each(tables_.endpoints.guests(), name_addresses);
}

}  // namespace ipoib
