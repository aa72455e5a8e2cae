// The engine and its parts on one core, with no kernel on the way.
#include <benchmark/benchmark.h>

#include "datapath/wire/checksum.h"
#include "netif/offload/gso.h"
#include "tests/sim/world.h"

namespace ipoib::sim {
namespace {

constexpr uint16_t kSegmentSize = kUsualDatagramMtu - ipv4::kHeaderSize - tcp::kHeaderSize;
constexpr size_t kGsoSize = ipv4::kHeaderSize + tcp::kHeaderSize + 32 * size_t{kSegmentSize};

// `packets` and `bytes` are those of one iteration.
void report(benchmark::State& state, size_t packets, size_t bytes) {
  constexpr auto kRate = benchmark::Counter::kIsIterationInvariantRate;
  state.counters["packets"] = {static_cast<double>(packets), kRate};
  state.counters["bits"] = {static_cast<double>(bytes) * 8, kRate};
}

void checksum(benchmark::State& state) {
  const std::vector<uint8_t> bytes(state.range(0), 0xa5);
  for ([[maybe_unused]] auto _ : state) benchmark::DoNotOptimize(sum_of(bytes));
  state.SetLabel(std::string(checksum_kernels().front().name));
  report(state, 1, bytes.size());
}
BENCHMARK(checksum)->Arg(kUsualDatagramMtu)->Arg(kConnectedMtu);

// A TCP GSO packet as a host hands it over, and the plan to segment it for datagrams.
struct TcpGso {
  TcpGso() : packet(kGsoSize) {
    const IpAddress address = IpAddress::v4({10, 0, 0, 1});
    write_ip_header(packet, address, address, IpProtocol::kTcp, kGsoSize - ipv4::kHeaderSize);
    packet[ipv4::kHeaderSize + tcp::kOffsetAt] = tcp::kHeaderSize / 4 << 4U;
    packet[ipv4::kHeaderSize + tcp::kFlagsAt] = tcp::kAck;
    plan = *plan_segments(packet, *IpHeader::parse(packet, EtherType::kIpv4),
                          {true, ipv4::kHeaderSize, tcp::kChecksumAt, kSegmentSize},
                          kUsualDatagramMtu, false, 0);
  }

  size_t segments() const { return plan.segment_count(packet.size()); }

