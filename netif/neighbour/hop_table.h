// The next hops that queues have asked about, and what each answer was made from. When one of those
// things changes, the queues that hold the answer are told, and ask again with their next packet.
#pragma once

#include <list>
#include <map>
#include <unordered_map>

#include "netif/message/queue_set.h"

namespace ipoib {

// The host used a MAC that we do not know, or whose neighbour may be gone. So we ask the fabric
// about the IP address that it stands for.
struct HopSearch {
  // What the next hop was doing when its neighbour became suspect.
  enum class Was { kIdle, kSending, kWaiting };

  // Unspecified if there is no telling.
  IpAddress ip{};
  // If not, the host did not say so: the MAC may be a router's, or have other addresses.
  bool is_certain = true;
  std::optional<IpAddress> host_said{};
  TimePoint started_at{};
  TimePoint probe_at = kAtOnce;
  Was was = Was::kIdle;
};

class HopTable {
 public:
  // At the limit, the one that was asked about longest ago is forgotten.
  static constexpr size_t kMaxHops = 8192;

  // The hash of a MAC or a GID, or one of these. A collision only costs one more HopRequest.
  using Dependency = uint64_t;
  static constexpr Dependency kNothing = 0;
  static constexpr Dependency kAnyNeighbour = 1;
  static constexpr Dependency kHello = 2;
  static constexpr Dependency kHostReport = 3;
  using Dependencies = std::array<Dependency, 3>;

  struct Entry {
    NextHop hop;
    // Orders the index.
    uint64_t serial = 0;
    ResolvedHop::Kind last_answer = ResolvedHop::Kind::kPending;
    std::optional<HopSearch> search{};
    // A bit for each queue that holds the answer.
    uint32_t holders = 0;
    Dependencies dependencies{};
  };

  explicit HopTable(QueueSet& queues) : queues_(queues) {}

  Entry& find_or_add(const NextHop& hop);
  void answer(unsigned queue, Entry& entry, const ResolvedHop& resolved,
              const Dependencies& dependencies);

  void invalidate(Dependency changed);
  void invalidate_all();

 private:
  void invalidate(Entry& entry);
  void set_dependencies(Entry& entry, const Dependencies& dependencies);

  QueueSet& queues_;
  // The one that was asked about last is last.
  std::list<Entry> entries_;
  std::unordered_map<NextHop, std::list<Entry>::iterator, MemberHash> by_hop_;
  // Only answers that a queue holds, so an entry is invalidated at most once for each request.
  std::map<std::pair<Dependency, uint64_t>, Entry*> by_dependency_;
  uint64_t last_serial_ = 0;
};

}  // namespace ipoib
