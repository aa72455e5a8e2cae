#include "netif/control/resolver.h"

namespace ipoib {
namespace {

using Kind = ResolvedHop::Kind;

// Packets wait this long for an unknown MAC. The search starts over now and then, because a
// neighbour that the host has under a MAC of its own choosing is never probed by the host.
constexpr Duration kSearchWait = 3s;
constexpr Duration kSearchLife = 30s;
// For a suspect neighbour that has no successor yet. Linux answers by proxy within 0.8 s.
constexpr Duration kLongestSuspectWait = 1s;
// A next hop that is used this soon after its neighbour became suspect was in use then.
constexpr Duration kInUse = 10ms;

constexpr ResolvedHop kSearching{};
constexpr ResolvedHop kNotFound{.kind = Kind::kUnreachable};

ResolvedHop alias_of(const Neighbour& neighbour) {
  return {.kind = Kind::kAlias, .mac = neighbour.mac};
}

// We hear of the host's neighbours a moment after the host does.
bool is_news(const std::optional<IpAddress>& host_says, const HopSearch& search) {
  return host_says && host_says != search.host_said &&
         !(search.is_certain && host_says == search.ip);
}

}  // namespace

void NextHopResolver::answer(unsigned queue, const HopRequest& request, TimePoint now) {
  Query query{request, *tables_.endpoints.find(request.hop.endpoint),
              tables_.hops.find_or_add(request.hop), now};
  ResolvedHop resolved{.kind = Kind::kUnreachable, .loss = Drop::kTxNoCarrier};
  if (tables_.control.broadcast() != nullptr) {
    resolved = request.hop.mac.is_multicast() ? to_group(query) : to_interface(query);
  }
  resolved.lifetime = query.expires_at - now;
  resolved.is_stable =
      resolved.kind == Kind::kLocal || (resolved.kind == Kind::kFabric && !query.entry.search);
  tables_.hops.answer(queue, query.entry, resolved,
                      {request.hop.mac.hash(), query.destination, query.neighbours});
}

ResolvedHop NextHopResolver::on_fabric(Reachability state, Drop loss, unsigned mtu_code) const {
  if (state != Reachability::kReady) {
    return {.kind = state == Reachability::kFailed ? Kind::kUnreachable : Kind::kPending,
            .loss = loss};
  }
  const MemberRecord& broadcast = *tables_.control.broadcast();
  const size_t mtu = datagram_mtu(std::min<unsigned>(mtu_code, broadcast.mtu.code));
  return {.kind = Kind::kFabric,
          .loss = loss,
          .datagram_mtu = static_cast<uint16_t>(mtu),
          .qkey = broadcast.qkey};
}

ResolvedHop NextHopResolver::to_group(Query& query) {
  const IpAddress& address = query.request.hop.ip;
  if (query.request.is_for_data && tables_.local_groups.note_sent(address, query.now))
    query.neighbours = HopTable::kHello;
  query.destination = mgid_for(address, tables_.control.pkey()).hash();
  const Group* group = tables_.control.groups().resolve(address, query.now);
  if (group == nullptr) return {.kind = Kind::kUnreachable, .loss = Drop::kTxTableFull};
  ResolvedHop resolved = on_fabric(group->state(), Drop::kTxNoGroup, group->record.mtu.code);
  resolved.vector = vector_for(group->record, tables_.control.port().info);
  resolved.peer.id.qpn = kMulticastQpn;
  return resolved;
}

ResolvedHop NextHopResolver::to_interface(Query& query) {
  const NextHop& hop = query.request.hop;
  if (const Neighbour* neighbour = tables_.neighbours.find(hop.mac)) {
    tables_.neighbours.mark_used(*neighbour, hop.endpoint);
    if (!neighbour->suspicion) {
      query.entry.search.reset();
    } else if (const auto resolved = around_suspect(*neighbour, query)) {
      return *resolved;
    }
    return to_neighbour(*neighbour, query);
  }
  const Endpoint* local = tables_.endpoints.find_by_any_name(hop.mac);
  if (local == nullptr) return to_unknown_mac(query);
  // One that is still waiting for its queue pair may not last.
  return local->has_queue_pair() ? ResolvedHop{.kind = Kind::kLocal, .mac = local->mac}
                                 : kSearching;
}

ResolvedHop NextHopResolver::to_neighbour(const Neighbour& neighbour, Query& query) {
  const Gid& gid = neighbour.address.id.gid;
  query.destination = gid.hash();
  const Path& path = tables_.control.paths().resolve(gid, query.now);
  ResolvedHop resolved = on_fabric(path.state, Drop::kTxNoPath, path.record.mtu.code);
  resolved.vector = vector_for(path.record, tables_.control.port().info);
  resolved.peer = neighbour.address;
  resolved.path = path.record;
  return resolved;
}

// Most suspicions prove false, so a next hop that is sending goes on with it while we ask.
std::optional<ResolvedHop> NextHopResolver::around_suspect(const Neighbour& suspect, Query& query) {
  using Was = HopSearch::Was;
  const Suspicion& suspicion = *suspect.suspicion;
  HopTable::Entry& entry = query.entry;
  query.neighbours = HopTable::kAnyNeighbour;
  const auto known = tables_.host.neighbour_at(suspect.mac);
  if (!entry.search || entry.search->started_at < suspicion.since ||
      is_news(known, *entry.search)) {
    const bool was_sending =
        entry.last_answer != Kind::kPending && entry.last_answer != Kind::kUnreachable;
    const Was in_use = was_sending ? Was::kSending : Was::kWaiting;
    entry.search = {.ip = known.value_or(suspicion.taken_ip),
                    .is_certain = known.has_value(),
                    .host_said = known,
                    .started_at = query.now,
                    .was = query.now < suspicion.since + kInUse ? in_use : Was::kIdle};
  }
  const HopSearch& search = *entry.search;
  if (const Neighbour* successor = successor_for(suspect, search, query.now)) {
    if (entry.last_answer != Kind::kAlias) tables_.neighbours.close_connections(suspect);
    return alias_of(*successor);
  }

  if (is_time_to_probe(query)) {
    // It may be the address that we have forgotten.
    if (suspect.has_further_ips && !search.is_certain)
      tables_.prober.probe(query.request.destination, query.from);
    if (!search.ip.is_unspecified()) tables_.prober.probe(search.ip, query.from);
    for (const IpAddress& ip : suspect.ips) {
      if (ip != search.ip) tables_.prober.probe(ip, query.from);
    }
  }
  const bool has_question = !search.ip.is_unspecified() || !suspect.ips.empty();
  const bool waits = has_question && search.was != Was::kSending &&
                     query.now < search.started_at + kLongestSuspectWait;
  return waits ? std::optional(kSearching) : std::nullopt;
}

// Null for as long as the neighbour may yet answer.
const Neighbour* NextHopResolver::successor_for(const Neighbour& suspect, const HopSearch& search,
                                                TimePoint now) const {
  const auto is_on_its_port = [&suspect](const Neighbour* other) {
    return other != nullptr && other->address.id.gid == suspect.address.id.gid;
  };
  const Neighbour* owner = tables_.neighbours.find(search.ip);
  const Neighbour* successor = tables_.neighbours.successor_of(suspect);
  // The address may be one that we had forgotten.
  if (successor == nullptr && is_on_its_port(owner) && !owner->suspicion) successor = owner;
  if (successor == nullptr || now >= search.started_at + kSuspectWait) return successor;
  // If another port took the address, the host may be keeping the old MAC on purpose.
  const bool is_plain = is_on_its_port(successor) || search.was == HopSearch::Was::kWaiting;
  const bool has_nothing_left = suspect.ips.empty() && !suspect.has_further_ips;
  return has_nothing_left && owner == successor && is_plain ? successor : nullptr;
}

ResolvedHop NextHopResolver::to_unknown_mac(Query& query) {
  const HopRequest& request = query.request;
  const Mac& mac = request.hop.mac;
  std::optional<HopSearch>& search = query.entry.search;
  const auto known = tables_.host.neighbour_at(mac);
  // Unicast ARP or ND names the neighbour itself, where other packets may only pass through it.
  const auto named = request.is_arp_or_nd || mac == kUnknownSenderMac ? request.destination : known;
  // Whoever has said hello may be the one that we are looking for.
  const bool starts = !search || query.now >= search->started_at + kSearchLife ||
                      tables_.neighbours.last_hello_at() >= search->started_at + kSuspectWait ||
                      (named && !search->is_certain) || is_news(known, *search);
  if (starts)
    search = {.ip = named.value_or(IpAddress{}),
              .is_certain = named.has_value(),
              .host_said = known,
              .started_at = query.now};
  if (!search->is_certain) {
    // Never send by IP destination what is for a peer's MAC, or was flooded by a bridge: that would
    // bypass a firewall. Any other MAC was made up by a program that does not resolve addresses.
    if (mac.bytes[0] != kPeerMacKind) {
      if (tables_.endpoints.are_bridged()) return kNotFound;
      if (tables_.host.has_reported(search->started_at))
        return {.kind = Kind::kAlias, .mac = kUnknownSenderMac};
      // The user may just have given this MAC to a gateway.
      query.neighbours = HopTable::kHostReport;
      return kSearching;
    }
    // If the destination is a neighbour, its answer teaches us this MAC, or the sender a better
    // one.
    search->ip = request.destination;
  }

  query.neighbours = HopTable::kAnyNeighbour;
  const Neighbour* owner = search->is_certain ? tables_.neighbours.find(search->ip) : nullptr;
  if ((starts || owner == nullptr) && is_time_to_probe(query))
    tables_.prober.probe(search->ip, query.from);
  if (owner != nullptr) return alias_of(*owner);
  return query.now < search->started_at + kSearchWait ? kSearching : kNotFound;
}

// Often at first, since a peer that has just started may not have joined its groups yet. The answer
// expires when the next probe is due.
bool NextHopResolver::is_time_to_probe(Query& query) {
  HopSearch& search = *query.entry.search;
  const bool is_due = query.now >= search.probe_at;
  if (is_due) {
    const Duration age = query.now - search.started_at;
    search.probe_at = query.now + (age < kLongestSuspectWait ? kSuspectWait
                                   : age < kSearchLife       ? ResolvedHop::kLifetime
                                                             : kSearchLife);
  }
  query.expires_at = std::min(query.expires_at, search.probe_at);
  return is_due;
}

}  // namespace ipoib
