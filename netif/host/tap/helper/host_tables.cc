#include "netif/host/tap/helper/host_tables.h"

namespace ipoib::helper {

void PendingMacs::note(const Mac& mac, bool is_present) {
  if (is_present || known_to_daemon_.contains(mac)) {
    pending_.insert(mac);
  } else {
    pending_.erase(mac);
  }
}

std::vector<Mac> PendingMacs::next() const {
  const auto count = static_cast<ptrdiff_t>(std::min(pending_.size(), kMaxChanges));
  return {pending_.begin(), std::next(pending_.begin(), count)};
}

void PendingMacs::note_sent(const Mac& mac, bool is_present) {
  if (is_present) {
    known_to_daemon_.insert(mac);
  } else {
    known_to_daemon_.erase(mac);
  }
  pending_.erase(mac);
}

void HostNeighbours::apply(const NeighbourEntry& entry) {
  if (entry.is_deleted || !entry.mac) return erase(*entry.address);
  const Entry wanted{*entry.mac, !entry.is_in_use, *entry.address};
  const auto old = by_address_.find(wanted.address);
  if (old == by_address_.end() ? by_address_.size() == kMaxNeighbours : old->second == wanted)
    return;
  const Neighbour before = at(wanted.mac);
  // Most notices only turn a MAC's one entry from reachable to stale, or back.
  const bool is_news = before.address != wanted.address || before.has_other_addresses;
  if (old != by_address_.end()) {
    const Mac left = old->second.mac;
    by_mac_.erase(old->second);
    if (left != wanted.mac) pending_.note(left, at(left).address.has_value());
  }
  by_address_[wanted.address] = wanted;
  by_mac_.insert(wanted);
  if (is_news) pending_.note(wanted.mac, true);
}

void HostNeighbours::erase(const IpAddress& address) {
  const auto old = by_address_.extract(address);
  if (!old) return;
  by_mac_.erase(old.mapped());
  pending_.note(old.mapped().mac, at(old.mapped().mac).address.has_value());
}

void HostNeighbours::replace(const std::vector<NeighbourEntry>& entries) {
  std::set<IpAddress> gone;
  for (const auto& [address, entry] : by_address_) gone.insert(address);
  for (const NeighbourEntry& entry : entries) {
    if (entry.address) gone.erase(*entry.address);
  }
  for (const IpAddress& address : gone) erase(address);
  for (const NeighbourEntry& entry : entries) {
    if (entry.address) apply(entry);
  }
}

Neighbour HostNeighbours::at(const Mac& mac) const {
  const auto is_its = [&](auto entry) { return entry != by_mac_.end() && entry->mac == mac; };
  const auto first = by_mac_.lower_bound({mac});
  return is_its(first) ? Neighbour{mac, first->address, is_its(std::next(first))} : Neighbour{mac};
}

Neighbours HostNeighbours::changes() const {
  Neighbours changes;
  for (const Mac& mac : pending_.next()) changes.push_back(at(mac));
  return changes;
}

void HostNeighbours::note_sent(const Neighbours& changes) {
  for (const Neighbour& change : changes)
    pending_.note_sent(change.mac, change.address.has_value());
}

void BridgeTable::set_port(int index, std::optional<uint32_t> mtu) {
  if (!mtu) {
    port_mtus_.erase(index);
  } else if (std::exchange(port_mtus_[index], *mtu) == *mtu) {
    return;
  }
  for (auto entry = by_port_.lower_bound({index, {}});
       entry != by_port_.end() && entry->first == index; ++entry) {
    note(entry->second.first);
  }
}

void BridgeTable::apply(const NeighbourEntry& entry) {
  if (!entry.mac) return;
  const Key key{*entry.mac, entry.vlan};
  if (const auto old = ports_.extract(key)) by_port_.erase({old.mapped(), key});
  if (!entry.is_deleted && ports_.size() < kMaxBridgeEntries) {
    ports_[key] = entry.index;
    by_port_.emplace(entry.index, key);
  }
  note(*entry.mac);
}

void BridgeTable::clear() {
  for (const auto& [key, port] : ports_) pending_.note(key.first, false);
  port_mtus_.clear();
  ports_.clear();
  by_port_.clear();
}

// What is for the bridge itself, or for our own port, has no port in `port_mtus_`.
std::optional<uint32_t> BridgeTable::mtu_of(const Mac& mac) const {
  for (auto entry = ports_.lower_bound({mac, 0});
       entry != ports_.end() && entry->first.first == mac; ++entry) {
    if (const auto port = port_mtus_.find(entry->second); port != port_mtus_.end())
      return port->second;
  }
  return std::nullopt;
}

PortMtus BridgeTable::changes() const {
  PortMtus changes;
  for (const Mac& mac : pending_.next()) changes.push_back({mac, mtu_of(mac)});
  return changes;
}

void BridgeTable::note_sent(const PortMtus& changes) {
  for (const PortMtu& change : changes) pending_.note_sent(change.mac, change.mtu.has_value());
}

}  // namespace ipoib::helper
