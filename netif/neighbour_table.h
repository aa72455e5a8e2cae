// The IPoIB address behind each MAC that the host has been shown. The host keeps its own ARP and
// ND caches and their timers; an entry here lasts until it is replaced or crowded out.
#pragma once

#include <list>
#include <map>
#include <unordered_map>

#include "cm/control_plane.h"
#include "netif/endpoints.h"

namespace ipoib {

struct Neighbour {
  // A peer may have more; the newest are kept.
  static constexpr size_t kMaxIps = 8;

  Mac mac{};
  LinkAddress address{};
  std::vector<IpAddress> ips{};
  // Where its datagrams come from, if we have seen one.
  std::optional<Lid> lid{};
  bool is_used = false;
  // Another QPN of its port has taken one of its addresses, so its daemon may have restarted. It is
  // not sent to until it is heard again.
  bool is_in_doubt = false;
  // Its last ARP or ND message.
  TimePoint heard_at{};
};

// What one ARP or ND message taught.
struct Sighting {
  LinkAddress address;
  IpAddress ip;
  std::optional<Lid> lid;
};

class NeighbourTable {
 public:
  // At the limit, those that were only overheard make way first, so a flood of ARP costs no
  // working neighbour its place.
  static constexpr size_t kMaxNeighbours = 4096;

  explicit NeighbourTable(ControlPlane& control) : control_(control) {}

  // Notes that `ip`, unless unspecified, is at `address`. Returns its MAC, or nothing if another
  // neighbour has that MAC already.
  std::optional<Mac> learn(const LinkAddress& address, const IpAddress& ip, std::optional<Lid> lid,
                           TimePoint now);

  const Neighbour* find(const Mac& mac) const;
  const Neighbour* find(const IpAddress& ip) const;
  void mark_used(const Neighbour& neighbour);
  Mac sender_at(Lid lid, Qpn qpn) const;
  // For a sender whose QPN no ARP or ND message names, such as a further queue of ours: the owner
  // of its source address, or else the neighbour on that port which we sent to last.
  const Neighbour* guess_sender(const IpAddress& source, Lid lid) const;

  // In order of MAC.
  std::vector<const Neighbour*> entries() const;

  // If set, it hears of all that is learnt.
  std::function<void(const Sighting&)> on_sighting;

 private:
  // The most recent is last.
  using List = std::list<Neighbour>;

  void make_room();
  void assign(const IpAddress& ip, Neighbour& owner, TimePoint now);
  void set_lid(Neighbour& neighbour, std::optional<Lid> lid);
  void erase(List::iterator entry);

  ControlPlane& control_;
  List overheard_;
  List used_;
  std::unordered_map<Mac, List::iterator, MemberHash> by_mac_;
  std::map<IpAddress, Mac> by_ip_;
  std::unordered_map<uint64_t, Mac> by_source_;
};

}  // namespace ipoib
