#include "netif/neighbour_table.h"

namespace ipoib {
namespace {

// Room for newcomers to wait in until the host answers them, however many are in use.
constexpr size_t kOverheardReserve = NeighbourTable::kMaxNeighbours / 8;

uint64_t source_key(Lid lid, Qpn qpn) { return uint64_t{raw(lid)} << 32U | raw(qpn); }

}  // namespace

std::optional<Mac> NeighbourTable::learn(const LinkAddress& address, const IpAddress& ip,
                                         std::optional<Lid> lid, TimePoint now) {
  if (on_sighting) on_sighting({address, ip, lid});
  const Mac mac = peer_mac(address.id);
  auto found = by_mac_.find(mac);
  if (found == by_mac_.end()) {
    make_room();
    found = by_mac_.emplace(mac, overheard_.insert(overheard_.end(), {mac, address})).first;
    ++control_.port().revision;
  }
  Neighbour& neighbour = *found->second;
  if (neighbour.address.id != address.id) return std::nullopt;
  neighbour.heard_at = now;
  if (std::exchange(neighbour.is_in_doubt, false)) ++control_.port().revision;
  if (std::exchange(neighbour.address, address) != address) ++control_.port().revision;
  if (!neighbour.is_used) overheard_.splice(overheard_.end(), overheard_, found->second);

  if (lid) {
    set_lid(neighbour, lid);
    control_.paths().heard_from(address.id.gid, *lid, now);
  }
  if (!ip.is_unspecified()) assign(ip, neighbour, now);
  return mac;
}

void NeighbourTable::make_room() {
  if (by_mac_.size() < kMaxNeighbours) return;
  control_.port().counters.add(Count::kNeighboursEvicted);
  erase(overheard_.size() >= kOverheardReserve ? overheard_.begin() : used_.begin());
}

void NeighbourTable::assign(const IpAddress& ip, Neighbour& owner, TimePoint now) {
  const auto [entry, is_new] = by_ip_.try_emplace(ip, owner.mac);
  if (!is_new) {
    if (entry->second == owner.mac) return;
    const auto previous = by_mac_.at(std::exchange(entry->second, owner.mac));
    std::erase(previous->ips, ip);
    // Either it has restarted, or the address has passed between two guests. What the host sends to
    // the old MAC now sets off a probe, which tells, and finds addresses that were not announced.
    previous->is_in_doubt |= previous->address.id.gid == owner.address.id.gid;
    if (previous->ips.empty()) {
      if (previous->is_in_doubt) control_.connections().close_with(previous->address.id, now);
      erase(previous);
    }
  }
  if (owner.ips.size() == Neighbour::kMaxIps) {
    by_ip_.erase(owner.ips.front());
    owner.ips.erase(owner.ips.begin());
  }
  owner.ips.push_back(ip);
  ++control_.port().revision;
}

void NeighbourTable::set_lid(Neighbour& neighbour, std::optional<Lid> lid) {
  const Qpn qpn = neighbour.address.id.qpn;
  if (neighbour.lid && neighbour.lid != lid && sender_at(*neighbour.lid, qpn) == neighbour.mac) {
    by_source_.erase(source_key(*neighbour.lid, qpn));
  }
  neighbour.lid = lid;
  if (lid) by_source_[source_key(*lid, qpn)] = neighbour.mac;
}

void NeighbourTable::erase(List::iterator entry) {
  set_lid(*entry, std::nullopt);
  for (const IpAddress& ip : entry->ips) by_ip_.erase(ip);
  by_mac_.erase(entry->mac);
  (entry->is_used ? used_ : overheard_).erase(entry);
  ++control_.port().revision;
}

const Neighbour* NeighbourTable::find(const Mac& mac) const {
  const auto found = by_mac_.find(mac);
  return found != by_mac_.end() ? &*found->second : nullptr;
}

const Neighbour* NeighbourTable::find(const IpAddress& ip) const {
  const auto found = by_ip_.find(ip);
  return found != by_ip_.end() ? find(found->second) : nullptr;
}

void NeighbourTable::mark_used(const Neighbour& neighbour) {
  const auto entry = by_mac_.at(neighbour.mac);
  used_.splice(used_.end(), std::exchange(entry->is_used, true) ? used_ : overheard_, entry);
}

Mac NeighbourTable::sender_at(Lid lid, Qpn qpn) const {
  const auto found = by_source_.find(source_key(lid, qpn));
  return found != by_source_.end() ? found->second : kUnknownSenderMac;
}

const Neighbour* NeighbourTable::guess_sender(const IpAddress& source, Lid lid) const {
  if (const Neighbour* owner = find(source)) return owner;
  for (const List* list : {&used_, &overheard_}) {
    const auto found = std::find_if(list->rbegin(), list->rend(),
                                    [lid](const Neighbour& each) { return each.lid == lid; });
    if (found != list->rend()) return &*found;
  }
  return nullptr;
}

std::vector<const Neighbour*> NeighbourTable::entries() const {
  std::vector<const Neighbour*> all;
  all.reserve(by_mac_.size());
  for (const auto& [mac, entry] : by_mac_) all.push_back(&*entry);
  std::ranges::sort(all, {}, &Neighbour::mac);
  return all;
}

}  // namespace ipoib
