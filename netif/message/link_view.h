// A queue's copy of the control state that it needs for every packet. Only messages change it.
#pragma once

#include <unordered_map>

#include "netif/message/messages.h"

namespace ipoib {

struct CachedEndpoint : EndpointUpdate {
  // The source addresses that the Interface has been told of since the period began.
  std::vector<IpAddress> sources_seen{};
  TimePoint period_ends_at{};
};

class LinkView {
 public:
  const LinkSnapshot& link() const { return link_; }

  CachedEndpoint* find(const Mac& mac) {
    if (mac == host_.mac) return &host_;
    const auto found = guest_by_mac_.find(mac);
    return found != guest_by_mac_.end() ? &guests_.at(found->second) : nullptr;
  }

  const CachedEndpoint* find(Qpn endpoint) const {
    if (endpoint == host_.endpoint) return &host_;
    const auto found = guests_.find(endpoint);
    return found != guests_.end() ? &found->second : nullptr;
  }

  // The endpoint that peers know by that QPN.
  std::optional<Qpn> endpoint_with(Qpn qpn) const {
    const auto found = by_qpn_.find(qpn);
    return found != by_qpn_.end() ? std::optional(found->second) : std::nullopt;
  }

  Mac sender_at(Lid lid, Qpn qpn) const {
    const auto found = senders_.find(sender_key(base_lid(lid, link_.lmc), qpn));
    return found != senders_.end() ? found->second : kUnknownSenderMac;
  }

  void apply(const LinkSnapshot& snapshot) { link_ = snapshot; }

  void apply(const EndpointUpdate& update) {
    CachedEndpoint& endpoint = update.is_host ? host_ : guests_[update.endpoint];
    if (!update.is_host) {
      if (!endpoint.is_vacated) guest_by_mac_.erase(endpoint.mac);
      if (!update.is_vacated) guest_by_mac_[update.mac] = update.endpoint;
    }
    // Another endpoint may have been given its old QPN already.
    if (endpoint_with(endpoint.qpn) == update.endpoint) by_qpn_.erase(endpoint.qpn);
    if (!update.is_vacated) by_qpn_[update.qpn] = update.endpoint;
    endpoint = {update};
  }

  void apply(const SenderUpdate& update) {
    if (update.mac) {
      senders_[sender_key(update.lid, update.qpn)] = *update.mac;
    } else {
      senders_.erase(sender_key(update.lid, update.qpn));
    }
  }

 private:
  LinkSnapshot link_;
  CachedEndpoint host_;
  std::unordered_map<Qpn, CachedEndpoint> guests_;
  std::unordered_map<Mac, Qpn, MemberHash> guest_by_mac_;
  std::unordered_map<Qpn, Qpn> by_qpn_;
  std::unordered_map<uint64_t, Mac> senders_;
};

}  // namespace ipoib
