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

void LocalMacs::set_port(int index, std::optional<uint32_t> mtu) {
  if (!mtu) {
    port_mtus_.erase(index);
  } else if (std::exchange(port_mtus_[index], *mtu) == *mtu) {
    return;
  }
  for (auto entry = by_port_.lower_bound({index, {}});
       entry != by_port_.end() && entry->first == index;) {
    const Key key = entry++->second;
    mtu ? note(key.first) : erase(key);
  }
}

void LocalMacs::apply(const NeighbourEntry& entry) {
  if (!entry.mac) return;
  const Key key{*entry.mac, entry.vlan};
  if (entry.is_deleted) {
    if (const auto old = entries_.find(key); old != entries_.end())
      note_forgotten(key, old->second);
    return;
  }
  erase(key);
  // It is the bridge's own, or it is on our port and so on the fabric.
  if (!port_mtus_.contains(entry.index)) return;
  if (entries_.size() == kMaxLocalMacs) {
    if (forgotten_.empty()) return;
    erase(forgotten_.front());
  }
  entries_[key] = {entry.index};
  by_port_.emplace(entry.index, key);
  note(*entry.mac);
}

void LocalMacs::note_forgotten(const Key& key, Entry& entry) {
  if (!entry.forgotten) entry.forgotten = forgotten_.insert(forgotten_.end(), key);
}

void LocalMacs::erase(Key key) {
  const auto old = entries_.extract(key);
  if (!old) return;
  by_port_.erase({old.mapped().port, key});
  if (old.mapped().forgotten) forgotten_.erase(*old.mapped().forgotten);
  note(key.first);
}

void LocalMacs::replace_bridge(const std::map<int, uint32_t>& ports,
                               const std::vector<NeighbourEntry>& entries) {
  for (const auto& [index, mtu] : std::map(port_mtus_)) {
    if (!ports.contains(index)) set_port(index, std::nullopt);
  }
  for (const auto& [index, mtu] : ports) set_port(index, mtu);
  for (auto& [key, entry] : entries_) note_forgotten(key, entry);
  for (const NeighbourEntry& entry : entries) {
    if (entry.master != 0) apply(entry);
  }
}

void LocalMacs::replace_macvlans(std::vector<Mac> macs) {
  macs.resize(std::min(macs.size(), kMaxLocalMacs));
  std::ranges::sort(macs);
  macs.erase(std::ranges::unique(macs).begin(), macs.end());
  std::vector<Mac> changed;
  std::ranges::set_symmetric_difference(macvlans_, macs, std::back_inserter(changed));
  macvlans_ = std::move(macs);
  for (const Mac& mac : changed) note(mac);
}

// A macvlan takes a frame of any length.
std::optional<uint32_t> LocalMacs::mtu_of(const Mac& mac) const {
  const auto entry = entries_.lower_bound({mac, 0});
  if (entry != entries_.end() && entry->first.first == mac) {
    if (const auto port = port_mtus_.find(entry->second.port); port != port_mtus_.end())
      return port->second;
  }
  if (std::ranges::binary_search(macvlans_, mac)) return kConnectedMtu;
  return std::nullopt;
}

PortMtus LocalMacs::changes() const {
  PortMtus changes;
  for (const Mac& mac : pending_.next()) changes.push_back({mac, mtu_of(mac)});
  return changes;
}

void LocalMacs::note_sent(const PortMtus& changes) {
  for (const PortMtu& change : changes) pending_.note_sent(change.mac, change.mtu.has_value());
}

}  // namespace ipoib::helper
