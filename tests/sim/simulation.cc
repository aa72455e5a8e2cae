#include "tests/sim/simulation.h"

#include <fmt/format.h>

#include "datapath/base/log.h"
#include "datapath/hca/soft/switch.h"
#include "tests/sim/contention.h"
#include "tests/sim/outage.h"

namespace ipoib::sim {
namespace {

using soft::Fault;
using soft::FaultUnit;

constexpr std::array<IpAddress, 2> kGroups = {
    IpAddress::v4({239, 1, 2, 3}),
    IpAddress::v6({0xff, 5, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 3})};
// Many hosts list it, and none answers for it.
constexpr IpAddress kHiddenAddress = IpAddress::v4({10, 0, 0, 0});
// These slow a link down, but give it no excuse to lose or reorder anything.
constexpr std::array<Fault, 4> kHarmlessFaults = {Fault::kLateCompletion, Fault::kSpuriousEvent,
                                                  Fault::kEagerArming, Fault::kMadDuplicate};
// With those alone, no host is sent more datagrams than it has buffers for.
constexpr uint32_t kAmpleReceives = 2048;
// A link that is kept full costs as much as several other runs.
constexpr uint64_t kContentionInterval = 32;
constexpr unsigned kMostQueues = 4;
constexpr size_t kSmallestPiece = 200;
// The longest backoff of a join or a path, the SA's timeouts, and the watchdog's.
constexpr Duration kHealingTime = 45s;
constexpr Duration kLongestConnectionBackoff = 64s;

class Simulation {
 public:
  explicit Simulation(const Run& run)
      : run_(run), random_(hash_combine(1, run.seed)), world_(run.seed), is_gentle_(one_in(4)) {}

  void play() {
    world_.shuffle_threads();
    populate();
    for (size_t steps = 10 + below(50); steps > 0; --steps) {
      if (!is_gentle_ && one_in(2)) disturb();
      if (one_in(3)) turn_a_knob();
      if (!one_in(4)) send_burst();
      let_time_pass();
      note_freezes();
    }
    heal();
    check_rest();
    if (is_gentle_) check_nothing_was_lost();
    check_traffic_flows();
    check_recovery();
    check_rest();
    stop_all();
  }

  Outcome outcome() {
    Outcome outcome{
        .failure = {},
        .digest = hash_combine(world_.ledger().digest(), world_.now().time_since_epoch().count()),
        .messages = world_.ledger().size(),
        .watchdog_timeouts = watchdog_timeouts_};
    for (const auto& info : soft::kFaults)
      outcome.strikes[raw(info.fault)] = world_.strikes(info.fault);
    return outcome;
  }

  template <typename... Arguments>
  void trace(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    if (!run_.is_traced) return;
    fmt::print("{:11.6f} {}\n", std::chrono::duration<double>(world_.now() - started_at_).count(),
               fmt::format(format, std::forward<Arguments>(arguments)...));
  }

  void trace_counters() {
    for (const Node& node : world_.nodes()) {
      if (!node.link || !run_.is_traced) continue;
      std::string counters;
      for (const auto& [name, value] : node.counters().list()) {
        if (value != 0) counters += fmt::format(" {}={}", name, value);
      }
      trace("host {}: backlog={}{} {}", node.id, node.backlog(), counters,
            node.interface().control().why_no_carrier());
    }
  }

 private:
  struct Sent {
    MessageId id;
    HostId from;
    HostId to;
  };

