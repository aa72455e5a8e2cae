#include "tests/sim/world.h"

namespace ipoib::sim {
namespace {

constexpr size_t kMostTurnsInAnInstant = 200'000;

Guid guid_of(const Node& node) { return node.config.guid.value_or(Guid{0x1000 + node.id}); }

uint64_t drops_named(const Node& node, std::string_view prefix) {
  uint64_t total = 0;
  for (const auto& [name, value] : node.link->counters().list()) {
    if (name.starts_with(prefix)) total += value;
  }
  return total;
}

}  // namespace

Node::Node(HostId number, const NodeConfig& chosen, Ledger& ledger)
    : id(number), config(chosen), host(number, ledger) {}

World::World(uint64_t seed) : random_(seed) {}

soft::Subnet& World::change_subnet() {
  for (Node& node : nodes_) node.wake_at = kAtOnce;
  return fabric_.subnet();
}

soft::PortIndex World::port_of(const Node& node) {
  return fabric_.subnet().find_port(guid_of(node)).value();
}

void World::set_cable(const Node& node, bool is_plugged_in) {
  change_subnet()[port_of(node)].cable_pulled = is_plugged_in ? 0 : 1;
}

Node& World::add(const NodeConfig& config) {
  Node& node = nodes_.emplace_back(nodes_.size(), config, ledger_);
  start(node);
  return node;
}

void World::start(Node& node) {
  node.config.link.seed = random_.next();
  node.hca = soft::open_port(fabric_.attach(guid_of(node)), node.config.profile);
  if (const auto& quirks = node.config.quirks) {
    testing::add_quirks(node.hca, *quirks);
  }
  node.link = std::make_unique<Link>(node.hca, node.host, node.config.link);
  node.host.set_mtu(default_mtu(node.config.link.mode));
}

Host& World::add_guest(Node& node) {
  Host& guest = node.guests.emplace_back(next_guest_id_++, ledger_);
  node.host.take_in(guest);
  return guest;
}

Host& World::add_upper_device(Node& node) {
  Host& guest = node.guests.emplace_back(next_guest_id_++, ledger_);
  node.host.share_mac_with(guest);
  return guest;
}

void World::kill(Node& node) {
  node.link.reset();
  node.hca = {};
  node.is_frozen = false;
  node.host.lose_interface();
}

void World::stop(Node& node) {
  node.is_frozen = false;
  node.link->shut_down(now_);
  node.wake_at = kAtOnce;
  require(run_until([&] { return node.link->has_finished(); }, 3s), "a daemon stops within 3 s");
  require(node[Count::kTxPosted] == node[Count::kTxCompleted], "teardown leaves no send in flight");
  check_books(node);
  kill(node);
}

bool World::is_awake(const Node& node) const {
  return node.link && !node.is_frozen && !node.link->has_finished() &&
         (node.wake_at <= now_ || node.host.has_news() ||
          fabric_.is_readable(node.hca.management->descriptor()) ||
          fabric_.is_readable(node.hca.adapters[0]->descriptor()));
}

void World::take_turn(Node& node) {
  Link& link = *node.link;
  if (fabric_.is_readable(node.hca.adapters[0]->descriptor()))
    node.hca.adapters[0]->clear_descriptor();
  node.hca.management->clear_descriptor();
  node.host.take_new_frames();
  if (node.host.take_change()) {
    HostState state = node.host.state;
    if (node.host.keeps_ipv6_address_elsewhere)
      std::erase(state.addresses, node.host.address(true));
    link.set_host(state, now_);
    link.set_host_groups(node.host.groups());
  }
  node.wake_at = link.poll(now_) ? kAtOnce : link.prepare_to_sleep(now_);
  if (is_awake(node) || link.has_finished()) return;

  // Nothing has changed since it chose to sleep, so one more turn must find nothing.
  require(!link.poll(now_), "a link never sleeps on work that nothing will wake it for");
  node.wake_at = link.prepare_to_sleep(now_);
}

bool World::turn() {
  bool any_ran = false;
  const size_t first = random_.next() % nodes_.size();
  for (size_t count = 0; count < nodes_.size(); ++count) {
    Node& node = nodes_[(first + count) % nodes_.size()];
    if (!is_awake(node)) continue;
    any_ran = true;
    take_turn(node);
  }
  return any_ran;
}

void World::settle() {
  for (size_t turns = 0; turn(); ++turns) {
    require(turns < kMostTurnsInAnInstant, "a link with nothing to do sleeps");
  }
}

TimePoint World::next_wake() const {
  TimePoint earliest = kNever;
  for (const Node& node : nodes_) {
    if (node.link && !node.is_frozen && !node.link->has_finished()) {
      earliest = std::min(earliest, node.wake_at);
    }
  }
  return earliest;
}

void World::run_for(Duration time) {
  run_until([] { return false; }, time);
}

bool World::run_until(const std::function<bool()>& condition, Duration limit) {
  const TimePoint end = now_ + limit;
  for (settle(); !condition(); settle()) {
    if (now_ == end) return false;
    now_ = std::min(end, next_wake());
  }
  return true;
}

// Like Linux, it asks three times, a second apart.
bool World::resolve(Host& host, const IpAddress& address) {
  host.neighbours.erase(address);
  for (int attempt = 0; attempt < 3; ++attempt) {
    host.ask_for(address);
    if (run_until([&] { return host.neighbours.contains(address); }, 1s)) return true;
  }
  return false;
}

void check_books(const Node& node) {
  require(node[Count::kTxHostFrames] == node.host.frames_taken &&
              node[Count::kRxHostFrames] == node.host.frames_delivered,
          "the link's counts of frames are the host's");
  // Each error that we make is offered to the host like a packet from the fabric.
  require(node[Count::kRxPackets] + node[Drop::kRxCompletionError] + node[Count::kRxGenerated] +
                  node[Count::kTxTooBigErrors] ==
              node[Count::kRxHostFrames] + node[Count::kRxCoalesced] + node[Count::kRxCmMessages] +
                  drops_named(node, "rx_drop_"),
          "every packet that is received is delivered, or is under a named counter");
  if (node.link->datapath().pool().in_use() > 0) return;
  require(node[Count::kTxHostFrames] + node[Count::kTxGenerated] ==
              node[Count::kTxPackets] + node[Count::kTxLocal] + drops_named(node, "tx_drop_"),
          "every packet that is taken is sent, or is under a named counter");
}

void check_at_rest(const Node& node) {
  require(node.link->backlog() == 0 && node.host.queued() == 0, "nothing stays queued");
  require(node[Count::kTxPosted] == node[Count::kTxCompleted], "every send completes");
  require(node.link->datapath().pool().in_use() == 0, "every buffer comes back");
  check_books(node);
}

}  // namespace ipoib::sim
