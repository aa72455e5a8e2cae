#include "netif/neighbour/neighbour_table.h"

namespace ipoib {
namespace {

// Room for newcomers to wait in until the host answers them, however many are in use.
constexpr size_t kOverheardReserve = NeighbourTable::kMaxNeighbours / 8;

}  // namespace

std::optional<Mac> NeighbourTable::learn(const NeighbourUpdate& seen, TimePoint now) {
  const PeerId& id = seen.address.id;
  const Mac mac = peer_mac(id);
  auto found = by_mac_.find(mac);
  const bool is_new = found == by_mac_.end();
  if (is_new) {
    make_room();
    found = by_mac_.emplace(mac, overheard_.insert(overheard_.end(), {mac, seen.address})).first;
    by_port_.emplace(id.gid, mac);
  }
  Neighbour& neighbour = *found->second;
  if (neighbour.address.id != id) return std::nullopt;
  neighbour.heard_at = now;
  if (is_new || neighbour.suspicion || neighbour.address != seen.address) note_change(neighbour);
  neighbour.suspicion.reset();
  neighbour.is_flushed = false;
  neighbour.address = seen.address;
  if (!neighbour.is_used) overheard_.splice(overheard_.end(), overheard_, found->second);

  const bool is_first_hello = seen.is_hello() && !std::exchange(neighbour.has_said_hello, true);
  if (seen.is_hello()) {
    last_hello_at_ = now;
    hops_.invalidate(HopTable::kAnyNeighbour);
  }
  if (is_new || is_first_hello) suspect_others_on_port(neighbour, now);
  if (seen.kind == NeighbourUpdate::Kind::kAnnouncement)
    queues_.send_to_all(SuspectConnections{id.gid});
  if (seen.lid) {
    set_lid(neighbour, seen.lid);
    paths_.heard_from(id.gid, *seen.lid, now);
  }
  if (!seen.ip.is_unspecified()) assign(seen, neighbour, now);
  neighbour.has_further_ips |= is_new && neighbour.ips.empty() && !seen.is_hello();
  return mac;
}

// A newcomer that says hello may replace any of them. One that does not is most often a guest, and
// shows whom it replaces by taking an address, unless we have forgotten that address.
void NeighbourTable::suspect_others_on_port(const Neighbour& newcomer, TimePoint now) {
  const Gid& gid = newcomer.address.id.gid;
  for (auto entry = by_port_.lower_bound({gid, {}}); entry != by_port_.end() && entry->first == gid;
       ++entry) {
    Neighbour& other = *by_mac_.at(entry->second);
    if (&other != &newcomer && !other.suspicion &&
        (newcomer.has_said_hello || other.has_further_ips)) {
      other.suspicion = Suspicion{now};
      note_change(other);
    }
  }
}

void NeighbourTable::suspect_all(TimePoint now) {
  for (const auto& [mac, entry] : by_mac_) {
    if (!entry->suspicion || !entry->suspicion->successor) entry->suspicion = Suspicion{now};
  }
  hops_.invalidate_all();
}

void NeighbourTable::flush(TimePoint now) {
  for (const auto& [mac, entry] : by_mac_) entry->is_flushed = true;
  suspect_all(now);
  paths_.clear();
}

void NeighbourTable::note_change(const Neighbour& neighbour) {
  hops_.invalidate(neighbour.mac.hash());
  hops_.invalidate(HopTable::kAnyNeighbour);
}

void NeighbourTable::make_room() {
  if (by_mac_.size() < kMaxNeighbours) return;
  counters_.add(Count::kNeighboursEvicted);
  erase(overheard_.size() >= kOverheardReserve ? overheard_.begin() : used_.begin());
}

// The sources of its ARP requests and solicitations go at the front. Other addresses go at the
// back, and never evict the front half.
void NeighbourTable::assign(const NeighbourUpdate& seen, Neighbour& owner, TimePoint now) {
  std::vector<IpAddress>& ips = owner.ips;
  const bool is_its_own = seen.kind == NeighbourUpdate::Kind::kQuestion;
  const auto [entry, is_new] = by_ip_.try_emplace(seen.ip, owner.mac);
  if (!is_new && entry->second == owner.mac) {
    const auto place = std::ranges::find(ips, seen.ip);
    if (is_its_own) std::rotate(ips.begin(), place, std::next(place));
    return;
  }
  if (!is_new) hand_over(seen.ip, *by_mac_.at(std::exchange(entry->second, owner.mac)), owner, now);
  if (ips.size() == Neighbour::kMaxIps) {
    const auto oldest = is_its_own ? std::prev(ips.end()) : ips.begin() + Neighbour::kMaxIps / 2;
    by_ip_.erase(*oldest);
    ips.erase(oldest);
    owner.has_further_ips = true;
  }
  ips.insert(is_its_own ? ips.begin() : ips.end(), seen.ip);
  hops_.invalidate(HopTable::kAnyNeighbour);
}

// Within a port, either it has restarted or the address has passed between two guests. Between
// ports it is most often a virtual address, whose last holder has others.
void NeighbourTable::hand_over(const IpAddress& ip, Neighbour& previous, const Neighbour& owner,
                               TimePoint now) {
  std::erase(previous.ips, ip);
  const bool is_within_port = previous.address.id.gid == owner.address.id.gid;
  const bool may_have_others = !previous.ips.empty() || previous.has_further_ips;
  if (!is_within_port && (may_have_others || (previous.suspicion && previous.suspicion->successor)))
    return;
  previous.suspicion =
      Suspicion{previous.suspicion ? previous.suspicion->since : now, owner.mac, ip};
  note_change(previous);
  if (is_within_port && !may_have_others) close_connections(previous);
}

void NeighbourTable::set_lid(Neighbour& neighbour, std::optional<Lid> lid) {
  const Qpn qpn = neighbour.address.id.qpn;
  if (neighbour.lid && neighbour.lid != lid && sender_at(*neighbour.lid, qpn) == neighbour.mac) {
    by_source_.erase(sender_key(*neighbour.lid, qpn));
    queues_.send_to_all(SenderUpdate{*neighbour.lid, qpn, std::nullopt});
  }
  neighbour.lid = lid;
  if (lid && std::exchange(by_source_[sender_key(*lid, qpn)], neighbour.mac) != neighbour.mac) {
    queues_.send_to_all(SenderUpdate{*lid, qpn, neighbour.mac});
  }
}

void NeighbourTable::erase(List::iterator entry) {
  note_change(*entry);
  set_lid(*entry, std::nullopt);
  for (const IpAddress& ip : entry->ips) by_ip_.erase(ip);
  by_port_.erase({entry->address.id.gid, entry->mac});
  by_mac_.erase(entry->mac);
  (entry->is_used ? used_ : overheard_).erase(entry);
}

const Neighbour* NeighbourTable::find(const Mac& mac) const {
  const auto found = by_mac_.find(mac);
  return found != by_mac_.end() ? &*found->second : nullptr;
}

const Neighbour* NeighbourTable::find(const IpAddress& ip) const {
  const auto found = by_ip_.find(ip);
  return found != by_ip_.end() ? find(found->second) : nullptr;
}

// A successor is always heard later than the one that it succeeds, so the chain has no loop.
const Neighbour* NeighbourTable::successor_of(const Neighbour& neighbour) const {
  if (!neighbour.suspicion || !neighbour.suspicion->successor) return nullptr;
  const Neighbour* latest = find(*neighbour.suspicion->successor);
  while (latest != nullptr && latest->is_succeeded()) latest = find(*latest->suspicion->successor);
  return latest;
}

void NeighbourTable::mark_used(const Neighbour& neighbour, Qpn sender) {
  const auto entry = by_mac_.at(neighbour.mac);
  used_.splice(used_.end(), std::exchange(entry->is_used, true) ? used_ : overheard_, entry);
  std::vector<Qpn>& senders = entry->senders;
  if (std::ranges::find(senders, sender) != senders.end()) return;
  if (senders.size() == Neighbour::kMaxSenders) senders.erase(senders.begin());
  senders.push_back(sender);
}

std::set<Qpn> NeighbourTable::senders_to(const Gid& gid) const {
  std::set<Qpn> all;
  for (auto entry = by_port_.lower_bound({gid, {}}); entry != by_port_.end() && entry->first == gid;
       ++entry) {
    const std::vector<Qpn>& senders = find(entry->second)->senders;
    all.insert(senders.begin(), senders.end());
  }
  return all;
}

Mac NeighbourTable::sender_at(Lid lid, Qpn qpn) const {
  const auto found = by_source_.find(sender_key(lid, qpn));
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

std::vector<const Neighbour*> NeighbourTable::on_port(Guid port) const {
  std::vector<const Neighbour*> there;
  for (const auto& [gid, mac] : by_port_) {
    if (gid.guid() == port) there.push_back(find(mac));
  }
  std::ranges::sort(there, std::greater{}, &Neighbour::heard_at);
  return there;
}

std::vector<const Neighbour*> NeighbourTable::entries() const {
  std::vector<const Neighbour*> all;
  all.reserve(by_mac_.size());
  for (const auto& [mac, entry] : by_mac_) {
    if (!entry->is_succeeded() && !entry->is_flushed) all.push_back(&*entry);
  }
  std::ranges::sort(all, {}, &Neighbour::mac);
  return all;
}

}  // namespace ipoib
