// The IPoIB address behind each MAC that the host has been shown. The host keeps its own ARP and
// ND caches and their timers; an entry here lasts until it is crowded out.
//
// A peer that restarts has a new QPN, and so a new MAC. Its old entry stays and names the new one
// as its successor, since the host may hold the old MAC for any number of addresses.
#pragma once

#include <list>
#include <map>
#include <set>
#include <unordered_map>

#include "cm/path_table.h"
#include "datapath/dimensions.h"
#include "netif/neighbour/hop_table.h"

namespace ipoib {

// A sign that a neighbour is gone. It lasts until the neighbour is heard again.
struct Suspicion {
  TimePoint since{};
  // The neighbour that has taken `taken_ip` from it.
  std::optional<Mac> successor{};
  IpAddress taken_ip{};
};

struct Neighbour {
  // A peer may have more. Those that it announces or answers for may be many and may move, so they
  // crowd out neither the first few nor those that it asks from.
  static constexpr size_t kMaxIps = 8;
  static constexpr size_t kMaxSenders = kMaxGuestChannels + 1;

  Mac mac{};
  LinkAddress address{};
  std::vector<IpAddress> ips{};
  // It may have addresses that we have forgotten, or have never heard of.
  bool has_further_ips = false;
  // Our endpoints that have sent to it. The newest is last.
  std::vector<Qpn> senders{};
  // Where its datagrams come from, if we have seen one.
  std::optional<Lid> lid{};
  bool is_used = false;
  bool has_said_hello = false;
  // It has not been heard since the user flushed the table.
  bool is_flushed = false;
  std::optional<Suspicion> suspicion{};
  // Its last ARP or ND message.
  TimePoint heard_at{};

  bool is_succeeded() const { return suspicion && suspicion->successor && ips.empty(); }
};

// What one ARP or ND message taught.
struct NeighbourUpdate {
  // An answer may be a proxy's. An announcement with no `ip` is a hello.
  enum class Kind { kAnswer, kQuestion, kAnnouncement };

  LinkAddress address;
  IpAddress ip;
  std::optional<Lid> lid;
  Kind kind;

  bool is_hello() const { return kind == Kind::kAnnouncement && ip.is_unspecified(); }
};

class NeighbourTable {
 public:
  // At the limit, those that were only overheard make way first, so a flood of ARP costs no
  // working neighbour its place.
  static constexpr size_t kMaxNeighbours = 4096;

  NeighbourTable(PathTable& paths, HopTable& hops, QueueSet& queues, Counters& counters)
      : paths_(paths), hops_(hops), queues_(queues), counters_(counters) {}

  // Returns the MAC that stands for the address, or nothing if another neighbour has it already.
  std::optional<Mac> learn(const NeighbourUpdate& seen, TimePoint now);

  const Neighbour* find(const Mac& mac) const;
  const Neighbour* find(const IpAddress& ip) const;
  // The latest, if there has been more than one. Null if there is none.
  const Neighbour* successor_of(const Neighbour& neighbour) const;
  void mark_used(const Neighbour& neighbour, Qpn sender);
  // Our endpoints that have sent to any neighbour on that port.
  std::set<Qpn> senders_to(const Gid& gid) const;
  // The most recently heard is first.
  std::vector<const Neighbour*> on_port(Guid port) const;
  // We could not hear for a while, so any of them may have restarted.
  void suspect_all(TimePoint now);
  // Forgets every path, and unlists each neighbour until it is heard again. The entries stay as
  // suspects, since a guest may still hold their MACs, and only they say whom to ask for then.
  void flush(TimePoint now);
  void close_connections(const Neighbour& neighbour) {
    queues_.send_to_all(CloseConnections{neighbour.address.id});
  }
  Mac sender_at(Lid lid, Qpn qpn) const;
  // For a sender whose QPN no ARP or ND message names, such as another queue of an ipoibd: the
  // owner of its source address, or else the neighbour on that port which we sent to last.
  const Neighbour* guess_sender(const IpAddress& source, Lid lid) const;

  TimePoint last_hello_at() const { return last_hello_at_; }
  size_t size() const { return by_mac_.size(); }

  // In order of MAC, less those that have been succeeded or flushed.
  std::vector<const Neighbour*> entries() const;

 private:
  // The most recent is last.
  using List = std::list<Neighbour>;

  void note_change(const Neighbour& neighbour);
  void make_room();
  void assign(const NeighbourUpdate& seen, Neighbour& owner, TimePoint now);
  void hand_over(const IpAddress& ip, Neighbour& previous, const Neighbour& owner, TimePoint now);
  void suspect_others_on_port(const Neighbour& newcomer, TimePoint now);
  void set_lid(Neighbour& neighbour, std::optional<Lid> lid);
  void erase(List::iterator entry);

  PathTable& paths_;
  HopTable& hops_;
  QueueSet& queues_;
  Counters& counters_;
  List overheard_;
  List used_;
  std::unordered_map<Mac, List::iterator, MemberHash> by_mac_;
  std::map<IpAddress, Mac> by_ip_;
  std::set<std::pair<Gid, Mac>> by_port_;
  std::unordered_map<uint64_t, Mac> by_source_;
  TimePoint last_hello_at_{};
};

}  // namespace ipoib
