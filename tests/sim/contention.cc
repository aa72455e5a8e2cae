#include "tests/sim/contention.h"

#include <fmt/format.h>

#include <ranges>

namespace ipoib::sim {
namespace {

constexpr Duration kStep = 100us;
constexpr uint32_t kKilobitsPerSecond = 2'000'000;
constexpr Duration kSettlingTime = 30ms;
constexpr Duration kMeasuredTime = 100ms;

}  // namespace

size_t Load::add(const Node& to, const Message& message, size_t window) {
  flows_.push_back({to.id, message, window});
  return flows_.size() - 1;
}

void Load::add_on_each_queue(const Node& to, Message message, size_t window, size_t flows) {
  for (size_t added = 0; added < flows * sender_.queues.size();) {
    message.port = ++last_port_;
    if (sender_.host.queue_of(message) != added % sender_.queues.size()) continue;
    add(to, message, window);
    ++added;
  }
}

void Load::step() {
  const Ledger& ledger = world_.ledger();
  for (Flow& flow : flows_) {
    // One that a later one has passed is lost.
    const auto has_arrived = [&](MessageId id) { return ledger.has_arrived(id, flow.to); };
    while (std::ranges::any_of(flow.on_the_way | std::views::take(3), has_arrived)) {
      if (has_arrived(flow.on_the_way.front())) flow.bytes += flow.message.size;
      flow.on_the_way.pop_front();
    }
    // Two a step, since no sender starts with its whole window.
    for (int count = 0; count < 2 && flow.on_the_way.size() < flow.window; ++count) {
      flow.on_the_way.push_back(sender_.host.send(flow.message));
    }
  }
  world_.run_for(kStep);
}

void Load::run_for(Duration time) {
  for (const TimePoint end = world_.now() + time; world_.now() < end;) step();
}

Duration Load::time_to_deliver(const Node& to, const Message& message) {
  const TimePoint start = world_.now();
  const MessageId id = sender_.host.send(message);
  while (!world_.ledger().has_arrived(id, to.id)) {
    require(world_.now() < start + 1s, "a sparse flow loses nothing");
    step();
  }
  return world_.now() - start;
}

uint64_t Load::bytes_at(const Node& to) const {
  uint64_t bytes = 0;
  for (const Flow& flow : flows_) bytes += flow.to == to.id ? flow.bytes : 0;
  return bytes;
}

void Load::forget_bytes() {
  for (Flow& flow : flows_) flow.bytes = 0;
}

void check_contention(uint64_t seed, bool is_traced) {
  Random random(hash_combine(2, seed));
  const auto below = [&](unsigned limit) { return static_cast<unsigned>(random.next() % limit); };
  World world(seed);
  world.shuffle_threads();
  Node& server = world.add({.link = {.mode = below(4) == 0 ? Mode::kDatagram : Mode::kConnected},
                            .queues = 1 + below(4),
                            .kernel = {.rings = 32}});
  for (unsigned clients = 3 + below(4); clients > 0; --clients) {
    world.add(
        {.link = {.datapath = {.connected_receive_depth = below(2) * 64}}, .queues = 1 + below(4)});
  }
  const auto clients = world.nodes() | std::views::drop(1);
  world.run_for(1s);
  for (Node& client : clients)
    require(world.resolve(server, client.host.address()), "a neighbour answers");
  world.change_subnet().set_rate(kKilobitsPerSecond);

  // The first client stays idle. The others differ in all that must not decide their shares.
  Load load(world, server);
  for (Node& client : clients | std::views::drop(1)) {
    const bool is_udp = below(3) == 0;
    // Compilers differ in the order in which they evaluate arguments.
    const size_t flows = 1 + below(2);
    const size_t window = 24 + below(8);
    load.add_on_each_queue(client,
                           {.to = client.host.address(),
                            .size = is_udp ? 28 + 30 * 1900U : 60'000,
                            .protocol = is_udp ? IpProtocol::kUdp : IpProtocol::kTcp,
                            .segment_size = 1900},
                           window, flows);
  }
  load.run_for(kSettlingTime);
  load.forget_bytes();
  const TimePoint end = world.now() + kMeasuredTime;
  Duration longest_delay{};
  for (Node& client : clients) {
    load.time_to_deliver(client, {.to = client.host.address()});
    load.run_for(5ms);
    longest_delay =
        std::max(longest_delay, load.time_to_deliver(client, {.to = client.host.address()}));
  }
  load.run_for(end - world.now());

  uint64_t total = 0;
  uint64_t least = UINT64_MAX;
  uint64_t most = 0;
  for (const Node& client : clients | std::views::drop(1)) {
    if (is_traced) {
      fmt::print("contention: host {} got {} bytes, and {} packets by RC\n", client.id,
                 load.bytes_at(client), client[Count::kRxRcPackets]);
    }
    total += load.bytes_at(client);
    least = std::min(least, load.bytes_at(client));
    most = std::max(most, load.bytes_at(client));
  }
  if (is_traced)
    fmt::print("contention: a sparse flow took {} us, with {} queues\n", longest_delay / 1us,
               server.queues.size());
  const uint64_t capacity = uint64_t{kKilobitsPerSecond} / 8 * (kMeasuredTime / 1ms);
  require(10 * total >= 9 * capacity, "a busy host fills its link");
  require(4 * least >= 3 * most, "clients get like shares");
  // It waits for what its own queue pair holds, and that may have to share the link with all
  // others.
  const uint64_t queue_pairs = server.queues.size() * (clients.size() - 1);
  require(longest_delay <= kMeasuredTime * (5 * kQuantum * queue_pairs) / capacity,
          "a sparse flow does not wait for the others' backlog");
  require(world.ledger().overtaken() == 0, "under load, each flow keeps its order");

  world.change_subnet().set_rate(0);
  world.run_for(1s);
  for (const Node& node : world.nodes()) {
    require(node.counters().total_drops() == 0, "with back-pressure, load loses nothing");
    check_at_rest(node);
  }
}

}  // namespace ipoib::sim
