#include "datapath/hca/verbs/roce_routes.h"

#include <cerrno>
#include <mutex>

#include "datapath/hca/transitions.h"

namespace ipoib::verbs {
namespace {

// These providers leave the Ethernet address to ibv_resolve_eth_l2_from_gid. That lends its netlink
// caches to the whole process, so two calls at once would leak them or free them under each other.
bool resolves_in_user_space(const Device& device) {
  return device.driver == "mlx4_core" || device.driver == "vmw_pvrdma";
}

OwnedAddressHandle make_handle(const Device& device, ibv_ah_attr attributes) {
  static std::mutex user_space_resolver;
  std::unique_lock turn(user_space_resolver, std::defer_lock);
  if (resolves_in_user_space(device)) turn.lock();
  OwnedAddressHandle handle(ibv_create_ah(device.domain.get(), &attributes));
  if (!handle) count_failure("ibv_create_ah", errno);
  return handle;
}

}  // namespace

void RouteTable::start_over(const Gid& own, uint8_t gid_index) {
  gid_hash_ = own.hash();
  gid_index_ = gid_index;
  routes_.clear();
}

ibv_ah_attr RouteTable::attributes_for(const Gid& destination) const {
  ibv_ah_attr attributes =
      to_verbs({.service_level = class_.service_level,
                .global = true,
                .gid = destination,
                .flow_label = flow_label_between(gid_hash_, destination.hash()),
                .hop_limit = kRoceHopLimit,
                .traffic_class = class_.traffic_class},
               device_.port);
  attributes.grh.sgid_index = gid_index_;
  return attributes;
}

std::shared_ptr<Route> RouteTable::find(const Gid& destination) const {
  const auto found = routes_.find(destination);
  return found != routes_.end() && found->second->handle ? found->second : nullptr;
}

bool RouteTable::resolve(const Gid& destination, const std::function<void(bool found)>& waiter) {
  if (find(destination)) {
    if (waiter) waiter(true);
    return true;
  }
  if (routes_.size() >= kMaxRoutes) {
    std::erase_if(routes_, [](const auto& entry) { return entry.second.use_count() == 1; });
    if (routes_.size() >= kMaxRoutes) return false;
  }
  auto& route = routes_[destination];
  if (!route) route = std::make_shared<Route>(Route{destination});
  renew(route);
  if (waiter && route->is_resolving && route->waiters.size() < kMaxWaiters) {
    route->waiters.push_back(waiter);
  }
  return true;
}

bool RouteTable::take_failure(const Gid& destination) {
  const auto found = routes_.find(destination);
  return found != routes_.end() && std::exchange(found->second->has_failed, false);
}

void RouteTable::renew(const std::shared_ptr<Route>& route) {
  if (route->is_resolving || resolving_ == kMaxResolving) return;
  route->is_resolving = true;
  ++resolving_;
  const auto made = std::make_shared<OwnedAddressHandle>();
  resolvers_.submit([this, attributes = attributes_for(route->destination),
                     made] { *made = make_handle(device_, attributes); },
                    [this, route, made] {
                      --resolving_;
                      route->is_resolving = false;
                      route->has_failed = !*made;
                      route->renew_at = now_ + kLife;
                      if (*made) route->replaced = std::exchange(route->handle, std::move(*made));
                      for (const auto& waiter : std::exchange(route->waiters, {}))
                        waiter(bool{route->handle});
                    });
}

}  // namespace ipoib::verbs
