#include "tests/sim/world.h"

namespace ipoib::sim {
namespace {

constexpr size_t kMostTurnsInAnInstant = 2'000'000;

Guid guid_of(const Node& node) { return node.config.guid.value_or(Guid{0x1000 + node.id}); }

bool is_running(const Node& node) {
  return node.link && !node.is_frozen && !node.interface().has_finished();
}

Thread& thread_of(Node& node, size_t index) {
  return index < node.queues.size() ? node.queues[index] : node.control;
}

EventSource& events_of(const Node& node, size_t index) {
  if (index < node.queues.size()) return *node.hca.adapters[index];
  return *node.hca.management;
}

uint64_t drops_named(const Node& node, std::string_view prefix) {
  uint64_t total = 0;
  for (const auto& [name, value] : node.counters().list()) {
    if (name.starts_with(prefix)) total += value;
  }
  return total;
}

}  // namespace

Node::Node(HostId number, const NodeConfig& chosen, Ledger& ledger)
    : id(number), config(chosen), host(number, ledger) {}

Counters Node::counters() const {
  Counters sum = interface().counters();
  for (const Queue& each : link->queues()) sum += each.counters();
  return sum;
}

size_t Node::backlog() const {
  size_t packets = 0;
  for (const Queue& each : link->queues()) packets += each.backlog();
  return packets;
}

size_t Node::buffers_in_use() const {
  size_t buffers = 0;
  for (Queue& each : link->queues()) buffers += each.datapath().pool().in_use();
  return buffers;
}

std::vector<const Connection*> Node::connections() const {
  std::vector<const Connection*> all;
  for (Queue& each : link->queues()) {
    for (const auto& [number, connection] : each.connections().entries())
      all.push_back(&connection);
  }
  return all;
}

bool Node::has_messages_in_flight() const {
  return !std::ranges::all_of(link->rings(), [](const QueueRings& rings) {
    return rings.to_queue.empty() && rings.to_queue.backlog() == 0 && rings.injected.empty() &&
           rings.injected.backlog() == 0 && rings.requests.empty() &&
           rings.requests.backlog() == 0 && rings.host_punts.empty() &&
           rings.fabric_punts.empty() && rings.spread.empty() &&
           std::ranges::all_of(rings.handovers, &PacketRing::empty);
  });
}

bool Node::poll(TimePoint now) const {
  bool worked = interface().poll(now);
  for (Queue& each : link->queues()) worked |= each.poll(now);
  return worked;
}

soft::Subnet& World::change_subnet() {
  for (Node& node : nodes_) {
    node.wake();
    for (Thread& queue : node.queues) queue.is_woken = true;
  }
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
  const unsigned count = node.config.queues.value_or(queues_);
  std::vector<std::unique_ptr<soft::Medium>> media(count);
  for (auto& medium : media) medium = fabric_.attach(guid_of(node));
  node.hca = soft::open_port(std::move(media), node.config.profile);
  if (node.config.quirks) testing::add_quirks(node.hca, *node.config.quirks);
  if (node.config.wrap) node.config.wrap(node.hca);

  const auto new_thread = [this] {
    constexpr std::array kSlownesses = {1U, 1U, 2U, 12U};
    return Thread{.slowness = shuffles_ ? kSlownesses[random_.next() % kSlownesses.size()] : 1};
  };
  node.control = new_thread();
  node.queues.clear();
  node.host.open_queues(count, node.config.kernel);
  std::vector<QueueParts> parts;
  for (unsigned index = 0; index < count; ++index) {
    node.queues.push_back(new_thread());
    parts.push_back({*node.hca.adapters[index], node.host.queue(index),
                     [&node, index] { node.queues[index].is_woken = true; }});
  }
  node.link = std::make_unique<Link>(
      *node.hca.management, node.host, [&node] { node.wake(); }, parts, node.config.link);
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
  node.is_frozen = node.control.is_frozen = false;
  node.interface().shut_down(now_);
  node.wake();
  require(run_until([&] { return node.interface().has_finished(); }, 3s),
          "a daemon stops within 3 s");
  require(node[Count::kTxPosted] == node[Count::kTxCompleted], "teardown leaves no send in flight");
  check_books(node);
  kill(node);
}

bool World::is_awake(const ThreadId& id) const {
  Node& node = *id.node;
  const Thread& thread = thread_of(node, id.index);
  if (!is_running(node) || thread.is_frozen) return false;
  const bool has_host_news = id.index < node.queues.size()
                                 ? node.host.queue(id.index).has_new_frames
                                 : node.host.has_changed;
  return thread.is_woken || thread.wake_at <= now_ || has_host_news ||
         fabric_.is_readable(events_of(node, id.index).descriptor());
}

void World::tell_of_host(Node& node) const {
  Interface& interface = node.interface();
  HostState state = node.host.state;
  if (node.host.keeps_ipv6_address_elsewhere) std::erase(state.addresses, node.host.address(true));
  interface.set_host(state, now_);
  interface.set_host_groups(node.host.groups());
  for (const Mac& mac : std::exchange(node.host.removed_macs, {}))
    interface.set_port_mtu(mac, {}, now_);
  for (const auto& [mac, mtu] : node.host.port_mtus()) interface.set_port_mtu(mac, mtu, now_);
}

void World::take_turn(const ThreadId& id) {
  Node& node = *id.node;
  Thread& thread = thread_of(node, id.index);
  thread.is_woken = false;
  EventSource& events = events_of(node, id.index);
  if (fabric_.is_readable(events.descriptor())) events.clear_descriptor();
  const auto run = [&](auto& part) {
    thread.wake_at = part.poll(now_) ? kAtOnce : part.prepare_to_sleep(now_);
    if (is_awake(id) || !is_running(node)) return;
    // Nothing has changed since it chose to sleep, so one more turn must find nothing.
    require(!part.poll(now_), "a thread never sleeps on work that nothing will wake it for");
    thread.wake_at = part.prepare_to_sleep(now_);
  };
  if (id.index < node.queues.size()) {
    node.host.queue(id.index).has_new_frames = false;
    return run(node.queue(id.index));
  }
  if (std::exchange(node.host.has_changed, false)) tell_of_host(node);
  run(node.interface());
}

bool World::turn() {
  order_.clear();
  const size_t first = random_.next() % nodes_.size();
  for (size_t count = 0; count < nodes_.size(); ++count) {
    Node& node = nodes_[(first + count) % nodes_.size()];
    if (!is_running(node)) continue;
    order_.push_back({&node, node.queues.size()});
    for (size_t index = 0; index < node.queues.size(); ++index) order_.push_back({&node, index});
  }
  bool is_any_awake = false;
  for (size_t done = 0; done < order_.size(); ++done) {
    if (shuffles_) std::swap(order_[done], order_[done + random_.next() % (order_.size() - done)]);
    const ThreadId id = order_[done];
    if (!is_awake(id)) continue;
    is_any_awake = true;
    if (random_.next() % thread_of(*id.node, id.index).slowness == 0) take_turn(id);
  }
  return is_any_awake;
}

void World::settle() {
  for (size_t turns = 0; turn(); ++turns) {
    require(turns < kMostTurnsInAnInstant, "a link with nothing to do sleeps");
  }
}

TimePoint World::next_wake() const {
  TimePoint earliest = kNever;
  for (const Node& node : nodes_) {
    if (!is_running(node)) continue;
    if (!node.control.is_frozen) earliest = std::min(earliest, node.control.wake_at);
    for (const Thread& queue : node.queues) {
      if (!queue.is_frozen) earliest = std::min(earliest, queue.wake_at);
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
  if (node.has_messages_in_flight()) return;
  // Each error that we make is offered to the host like a packet from the fabric.
  require(node[Count::kRxPackets] + node[Drop::kRxCompletionError] + node[Count::kRxGenerated] +
                  node[Count::kTxTooBigErrors] ==
              node[Count::kRxHostFrames] + node[Count::kRxCoalesced] + node[Count::kRxCmMessages] +
                  drops_named(node, "rx_drop_"),
          "every packet that is received is delivered, or is under a named counter");
  if (node.buffers_in_use() > 0) return;
  require(node[Count::kTxHostFrames] + node[Count::kTxGenerated] ==
              node[Count::kTxPackets] + node[Count::kTxLocal] + drops_named(node, "tx_drop_"),
          "every packet that is taken is sent, or is under a named counter");
}

void check_at_rest(const Node& node) {
  require(node.backlog() == 0 && !node.has_messages_in_flight() && node.host.queued() == 0,
          "nothing stays queued");
  require(node[Count::kTxPosted] == node[Count::kTxCompleted], "every send completes");
  require(node.buffers_in_use() == 0, "every buffer comes back");
  check_books(node);
}

}  // namespace ipoib::sim