  size_t below(size_t limit) { return random_.next() % limit; }
  bool one_in(size_t odds) { return below(odds) == 0; }
  template <typename T>
  T any_of(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  Node& any_node() { return world_.nodes()[below(world_.nodes().size())]; }
  Node& any_node_but(const Node& other) {
    const size_t count = world_.nodes().size();
    return world_.nodes()[(other.id + 1 + below(count - 1)) % count];
  }

  Host& any_host_on(Node& node) {
    const size_t index = below(node.guests.size() + 1);
    return index < node.guests.size() ? node.guests[index] : node.host;
  }

  void populate() {
    const size_t drawn = one_in(200) ? 7 + below(30) : kFewestHosts + below(4);
    const size_t hosts = run_.hosts.value_or(drawn);
    // Their announcements alone would overrun any ring.
    if (hosts > 100) is_gentle_ = false;
    pkey_ = any_of({kDefaultPkey, Pkey{0x8001}});
    world_.fabric().set_lane_capacity(any_of<size_t>({4096, 100'000, soft::kLaneCapacity}));
    draw_traits(hosts);
    for (size_t index = 0; index < hosts; ++index) {
      Node& node = world_.add(draw_config(index));
      // With no SRQ a guest has a short ring of its own, which a burst may overrun.
      const bool may_have_guests = !is_gentle_ || node.hca.adapters[0]->limits().has_srq;
      for (size_t guests = any_of({0, 0, 0, 1, 3}); may_have_guests && guests > 0; --guests) {
        world_.add_guest(node);
      }
      for (const IpAddress& group : kGroups) {
        if (one_in(2)) any_host_on(node).join(group);
      }
      if (one_in(3)) {
        node.host.state.addresses.push_back(kHiddenAddress);
        node.host.hidden.insert(kHiddenAddress);
      }
    }
    world_.run_for(is_gentle_ ? 1s : any_of<Duration>({0s, 1s}));
  }

  // They have a generator of their own, so that a seed's hosts and steps do not depend on them.
  void draw_traits(size_t hosts) {
    Random random(hash_combine(3, run_.seed));
    const auto pick = [&](std::initializer_list<uint8_t> choices) {
      return choices.begin()[random.next() % choices.size()];
    };
    // A switch keeps datagrams past a full lane for only so many seats.
    const bool needs_congestion = is_gentle_ && hosts * kMostQueues > soft::Switch::kMaxOverflows;
    const soft::Traits traits{.hop_limit = pick({0, 0, 1, 2}),
                              .lmc = pick({0, 0, 1, soft::kLargestLmc}),
                              .path_mtu = pick({5, 5, 5, 5, 5, 5, 6, 7}),
                              .port_rate = pick({soft::kPortRate, 23}),
                              .path_rate = pick({0, 3}),
                              .is_congested = pick({0, 1}) != 0 || needs_congestion};
    soft::Subnet& subnet = world_.change_subnet();
    subnet.set_traits(traits);
    const bool requires_grh = random.next() % 8 == 0;
    if (requires_grh) subnet.exclude({.from = soft::Exclusion::From::kLocalHeaders});
    trace("hop limit {}, LMC {}, path MTU {}, rate {}{}{}", traits.hop_limit, traits.lmc,
          decode_mtu(traits.path_mtu), decode_rate(traits.slowest_rate()),
          traits.is_congested ? ", congested" : "", requires_grh ? ", GRH required" : "");
  }

  NodeConfig draw_config(size_t index) {
    NodeConfig config{.link = {.mode = any_of({Mode::kDatagram, Mode::kConnected}), .pkey = pkey_},
                      .profile = {.event_for_queued_entries = one_in(2)}};
    // A fabric has a limited number of seats.
    config.queues = run_.hosts > 100 ? 1 : any_of({1U, 1U, 2U, 3U, kMostQueues});
    config.kernel = {.rings = any_of<size_t>({1, 2, 8}), .pushes_back = one_in(2)};
    if (index % 2 == 1) config.profile.shared_receives = soft::ReceiveOrder::kOldestFirst;
    DatapathConfig& queues = config.link.datapath;
    queues.send_depth = any_of({2U, 3U, 4U, 16U, 64U});
    queues.datagram_receive_depth = is_gentle_ ? kAmpleReceives : any_of({2U, 8U, 64U});
    queues.connected_receive_depth = is_gentle_ ? 256 : any_of({2U, 16U});
    if (config.link.mode == Mode::kDatagram && one_in(3)) queues.connected_receive_depth = 0;
    // Only one interface of a port hears QP1, so this also brings in the other CM transport.
    if (index > 0 && one_in(6)) config.guid = world_.nodes()[0].interface().address().id.gid.guid();
    if (one_in(3)) {
      config.quirks = {any_of<Duration>({20us, 2ms}), one_in(2), one_in(2)};
      trace("host {}: jobs of {} us, SRQ {}, checksum offload {}", index,
            *config.quirks->job_time / 1us, config.quirks->has_srq,
            config.quirks->checksums_datagrams);
    }
    trace("host {}: {} queues of {} host rings, {}, rings {} {} {}{}", index, *config.queues,
          config.kernel.rings, config.link.mode == Mode::kConnected ? "connected" : "datagram",
          queues.send_depth, queues.datagram_receive_depth, queues.connected_receive_depth,
          config.guid ? ", on the port of host 0" : "");
    return config;
  }

  void turn_a_knob() {
    if (one_in(6)) {
      const uint32_t rate = any_of({0U, 1'000'000U, 10'000'000U});
      trace("rate {} kbit/s", rate);
      return world_.change_subnet().set_rate(rate);
    }
    const soft::FaultInfo& info =
        soft::kFaults[is_gentle_ ? raw(kHarmlessFaults[below(kHarmlessFaults.size())])
                                 : below(soft::kFaultCount)];
    uint32_t level = 1;
    if (info.unit == FaultUnit::kChance) level = any_of({10'000U, 100'000U, 500'000U});
    if (info.unit == FaultUnit::kTime) level = is_gentle_ ? 500 : any_of({50U, 5'000U, 300'000U});
    if (one_in(4)) level = 0;
    trace("{} {}", info.name, level);
    world_.set_fault(info.fault, level);
  }

  void disturb() {
    Node& node = any_node();
    if (!node.link) {
      trace("host {} starts", node.id);
      return world_.start(node);
    }
    one_in(3) ? disturb_subnet(node) : disturb_host(node);
  }

  void disturb_subnet(const Node& node) {
    soft::Subnet& subnet = world_.change_subnet();
    const soft::Exclusion exclusion{pkey_,
                                    one_in(3) ? std::nullopt : std::optional(world_.port_of(node))};
    switch (below(7)) {
      case 0: trace("the SM stops"), subnet.sm_off = 1; break;
      case 1: trace("the SM starts"), subnet.restart_sm(); break;
      case 2: trace("the SM gives new LIDs"), subnet.renumber(); break;
      case 3:
        subnet.group_mtu = any_of({3U, 4U, 5U});
        trace("the groups' MTU becomes {}", decode_mtu(subnet.group_mtu));
        subnet.restart_sm();
        break;
      case 4:
        trace("{} loses the P_Key",
              exclusion.port ? fmt::format("host {}", node.id) : "every host");
        subnet.exclude(exclusion);
        break;
      case 5: trace("the P_Key returns"), subnet.readmit({pkey_}); break;
      default:
        const bool plugs = subnet[world_.port_of(node)].cable_pulled != 0;
        trace("the cable of host {} is {}", node.id, plugs ? "plugged in" : "pulled");
        world_.set_cable(node, plugs);
    }
  }

  void disturb_host(Node& node) {
    HostState state = node.host.state;
    const IpAddress& group = kGroups[below(kGroups.size())];
    Host& member = any_host_on(node);
    switch (below(9)) {
      case 8:
        node.control.is_frozen = !node.control.is_frozen;
        trace("the control thread of host {} {}", node.id,
              node.control.is_frozen ? "freezes" : "thaws");
        break;
      case 0: trace("host {} is killed", node.id), retire(node), World::kill(node); break;
      case 1: trace("host {} stops", node.id), retire(node), world_.stop(node); break;
      case 2:
        node.is_frozen = !node.is_frozen;
        frozen_at_[node.id] = world_.now();
        trace("host {} {}", node.id, node.is_frozen ? "freezes" : "thaws");
        break;
      case 3:
        if (node.config.link.datapath.connected_receive_depth == 0) break;
        trace("host {} changes its mode", node.id);
        node.interface().set_mode(node.interface().mode() == Mode::kConnected ? Mode::kDatagram
                                                                              : Mode::kConnected);
        node.wake();
        break;
      case 4:
        node.host.set_mtu(any_of<size_t>({1280, 2044, 9000, kConnectedMtu}));
        trace("host {} sets its MTU to {}", node.id, node.host.state.mtu);
        break;
      case 5:
        state.is_up = !state.is_up;
        trace("host {} goes {}", node.id, state.is_up ? "up" : "down");
        node.host.set_state(state);
        break;
      case 6: trace("host {} joins {}", member.id(), to_string(group)), member.join(group); break;
      default:
        if (&member != &node.host && one_in(2)) return recreate_guest(node, member);
        trace("host {} leaves {}", member.id(), to_string(group)), member.leave(group);
    }
  }

  // As a container that starts again with the same addresses. It may get its own old place.
  void recreate_guest(Node& node, Host& guest) {
    trace("host {} is made anew", guest.id());
    node.host.remove(guest);
    world_.run_for(any_of<Duration>({0s, 1ms, Endpoints::kGracePeriod}));
    ++guest.state.mac.bytes[1];
    node.host.take_in(guest);
    guest.ask_for(guest.address());
    for (const IpAddress& group : guest.groups()) guest.join(group);
  }

  void note_freezes() {
    for (const Node& node : world_.nodes()) {
      if (!node.is_frozen) continue;
      longest_freeze_ = std::max(longest_freeze_, world_.now() - frozen_at_.at(node.id));
    }
  }

  // Its counters are about to go.
  void retire(const Node& node) {
    note_freezes();
    check_books(node);
    watchdog_timeouts_ += node[Count::kTxWatchdogTimeouts];
    // Each of a stopped peer's connections fails, after this fabric's ACK timeouts too.
    const uint64_t excused =
        longest_freeze_ >= 4 * kWatchdogLimit ? node[Count::kConnectionsFailed] : 0;
    require(
        node[Count::kTxWatchdogTimeouts] <= excused || world_.strikes(Fault::kLostCompletion) > 0,
        "the watchdog fires only for completions that were withheld, or for a stopped peer");
    require(node[Drop::kRxBadChecksum] + node[Drop::kRxMalformed] + node[Drop::kTxMalformed] +
                    node[Drop::kMadMalformed] ==
                0,
            "no packet is malformed");
  }

  Message draw_message(const Node& from, const IpAddress& to) {
    Message message{.to = to, .port = static_cast<uint16_t>(below(4)), .is_ecn_capable = one_in(2)};
    const bool is_unicast = !to.is_multicast() && to != kIpv4Broadcast;
    if (is_unicast && one_in(3)) message.protocol = IpProtocol::kTcp;
    const size_t mtu = from.host.state.mtu;
    message.size =
        std::min(mtu, any_of<size_t>({64, 100, 1500, 2044, 2045, 4093, mtu, 64 + below(mtu)}));
    if (message.protocol == IpProtocol::kTcp && one_in(2)) {
      message.size = 64 + below(0xffff - 64);
      message.segment_size =
          static_cast<uint16_t>(any_of<size_t>({kSmallestPiece, 1460, mtu - 60}));
    }
    // A run of datagrams, as UDP_SEGMENT hands it over. Each has room for its label.
    if (message.protocol == IpProtocol::kUdp && one_in(6)) {
      message.segment_size = static_cast<uint16_t>(any_of<size_t>({kSmallestPiece, 900}));
      message.size =
          message.header_size() + (1 + below(50)) * message.segment_size + 2 * kLabelSize;
    }
    message.dont_fragment = !is_unicast || one_in(2);
    return message;
  }

  void send_burst() {
    Node& from = any_node();
    Host& sender = any_host_on(from);
    const Host& to = any_host_on(any_node_but(from));
    if (!from.link || !from.host.has_carrier) return;
    IpAddress address = to.address(one_in(2));
    if (one_in(5)) {
      address = one_in(3) ? kIpv4Broadcast : kGroups[below(kGroups.size())];
    } else if (!sender.neighbours.contains(address)) {
      trace("host {} asks for {}", sender.id(), to_string(address));
      if (!is_gentle_) return sender.ask_for(address);
      require(world_.resolve(sender, address), "a neighbour answers");
    }

    Message message = draw_message(from, address);
    const size_t count = message.size > 4096 ? any_of({1, 3, one_in(8) ? 40 : 6})
                                             : any_of({1, 9, one_in(8) ? 600 : 30});
    trace("host {} sends {} of {} bytes to {}", sender.id(), count, message.size,
          to_string(address));
    const bool is_listening =
        !address.is_multicast() || std::ranges::count(to.groups(), address) != 0;
    for (size_t index = 0; index < count; ++index) {
      datagrams_ += 1 + message.size /
                            std::clamp<size_t>(message.segment_size - 1U, kSmallestPiece / 2, 1900);
      if (is_gentle_ && datagrams_ > kAmpleReceives * 3 / 4) return;
      const MessageId id = sender.send(message);
      if (is_listening) sent_.push_back({id, from.id, to.id()});
      // Small ones between large ones show whether a flow keeps its order.
      if (one_in(8)) message = draw_message(from, address);
    }
  }

  void let_time_pass() {
    // A few turns leave work half done for the next step to disturb.
    if (one_in(2)) {
      for (size_t turns = below(8); turns > 0; --turns) world_.turn();
    } else {
      world_.run_for(any_of<Duration>({100us, 2ms, 50ms, 400ms, 2s, one_in(8) ? 25s : 5ms}));
    }
  }

  void heal() {
    trace("healing");
    soft::Subnet& subnet = world_.change_subnet();
    subnet.faults.clear();
    subnet.set_rate(0);
    // A subnet manager that was only out of reach comes back with no event.
    if (subnet.sm_off != 0 && one_in(2)) subnet.restart_sm();
    subnet.sm_off = 0;
    const auto exclusions = subnet.list_exclusions();
    if (std::ranges::count(exclusions, pkey_, &soft::Exclusion::pkey) != 0) subnet.readmit({pkey_});
    for (Node& node : world_.nodes()) {
      subnet[world_.port_of(node)].cable_pulled = 0;
      node.is_frozen = node.control.is_frozen = false;
      HostState state = node.host.state;
      if (!std::exchange(state.is_up, true)) node.host.set_state(state);
      if (!node.link) world_.start(node);
    }
    world_.run_for(kHealingTime);
  }

  void check_rest() {
    for (const Node& node : world_.nodes()) {
      require(node.host.has_carrier, "carrier returns");
      require(node.interface().neighbours().find(kHiddenAddress) == nullptr,
              "no link claims an address that its host does not answer for");
      check_at_rest(node);
    }
  }

  void check_nothing_was_lost() {
    const Ledger& ledger = world_.ledger();
    std::vector<uint64_t> missing(world_.nodes().size());
    for (const auto [id, from, to] : sent_) {
      if (!ledger.has_arrived(id, to) && ledger.refused_at(id) == 0) ++missing[from];
    }
    // A slow peer's excess is shed for the sake of the others.
    for (const Node& node : world_.nodes()) {
      require(missing[node.id] <= node[Drop::kTxPeerStalled] + node[Drop::kTxNeighbourQueueFull] +
                                      node[Drop::kTxStandingQueue],
              "with no harmful fault, a packet arrives, draws an error, or is counted as shed");
    }
    require(ledger.overtaken() == 0, "with no harmful fault, each flow keeps its order");
  }

  // A connection whose far end has gone shows it only when it is used, at the cost of what is on
  // it. So the first round may lose packets, and the second none.
  void check_traffic_flows() {
    std::vector<std::pair<Place, Place>> pairs;
    const size_t count = std::min<size_t>(2 * world_.nodes().size(), 16);
    pairs.reserve(count);
    while (pairs.size() < count) {
      Node& from = any_node();
      Node& to = any_node_but(from);
      const Place source{from, any_host_on(from)};
      pairs.emplace_back(source, Place{to, any_host_on(to)});
    }
    for (const auto& [from, to] : pairs) exchange(from, to);
    world_.run_for(kLongestConnectionBackoff + 10s);
    for (const auto& [from, to] : pairs) require(exchange(from, to), "traffic flows after healing");
    world_.run_for(5s);
  }

  bool exchange(const Place& from, const Place& to) {
    trace("host {} tries host {}", from.host.id(), to.host.id());
    if (!world_.resolve(from.host, to.host.address()) ||
        !world_.resolve(from.host, to.host.address(true))) {
      return false;
    }
    // Segments come at once, and an adapter loses those that its ring does not hold. A small MTU of
    // the groups cuts each in two.
    const size_t segments = std::min(8U, to.node.config.link.datapath.datagram_receive_depth / 2);
    std::vector<Message> messages = {{.to = to.host.address()},
                                     {.to = to.host.address(true),
                                      .size = segments * 1125,
                                      .protocol = IpProtocol::kTcp,
                                      .segment_size = 1200},
                                     {.to = kIpv4Broadcast}};
    for (const IpAddress& group : kGroups) {
      if (std::ranges::count(to.host.groups(), group) != 0) messages.push_back({.to = group});
    }
    const auto all_arrive = [&] {
      return std::ranges::all_of(messages, [&](const Message& message) {
        const MessageId id = from.host.send(message);
        return world_.run_until([&] { return world_.ledger().has_arrived(id, to.host.id()); }, 1s);
      });
    };
    if (!all_arrive()) return false;
    if (from.node.interface().mode() == Mode::kDatagram ||
        to.node.config.link.datapath.connected_receive_depth == 0) {
      return true;
    }
    // This can only go by RC.
    messages = {{.to = to.host.address(), .size = 5000}};
    return all_arrive();
  }

  void check_recovery() {
    Node& from = any_node();
    Node& to = any_node_but(from);
    const Place sender{from, any_host_on(from)};
    const Place receiver{to, any_host_on(to)};
    exchange(sender, receiver);
    world_.run_for(kLongestConnectionBackoff + 10s);

    using Kind = Outage::Kind;
    Outage outage{
        .kind = any_of({Kind::kCable, Kind::kCable, Kind::kDown, Kind::kKill, Kind::kStop}),
        .strikes_sender = one_in(4),
        // From 1 ms to over 2 minutes.
        .length = Duration(1ms) * (1024 + below(1024)) * (1U << below(17)) / 1024,
        .proxied_addresses = any_of<size_t>({0, 3, 40}),
        .has_traffic = !one_in(3),
        .loses_dreqs = one_in(3),
        .hides_a_restart = one_in(4)};
    // Once both daemons have restarted, nobody knows whom a guest's MAC stood for.
    outage.hides_a_restart &=
        &sender.host == &from.host || outage.kind == Kind::kCable || outage.kind == Kind::kDown;
    trace("host {} sends to host {} across {}", sender.host.id(), receiver.host.id(),
          to_string(outage));
    sim::check_recovery(world_, sender, receiver, outage);
    world_.run_for(kHealingTime);
  }

  void stop_all() {
    trace("stopping");
    for (Node& node : world_.nodes()) retire(node);
    for (Node& node : world_.nodes()) node.interface().shut_down(world_.now());
    for (Node& node : world_.nodes()) world_.stop(node);
    if (!is_gentle_) return;
    for (const IpAddress& group : {kIpv4Broadcast, kAllNodes, kGroups[0], kGroups[1]}) {
      require(!world_.fabric().subnet().find_group(mgid_for(group, pkey_)),
              "no membership outlasts a clean exit");
    }
  }

  const Run& run_;
  Random random_;
  World world_;
  TimePoint started_at_ = world_.now();
  // Only harmless faults.
  bool is_gentle_;
  Pkey pkey_{};
  std::vector<Sent> sent_;
  size_t datagrams_ = 0;
  uint64_t watchdog_timeouts_ = 0;
  std::map<HostId, TimePoint> frozen_at_;
  Duration longest_freeze_{};
};

}  // namespace

Outcome simulate(const Run& run) {
  Simulation simulation(run);
  if (run.is_traced) {
    log::set_sink([&](log::Level, std::string_view line) { simulation.trace("    {}", line); },
                  log::Level::kDebug);
  }
  std::string failure;
  try {
    simulation.play();
    if (run.seed % kContentionInterval == 0) check_contention(run.seed, run.is_traced);
  } catch (const std::exception& error) {
    simulation.trace_counters();
    failure = fmt::format("{}; replay it with: simulate --trace --seed {}{}", error.what(),
                          run.seed, run.hosts ? fmt::format(" --hosts {}", *run.hosts) : "");
  }
  log::set_sink({}, log::Level::kWarning);
  Outcome outcome = simulation.outcome();
  outcome.failure = failure;
  return outcome;
}

}  // namespace ipoib::sim
