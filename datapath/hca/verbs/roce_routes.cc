#include "datapath/hca/verbs/roce_routes.h"

#include "datapath/hca/transitions.h"
#include "datapath/hca/verbs/roce_addresses.h"

namespace ipoib::verbs {

void RouteTable::start_over(uint8_t gid_index) {
  gid_index_ = gid_index;
  routes_.clear();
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
  ibv_ah_attr attributes = to_verbs(
      {.global = true, .gid = route->destination, .hop_limit = kRoceHopLimit}, device_.port);
  attributes.grh.sgid_index = gid_index_;
  const auto made = std::make_shared<OwnedAddressHandle>();
  resolvers_.submit(
      [this, attributes, made]() mutable {
        made->reset(ibv_create_ah(device_.domain.get(), &attributes));
      },
      [this, route, made] {
        --resolving_;
        route->is_resolving = false;
        route->has_failed = !*made;
        route->renew_at = now_ + kLife;
        if (*made) route->replaced = std::exchange(route->handle, std::move(*made));
        for (const auto& waiter : std::exchange(route->waiters, {})) waiter(bool{route->handle});
      });
}

}  // namespace ipoib::verbs