  std::vector<uint8_t> packet;
  SegmentPlan plan;
};

void segmenting(benchmark::State& state) {
  const TcpGso gso;
  std::array<uint8_t, SegmentPlan::kLargestHeader> header{};
  for ([[maybe_unused]] auto _ : state) {
    for (size_t index = 0; index < gso.segments(); ++index) {
      benchmark::DoNotOptimize(build_segment(header, gso.packet, gso.plan, index));
    }
  }
  report(state, gso.segments(), kGsoSize);
}
BENCHMARK(segmenting);

void coalescing(benchmark::State& state) {
  const TcpGso gso;
  std::vector<std::vector<uint8_t>> frames;
  for (size_t index = 0; index < gso.segments(); ++index) {
    const MutableBytes packet =
        MutableBytes(frames.emplace_back(EthernetHeader::kSize + kUsualDatagramMtu))
            .last(kUsualDatagramMtu);
    store_bytes(packet, gso.plan.header_size, build_segment(packet, gso.packet, gso.plan, index));
  }
  const auto headers = load_array<128>(frames.front(), 0);
  const auto ip = IpHeader::parse(Bytes(frames.front()).last(kUsualDatagramMtu), EtherType::kIpv4);
  Counters counters;
  GroTable gro(counters);
  for ([[maybe_unused]] auto _ : state) {
    // GRO rewrites the first segment's headers.
    store_bytes(frames.front(), 0, headers);
    for (auto& frame : frames) gro.add(frame, ip);
    if (gro.finish().size() != 1) state.SkipWithError("the segments were not merged");
  }
  report(state, gso.segments(), kGsoSize);
}
BENCHMARK(coalescing);

// The seconds that the links take over what their hosts have queued.
double time_links(benchmark::State& state, World& world, const std::vector<Node*>& nodes) {
  for (Node* node : nodes) node->host.refuses_frames = true;
  const auto start = std::chrono::steady_clock::now();
  for (bool worked = true; std::exchange(worked, false);) {
    for (Node* node : nodes) {
      worked |= node->queue().poll(world.now());
      // As in a daemon, control runs only when a queue has woken it.
      if (!node->control.is_woken) continue;
      node->control.is_woken = node->interface().prepare_to_sleep(world.now()) == kAtOnce;
      worked = true;
    }
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  if (nodes.front()->host.queued() != 0) state.SkipWithError("frames were left over");
  return elapsed.count();
}

// Two engines and the soft adapters between them, from the host's frame to the other host.
void two_engines(benchmark::State& state, Mode mode, bool is_tcp) {
  World world;
  Node& from = world.add({.link = {.mode = mode}});
  Node& to = world.add({.link = {.mode = mode}});
  world.run_for(1s);
  world.resolve(from, to.host.address());

  Message message{.to = to.host.address(), .size = 64};
  if (is_tcp) message = {to.host.address(), kGsoSize, IpProtocol::kTcp};
  const size_t count = is_tcp ? 4 : 256;
  const auto queue_frames = [&] {
    for (size_t sent = 0; sent < count; ++sent) from.host.send(message);
  };
  queue_frames();
  world.run_for(1s);
  const uint64_t before = to[Count::kRxPackets];
  for ([[maybe_unused]] auto _ : state) {
    queue_frames();
    state.SetIterationTime(time_links(state, world, {&from, &to}));
  }
  report(state, (to[Count::kRxPackets] - before) / state.iterations(), count * message.size);
}
BENCHMARK_CAPTURE(two_engines, datagram_64_bytes, Mode::kDatagram, false)->UseManualTime();
BENCHMARK_CAPTURE(two_engines, connected_64_bytes, Mode::kConnected, false)->UseManualTime();
BENCHMARK_CAPTURE(two_engines, datagram_tcp, Mode::kDatagram, true)->UseManualTime();
BENCHMARK_CAPTURE(two_engines, connected_tcp, Mode::kConnected, true)->UseManualTime();

// One engine that sends 64-byte datagrams to each of its peers in turn. They are gone by then, so
// that their work does not share its cache.
class Hub {
 public:
  static constexpr size_t kRounds = 20;
  static constexpr size_t kPacketsPerRound = 1000;

  explicit Hub(size_t peer_count) {
    while (peers_.size() < peer_count) {
      Node& peer = world_.add({});
      world_.settle();
      world_.resolve(peer, node_.host.address());
      peers_.push_back(peer.host.address());
      World::kill(peer);
    }
  }

  double time_rounds(benchmark::State& state) {
    double seconds = 0;
    for (size_t round = 0; round < kRounds; ++round) {
      for (size_t sent = 0; sent < kPacketsPerRound; ++sent)
        node_.host.send({.to = peers_[sent % peers_.size()], .size = 64});
      seconds += time_links(state, world_, {&node_});
    }
    if (node_[Drop::kTxNoPath] != 0) state.SkipWithError("a peer had no path");
    return seconds;
  }

 private:
  World world_;
  Node& node_ = world_.add({});
  std::vector<IpAddress> peers_;
};

// The two hubs take turns, so that a change in the machine's speed touches both alike.
void sending_to_1000_peers(benchmark::State& state) {
  Hub of_10(10);
  Hub of_1000(1000);
  double seconds_for_10 = 0;
  double seconds_for_1000 = 0;
  for ([[maybe_unused]] auto _ : state) {
    seconds_for_10 += of_10.time_rounds(state);
    const double seconds = of_1000.time_rounds(state);
    seconds_for_1000 += seconds;
    state.SetIterationTime(seconds);
  }
  constexpr size_t kPackets = Hub::kRounds * Hub::kPacketsPerRound;
  report(state, kPackets, kPackets * 64);
  state.counters["cost_against_10"] = seconds_for_1000 / seconds_for_10;
}
BENCHMARK(sending_to_1000_peers)->UseManualTime()->Iterations(100);

}  // namespace
}  // namespace ipoib::sim
