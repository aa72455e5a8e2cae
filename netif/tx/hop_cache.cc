#include "netif/tx/hop_cache.h"

#include "datapath/base/error.h"
#include "datapath/base/log.h"

namespace ipoib {

static_assert(HopCache::kMaxHops > PacketPool::kLargeCount + PacketPool::kSmallCount,
              "some next hop must have nothing waiting");

Hop& HopCache::find_or_add(const NextHop& key) {
  auto found = hops_.find(key);
  if (found == hops_.end()) {
    if (hops_.size() >= kMaxHops) {
      for (auto& [other, hop] : hops_) {
        if (!hop.turn.is_listed) release_address_handle(hop);
      }
      std::erase_if(hops_, [](const auto& entry) { return !entry.second.turn.is_listed; });
    }
    found = hops_.try_emplace(key).first;
  }
  last_ = NextHop::is_named_by(key.mac) ? &*found : nullptr;
  return found->second;
}

void HopCache::ask(const Packet& packet, Hop& hop) {
  if (!hop.resolved.is_stable) hop.resolved.kind = ResolvedHop::Kind::kPending;
  if (queue_.rings.requests.try_send(HopRequest::of(packet.meta(), packet.bytes())))
    hop.ask_at = kNever;
}

bool HopCache::prepare(Qpn endpoint, Hop& hop) {
  if (!has_keys_) return false;
  ResolvedHop& resolved = hop.resolved;
  try {
    if (!hop.address_handle) hop.address_handle = adapter_.create_address_handle(resolved.vector);
  } catch (const Error& error) {
    log::warning("{}", error.what());
    resolved.kind = ResolvedHop::Kind::kUnreachable;
    resolved.is_stable = false;
  }
  if (!hop.address_handle) return false;
  // The host's unicast leaves by this queue's own queue pair, wherever the host's is.
  UdChannel* own = queue_.datapath.find_datagram_channel(endpoint);
  hop.datagrams = &(own != nullptr ? *own : queue_.datapath.datagram_channel()).queue();
  hop.target = {hop.address_handle->get(), resolved.peer.id.qpn, resolved.qkey};
  return true;
}

Hop& HopCache::apply(const HopAnswer& answer, TimePoint now) {
  Hop& hop = find_or_add(answer.hop);
  if (answer.resolved.vector != hop.resolved.vector) release_address_handle(hop);
  hop.resolved = answer.resolved;
  hop.target = {};
  hop.ask_at = now + answer.resolved.lifetime;
  return hop;
}

void HopCache::apply(const HopInvalid& invalid) {
  const auto invalidate = [this](Hop& hop) {
    release_address_handle(hop);
    hop.resolved.kind = ResolvedHop::Kind::kPending;
    hop.ask_at = kAtOnce;
  };
  if (!invalid.hop) {
    for (auto& [key, hop] : hops_) invalidate(hop);
  } else if (const auto found = hops_.find(*invalid.hop); found != hops_.end()) {
    invalidate(found->second);
  }
}

void HopCache::release_address_handle(Hop& hop) {
  hop.target = {};
  if (hop.address_handle) queue_.datapath.retire(std::move(hop.address_handle), *hop.datagrams);
}

}  // namespace ipoib
