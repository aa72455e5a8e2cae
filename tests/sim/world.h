// Hosts with the production engine on one soft fabric, on virtual time.
//
// Each link has a control thread and queue threads, which are stepped apart. A thread runs only
// while a daemon's would: after a wake-up, a new frame from its host, or its own deadline. Time
// passes only while all sleep. So a lost wake-up shows as a stall, and settle() shows what happens
// with no timer at all.
#pragma once

#include <functional>

#include "datapath/hca/soft/soft_port.h"
#include "netif/link.h"
#include "tests/sim/host.h"
#include "tests/support/memory_fabric.h"
#include "tests/support/quirky_adapter.h"

namespace ipoib::sim {

struct NodeConfig {
  LinkConfig link{};
  soft::DeviceProfile profile{};
  // With none, it has a port of its own.
  std::optional<Guid> guid{};
  std::optional<testing::Quirks> quirks{};
  // With none, the world's number.
  std::optional<unsigned> queues{};
  Host::Kernel kernel{};
  // Puts something between the link and its port.
  std::function<void(Port&)> wrap{};
};

struct Thread {
  TimePoint wake_at = kAtOnce;
  bool is_woken = false;
  bool is_frozen = false;
  // It takes one turn in this many.
  unsigned slowness = 1;
};

struct Node {
  Node(HostId number, const NodeConfig& chosen, Ledger& ledger);

  Interface& interface() const { return link->interface(); }
  Queue& queue(size_t index = 0) const { return link->queues().at(index); }
  // These are of all its threads.
  Counters counters() const;
  uint64_t operator[](Count count) const { return counters()[count]; }
  uint64_t operator[](Drop drop) const { return counters()[drop]; }
  size_t backlog() const;
  size_t buffers_in_use() const;
  std::vector<const Connection*> connections() const;
  bool has_messages_in_flight() const;
  // Each thread takes one turn, awake or not. True if any found work.
  bool poll(TimePoint now) const;
  // Call it after changing the Interface directly.
  void wake() { control.is_woken = true; }

  HostId id;
  NodeConfig config;
  Host host;
  std::deque<Host> guests;
  // Both are empty while its daemon is dead.
  Port hca;
  std::unique_ptr<Link> link;
  // As by SIGSTOP.
  bool is_frozen = false;
  Thread control;
  std::vector<Thread> queues;
};

class World {
 public:
  explicit World(uint64_t seed = 0, unsigned queues = 1) : random_(seed), queues_(queues) {}

  // From now on threads take their turns in a random order, and those of daemons that start later
  // run at different speeds. Otherwise each link's control goes first, and then its queues.
  void shuffle_threads() { shuffles_ = true; }

  TimePoint now() const { return now_; }
  Ledger& ledger() { return ledger_; }
  std::deque<Node>& nodes() { return nodes_; }
  testing::MemoryFabric& fabric() { return fabric_; }
  // Wakes every link, as `ipoibctl fabric set` does.
  soft::Subnet& change_subnet();
  void set_fault(soft::Fault fault, uint32_t level) { change_subnet().faults.set(fault, level); }
  void set_cable(const Node& node, bool is_plugged_in);
  soft::PortIndex port_of(const Node& node);
  uint64_t strikes(soft::Fault fault) { return fabric_.subnet().faults.strikes[raw(fault)]; }

  // Adds a host and starts its daemon.
  Node& add(const NodeConfig& config);
  void start(Node& node);
  // A further MAC and pair of addresses, behind the node's bridge.
  Host& add_guest(Node& node);
  // The same, on a device that shares the node's MAC.
  Host& add_upper_device(Node& node);
  // As by SIGKILL, and as by SIGTERM.
  static void kill(Node& node);
  void stop(Node& node);

  // Each thread that is awake may take one turn. False if none was.
  bool turn();
  // Until every thread sleeps. No time passes.
  void settle();
  void run_for(Duration time);
  // False if it is still not so after `limit`.
  bool run_until(const std::function<bool()>& condition, Duration limit);
  // Lets the host find the address's MAC. False if it cannot.
  bool resolve(Host& host, const IpAddress& address);
  bool resolve(Node& node, const IpAddress& address) { return resolve(node.host, address); }

 private:
  // Of `node`. Its control thread comes after its queues.
  struct ThreadId {
    Node* node;
    size_t index;
  };

  bool is_awake(const ThreadId& id) const;
  void take_turn(const ThreadId& id);
  void tell_of_host(Node& node) const;
  TimePoint next_wake() const;

  Random random_;
  unsigned queues_;
  bool shuffles_ = false;
  std::vector<ThreadId> order_;
  TimePoint now_{1h};
  Ledger ledger_;
  testing::MemoryFabric fabric_;
  std::deque<Node> nodes_;
  // Above that of any node.
  HostId next_guest_id_ = 0x8000;
};

// What must hold of a link at any moment, and of one whose traffic has stopped. Both throw.
void check_books(const Node& node);
void check_at_rest(const Node& node);

}  // namespace ipoib::sim
