// The helper's copies of the kernel's tables, kept by notices. Each knows which MACs have changed
// since the daemon was last told, and a change costs the same however many entries there are.
#pragma once

#include <list>
#include <map>
#include <set>

#include "netif/host/tap/helper_protocol.h"
#include "netif/host/tap/neighbour_entry.h"

namespace ipoib::helper {

// The MACs that the daemon has to be told of. One that comes and goes before that is dropped, so a
// daemon that does not read cannot make this outgrow twice its table.
class PendingMacs {
 public:
  void note(const Mac& mac, bool is_present);
  // At most kMaxChanges.
  std::vector<Mac> next() const;
  void note_sent(const Mac& mac, bool is_present);

 private:
  std::set<Mac> pending_;
  std::set<Mac> known_to_daemon_;
};

// The interface's IP neighbours: at most kMaxNeighbours.
class HostNeighbours {
 public:
  void apply(const NeighbourEntry& entry);
  void replace(const std::vector<NeighbourEntry>& entries);

  Neighbours changes() const;
  void note_sent(const Neighbours& changes);

 private:
  // The entries of one MAC sort together, with those in use first: they are likeliest to answer.
  struct Entry {
    Mac mac;
    bool is_idle = false;
    IpAddress address{};
    auto operator<=>(const Entry&) const = default;
  };

  void erase(const IpAddress& address);
  Neighbour at(const Mac& mac) const;

  std::set<Entry> by_mac_;
  std::map<IpAddress, Entry> by_address_;
  PendingMacs pending_;
};

// The MACs behind the interface: those that its bridge has seen on its other ports, and those of
// its macvlans. A bridge forgets a silent MAC, which is still there for that. So it stays here
// until its port goes, or it is the oldest such at the limit of kMaxLocalMacs.
class LocalMacs {
 public:
  // Nothing for a port that has left the bridge.
  void set_port(int index, std::optional<uint32_t> mtu);
  void apply(const NeighbourEntry& entry);
  // With the bridge's other ports and their MTUs, and its whole forwarding database.
  void replace_bridge(const std::map<int, uint32_t>& ports,
                      const std::vector<NeighbourEntry>& entries);
  void replace_macvlans(std::vector<Mac> macs);
  bool has_macvlans() const { return !macvlans_.empty(); }

  PortMtus changes() const;
  void note_sent(const PortMtus& changes);

 private:
  // A MAC and a VLAN.
  using Key = std::pair<Mac, uint16_t>;
  struct Entry {
    int port = 0;
    // Its place in `forgotten_`.
    std::optional<std::list<Key>::iterator> forgotten{};
  };

  void note_forgotten(const Key& key, Entry& entry);
  void erase(Key key);
  void note(const Mac& mac) { pending_.note(mac, mtu_of(mac).has_value()); }
  std::optional<uint32_t> mtu_of(const Mac& mac) const;

  std::map<int, uint32_t> port_mtus_;
  std::map<Key, Entry> entries_;
  std::set<std::pair<int, Key>> by_port_;
  // The oldest is first.
  std::list<Key> forgotten_;
  // Sorted.
  std::vector<Mac> macvlans_;
  PendingMacs pending_;
};

}  // namespace ipoib::helper
