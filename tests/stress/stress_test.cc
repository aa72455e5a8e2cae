// Real daemons that are killed, frozen, crowded and flooded. CTest runs these small, and
// tests/stress/run runs them at full size against a daemon built with sanitizers.
#include <netinet/in.h>

#include <atomic>
#include <filesystem>
#include <set>
#include <thread>

#include "datapath/base/error.h"
#include "tests/stress/streams.h"
#include "tests/system/fixture.h"
#include "tests/system/lab/stranger.h"

namespace ipoib::lab {
namespace {

constexpr size_t kMiB = size_t{1} << 20U;

struct Size {
  unsigned kills;
  // The small size holds the daemon to no speed, so that a busy machine passes.
  Duration recovery;
  Duration freeze;
  unsigned senders;
  unsigned streams;
  size_t stream_bytes;
  Duration soak;
  unsigned questions;
};

constexpr Size kSmall{3, kWaitLimit, 500ms, 4, 32, kMiB / 2, 10s, 10};
constexpr Size kFull{100, 2s, 15s, 12, 256, 2 * kMiB, 5min, 100};

const Size& size() { return std::getenv("IPOIB_STRESS_FULL") != nullptr ? kFull : kSmall; }

TimePoint now() { return std::chrono::steady_clock::now(); }

template <typename... Values>
void report(fmt::format_string<Values...> format, Values&&... values) {
  fmt::print("[ measured ] {}\n", fmt::format(format, std::forward<Values>(values)...));
}

// Repeats a step in a thread of its own, for as long as it exists.
class Repeater {
 public:
  explicit Repeater(std::function<void()> step)
      : thread_([step = std::move(step)](const std::stop_token& token) {
          try {
            while (!token.stop_requested()) step();
          } catch (const Error& error) {
            ADD_FAILURE() << error.what();
          }
        }) {}

