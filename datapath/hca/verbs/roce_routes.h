// The address handles of a RoCE adapter. Making one resolves an Ethernet address, which can take a
// second, so threads of their own do it and the owner's thread only looks them up.
#pragma once

#include <map>

#include "datapath/hca/verbs/queues.h"
#include "datapath/hca/verbs/roce_addresses.h"
#include "datapath/os/thread_worker.h"

namespace ipoib::verbs {

struct Route {
  Gid destination{};
  OwnedAddressHandle handle{};
  // Sends may still be using the handle that a renewal replaced.
  OwnedAddressHandle replaced{};
  TimePoint renew_at{};
  bool is_resolving = false;
  bool has_failed = false;
  // Who waits for the outcome.
  std::vector<std::function<void(bool found)>> waiters{};
};

class RouteTable {
 public:
  // At the limit, routes that no path uses make way.
  static constexpr size_t kMaxRoutes = 8192;
  // Past these, requests are dropped, and their senders ask again.
  static constexpr size_t kMaxResolving = 64;
  static constexpr size_t kMaxWaiters = 256;
  // A route in use is resolved again this often, in case the peer's Ethernet address has changed.
  static constexpr Duration kLife = 30s;

  RouteTable(const Device& device, Poller& poller, RoceClass roce_class)
      : device_(device), class_(roce_class), resolvers_(poller, 4) {}

  // Forgets every route. Those in use last until their users let go.
  void start_over(const Gid& own, uint8_t gid_index);
  void advance(TimePoint now) { now_ = now; }

  // From our GID, in our class. Any thread may call it.
  ibv_ah_attr attributes_for(const Gid& destination) const;

  // `waiter` may be empty, and may run at once or never. False if the table is full.
  bool resolve(const Gid& destination, const std::function<void(bool found)>& waiter);
  // True once after an attempt to resolve it has failed.
  bool take_failure(const Gid& destination);
  // Null unless it has been resolved.
  std::shared_ptr<Route> find(const Gid& destination) const;

  ibv_ah* use(const std::shared_ptr<Route>& route) {
    if (now_ >= route->renew_at) renew(route);
    return route->handle.get();
  }

 private:
  void renew(const std::shared_ptr<Route>& route);

  const Device& device_;
  const RoceClass class_;
  std::atomic<uint64_t> gid_hash_ = 0;
  std::atomic<uint8_t> gid_index_ = 0;
  TimePoint now_{};
  size_t resolving_ = 0;
  std::map<Gid, std::shared_ptr<Route>> routes_;
  ThreadWorker resolvers_;
};

}  // namespace ipoib::verbs