 private:
  std::jthread thread_;
};

// With traffic over, nothing is left waiting, and the watchdog had no part in that.
void expect_at_rest(const Interface& interface) {
  Json stats;
  EXPECT_TRUE(eventually([&] {
    stats = interface.ask("stats");
    return stats["tx_posted"] == stats["tx_completed"] && stats["tx_backlog"] == 0 &&
           stats["tx_buffers_in_use"] == 0;
  })) << stats.dump();
  EXPECT_EQ(stats["tx_watchdog_timeouts"].get<int>(), 0);
}

// It goes on whatever ICMP errors come back, and outlives the host's interface.
UdpSocket heedless_socket(const Host& host, const std::string& address) {
  UdpSocket socket(host.name(), address);
  socket.set_option(SOL_SOCKET, SO_BINDTOIFINDEX, 0);
  socket.set_option(SOL_IP, IP_RECVERR, 0);
  if (address == host.v6()) socket.set_option(SOL_IPV6, IPV6_RECVERR, 0);
  return socket;
}

// Sends `message` again and again, until it arrives.
bool gets_through(const UdpSocket& from, const UdpSocket& to, const std::string& address,
                  const std::string& message) {
  return eventually([&] {
    from.send_to(address, message);
    while (const auto arrived = to.receive(10ms)) {
      if (arrived == message) return true;
    }
    return false;
  });
}

// How long it has been ready to run, with no core to run on. Zero if the kernel keeps no count.
Duration time_without_a_core(const Process& process) {
  const Words times = split(read_file(fmt::format("/proc/{}/schedstat", process.id())));
  return Duration(times.size() > 1 ? std::stoll(times[1]) : 0);
}

ptrdiff_t open_files(const Interface& interface) {
  const auto path = fmt::format("/proc/{}/fd", interface.daemon.id());
  return std::distance(std::filesystem::directory_iterator(path), {});
}

class Stress : public ModeTest {
 protected:
  Interface& spawn(const Host& host, const std::string& options = "") {
    return lab.spawn(host, options + mode_option());
  }
};

TEST_P(Stress, TrafficReturnsAfterEachSigkill) {
  Interface& survivor = spawn(a);
  Interface* victim = &start(b);
  survivor.wait_until_ready();
  ASSERT_TRUE(a.pings(b.v4()));
  const ptrdiff_t files = open_files(survivor);
  const UdpSocket at_a = heedless_socket(a, a.v4());
  const UdpSocket at_b = heedless_socket(b, b.v4());

  Duration slowest{};
  Duration slowest_given_a_core{};
  Duration total{};
  {
    // Unlike TCP, this goes on sending to the dead daemon. It is light, since a standing queue
    // would pass for a slow recovery.
    const UdpSocket socket = heedless_socket(a, a.v6());
    const std::string datagram = pattern(1900);
    const Repeater drizzle([&] {
      socket.send_to(b.v6(), datagram);
      std::this_thread::sleep_for(5ms);
    });
    for (unsigned kill = 0; kill < size().kills; ++kill) {
      Streams load;
      load.add(a, b, b.v4(), Streams::kEndless);
      load.add(b, a, a.v4(), Streams::kEndless);
      load.carry(kMiB / 4 + kill * 104'729 % kMiB);
      victim->may_fail = true;
      ASSERT_EQ(victim->daemon.stop(SIGKILL).status, 128 + SIGKILL);

      const TimePoint restarted_at = now();
      victim = &spawn(b);
      ASSERT_TRUE(gets_through(at_a, at_b, b.v4(), pattern(64, kill)));
      ASSERT_TRUE(gets_through(at_b, at_a, a.v4(), pattern(64, kill)));
      const Duration starved = time_without_a_core(victim->daemon);
      const Duration recovery = now() - restarted_at;
      EXPECT_LE(recovery / 1ms, size().recovery / 1ms)
          << "the new daemon waited " << starved / 1ms << " ms for a core";
      slowest = std::max(slowest, recovery);
      slowest_given_a_core = std::max(slowest_given_a_core, recovery - starved);
      total += recovery;
      ASSERT_FALSE(survivor.daemon.has_ended());
    }
  }
  report("{} kills: traffic back in {} ms on average, {} ms at worst", size().kills,
         total / size().kills / 1ms, slowest / 1ms);
  report("less the new daemon's wait for a core, {} ms at worst", slowest_given_a_core / 1ms);
  EXPECT_TRUE(carries_tcp(a, b, b.v6()));
  expect_at_rest(survivor);
  EXPECT_TRUE(eventually([&] { return open_files(survivor) <= files; }));
}

// Sends a few datagrams and a broadcast, and is true if exactly those arrive.
bool exchange(const UdpSocket& from, const UdpSocket& to, const std::string& address, size_t bytes,
              uint64_t& number) {
  std::multiset<std::string> sent;
  for (int count = 0; count < 4; ++count) {
    EXPECT_EQ(from.send_to(address, *sent.insert(pattern(bytes, ++number))), 0);
  }
  EXPECT_EQ(from.send_to("192.0.2.255", *sent.insert(pattern(1000, ++number))), 0);
  std::multiset<std::string> arrived;
  while (arrived.size() < sent.size()) {
    const auto datagram = to.receive();
    if (!datagram) return false;
    arrived.insert(*datagram);
  }
  // The kernel gives a sender its own broadcast too.
  return arrived == sent && from.receive() == pattern(1000, number);
}

TEST_P(Stress, FrozenPeerCostsTheOthersNoPacket) {
  const Host& c = lab.add_host();
  const std::array interfaces = {&spawn(a), &spawn(b), &spawn(c)};
  for (Interface* interface : interfaces) interface->wait_until_ready();
  ASSERT_TRUE(carries_tcp(a, b, b.v6()));
  ASSERT_TRUE(carries_tcp(c, b, b.v6()));
  ASSERT_TRUE(carries_tcp(a, c, c.v4()));
  ASSERT_TRUE(carries_tcp(c, a, a.v4()));

  const UdpSocket at_a(a.name(), a.v4());
  const UdpSocket at_c(c.name(), c.v4());
  const std::array floods = {heedless_socket(a, a.v6()), heedless_socket(c, c.v6())};
  const std::string filler = pattern(mtu() - udp_overhead(b.v6()));
  const size_t bytes = mtu() - udp_overhead(a.v4());
  interfaces[1]->daemon.pause();

  // More than the lanes and queues on the way to the frozen peer can hold.
  constexpr size_t kEnough = 8 * kMiB;
  uint64_t number = 0;
  size_t offered = 0;
  for (const TimePoint end = now() + size().freeze; offered < kEnough || now() < end;) {
    for (const size_t goal = offered + kMiB / 4; offered < goal; offered += filler.size()) {
      for (const UdpSocket& flood : floods) flood.send_to(b.v6(), filler);
    }
    ASSERT_TRUE(exchange(at_a, at_c, c.v4(), bytes, number)) << "near datagram " << number;
    ASSERT_TRUE(exchange(at_c, at_a, a.v4(), bytes, number)) << "near datagram " << number;
  }
  report("all {} datagrams arrived, while each host offered the frozen one {} MiB", number,
         offered / kMiB);

  report("one sender's drops: {}", Json(interfaces[0]->drops()).dump());
  interfaces[1]->daemon.resume();
  ASSERT_TRUE(a.pings(b.v4()));
  EXPECT_TRUE(carries_tcp(a, b, b.v4()));
  for (const Interface* interface : interfaces) expect_at_rest(*interface);
}

TEST_P(Stress, ManyStreamsIntoOneHostOverASmallRingFinishIntact) {
  std::vector<Interface*> senders;
  Interface& server = spawn(a, "--send-queue 16");
  while (senders.size() < size().senders) {
    senders.push_back(&spawn(senders.empty() ? b : lab.add_host(), "--send-queue 16"));
  }
  server.wait_until_ready();
  for (Interface* sender : senders) sender->wait_until_ready();

  Streams streams;
  for (unsigned index = 0; index < size().streams; ++index) {
    const bool is_v6 = index / senders.size() % 2 == 1;
    streams.add(*senders[index % senders.size()]->host, a, is_v6 ? a.v6() : a.v4(),
                size().stream_bytes);
  }
  // A link that keeps up might never let a ring fill, and nor would packets so long that the byte
  // limit comes first.
  lab.set_fabric("rate 1mbit");
  const UdpSocket receiver(a.name(), a.v4());
  const UdpSocket short_packets(b.name(), a.v4());
  ASSERT_TRUE(eventually([&] {
    for (int count = 0; count < 64; ++count) short_packets.send_to(a.v4(), pattern(200));
    return senders[0]->count("tx_queue_stops") > 0;
  }));
  streams.offer();
  lab.set_fabric("rate off");
  const TimePoint started_at = now();
  streams.finish();
  const Duration taken = now() - started_at;

  uint64_t stops = 0;
  for (const Interface* sender : senders) {
    expect_at_rest(*sender);
    stops += sender->count("tx_queue_stops");
  }
  expect_at_rest(server);
  report("{} streams of {} KiB from {} hosts took {} ms, with {} queue stops", size().streams,
         size().stream_bytes / 1024, senders.size(), taken / 1ms, stops);
}

TEST_P(Stress, ReceiveFloodStarvesNeitherIpoibctlNorSends) {
  Interface& flooded = spawn(a);
  start(b);
  flooded.wait_until_ready();
  const Lid lid{flooded.show()["lid"].get<uint16_t>()};
  const Qpn qpn{flooded.show()["qpn"].get<uint32_t>()};
  ASSERT_TRUE(a.pings(b.v4()));

  // An empty IPv6 packet. A port with no driver sends it faster than a daemon can deliver it.
  const std::array<uint8_t, 44> packet = {0x86, 0xdd, 0, 0, 0x60, 0, 0, 0, 0, 0, 59, 64};
  Stranger stranger(lab.fabric());
  std::atomic<uint64_t> sent = 0;
  const Repeater flood([&] {
    stranger.send(lid, qpn, packet);
    ++sent;
  });

  const UdpSocket at_a(a.name(), a.v4());
  const UdpSocket at_b(b.name(), b.v4());
  Duration slowest{};
  uint64_t received = 0;
  for (unsigned question = 0; question < size().questions; ++question) {
    const uint64_t goal = sent + 10'000;
    ASSERT_TRUE(eventually([&] { return sent >= goal; }));
    const TimePoint asked_at = now();
    received = flooded.count("rx_packets");
    slowest = std::max(slowest, now() - asked_at);
    ASSERT_EQ(at_a.send_to(b.v4(), pattern(100, question)), 0);
    ASSERT_EQ(at_b.receive(), pattern(100, question));
  }
  EXPECT_GT(received, 1000U) << "the flood missed";
  report("{} answers amid {} packets received; the slowest took {} ms", size().questions, received,
         slowest / 1ms);
}

INSTANTIATE_TEST_SUITE_P(In, Stress, ModeTest::modes(), ModeTest::name);

class StressSoak : public SystemTest {
 protected:
  Interface& spawn_child(const Host& host, unsigned number, const std::string& mode) {
    return lab.spawn_bare(
        host, "ib0.8001",
        fmt::format("--pkey 0x8001 --mode {} --address 2001:db8:1::{}/64", mode, number));
  }

  void flap(unsigned times) const {
    for (; times > 0; --times) {
      c.ip("link set ib0 down");
      c.ip("link set ib0 up");
    }
  }

  // Odd rounds end the child early, with its joins perhaps still in flight.
  void run_round(unsigned round) {
    Interface& child =
        spawn_child(round % 4 < 2 ? b : c, 2, round % 3 == 0 ? "connected" : "datagram");
    flap(1 + round % 3);
    if (round % 2 == 0) {
      child.wait_until_ready();
      ASSERT_TRUE(child.host->pings("2001:db8:1::1")) << "in round " << round;
    } else {
      ASSERT_TRUE(eventually([&] { return child.host->ctl("show ib0.8001").status == 0; }));
    }
    ASSERT_EQ(child.daemon.stop().status, 0);
    ASSERT_TRUE(a.pings(c.v6())) << "in round " << round;
  }

  const Host& c = lab.add_host();
};

TEST_F(StressSoak, SmRestartsDuringPing6WhileLinksAndPartitionsComeAndGo) {
  const std::array interfaces = {&lab.spawn(a, "--mode connected"), &lab.spawn(b),
                                 &lab.spawn(c, "--mode connected"),
                                 &spawn_child(a, 1, "connected")};
  for (Interface* interface : interfaces) interface->wait_until_ready();
  Process steady(split("ping -n -q -i 0.1 " + b.v6()), {a.name()});
  Process flapping(split("ping -n -q -i 0.1 " + c.v6()), {b.name()});

  unsigned rounds = 0;
  unsigned restarts = 0;
  {
    const TimePoint started_at = now();
    // The SM is away for the last half second of every four.
    const Repeater sm([&, tick = 0]() mutable {
      std::this_thread::sleep_until(started_at + ++tick * 500ms);
      if (tick % 8 == 7) lab.set_fabric("sm off");
      if (tick % 8 != 0) return;
      lab.set_fabric("sm on");
      ++restarts;
    });
    for (; now() < started_at + size().soak; ++rounds) {
      ASSERT_NO_FATAL_FAILURE(run_round(rounds));
      std::this_thread::sleep_for(300ms);
    }
  }
  lab.set_fabric("sm on");
  for (Process* ping : {&steady, &flapping}) {
    const Result result = ping->stop(SIGINT);
    EXPECT_EQ(result.status, 0) << result.out;
    const size_t summary = result.out.find("---\n") + 4;
    report("ping6: {}", result.out.substr(summary, result.out.find('\n', summary) - summary));
  }
  report("{} SM restarts, {} rounds of down/up and a child", restarts, rounds);

  EXPECT_TRUE(carries_tcp(a, b, b.v6()));
  EXPECT_TRUE(carries_tcp(b, c, c.v6()));
  EXPECT_TRUE(carries_tcp(c, a, a.v4()));
  for (const Interface* interface : interfaces) expect_at_rest(*interface);
  EXPECT_EQ(lab.stop_daemons(), Words{});
  EXPECT_EQ(lab.leftovers(), Words{});
}

}  // namespace
}  // namespace ipoib::lab
