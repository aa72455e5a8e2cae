// --queues. These show that it is correct, and say nothing of how it scales.
#include "tests/stress/streams.h"
#include "tests/system/fixture.h"

namespace ipoib::lab {
namespace {

class Queues : public ModeTest {
 protected:
  // So many that each of four queues has one, but for once in 10^7 runs.
  static constexpr int kFlows = 64;

  static size_t busy_queues(const Interface& interface, const std::string& counter) {
    return static_cast<size_t>(std::ranges::count_if(
        interface.ask("queues"), [&](const Json& queue) { return queue[counter] > 50'000; }));
  }

  void add_streams(Streams& streams, size_t size) {
    for (int flow = 0; flow < kFlows; ++flow) {
      streams.add(a, b, flow % 2 == 0 ? b.v4() : b.v6(), size);
    }
  }

  void carry_streams() {
    Streams streams;
    add_streams(streams, 200'000);
    streams.finish();
  }
};
INSTANTIATE_TEST_SUITE_P(In, Queues, ModeTest::modes(), ModeTest::name);

TEST_P(Queues, FlowsSpreadOverAllOfThem) {
  const Interface& at_a = start(a, "--queues 4");
  const Interface& at_b = start(b, "--queues 4");
  carry_streams();
  carry_streams();
  EXPECT_EQ(busy_queues(at_a, "tx_bytes"), 4U);
  // A peer knows one QPN, so datagrams all come to the first.
  EXPECT_EQ(busy_queues(at_b, "rx_bytes"), is_connected() ? 4U : 1U);
  EXPECT_EQ(at_b.ask("neigh").size(), 1U);
  EXPECT_TRUE(eventually([&] {
    const Json stats = at_a.ask("stats");
    return stats["tx_posted"] == stats["tx_completed"] && stats["tx_buffers_in_use"] == 0;
  }));
  EXPECT_GT(at_a.count("tx_bytes"), 2U * kFlows * 200'000);
}

TEST_P(Queues, EachFlowKeepsItsOrder) {
  const Interface& at_a = start(a, "--queues 4");
  start(b, "--queues 3");
  Words addresses;
  for (int flow = 0; flow < 16; ++flow) {
    addresses.push_back(fmt::format("192.0.2.{}", 100 + flow));
    b.ip("address add dev ib0 " + addresses.back() + "/24");
    ASSERT_TRUE(a.pings(addresses.back()));
  }
  // Opens every queue's connection. A slow receiver may have some of that flood shed.
  carry_streams();
  ASSERT_TRUE(eventually([&] { return at_a.count("tx_buffers_in_use") == 0; }));
  const Counts dropped_before = at_a.drops();

  const UdpSocket sender(a.name(), b.v4());
  const UdpSocket receiver(b.name(), b.v4());
  std::vector<int> expected(addresses.size());
  for (int round = 0; round < 100; ++round) {
    for (int step = 0; step < 4; ++step) {
      for (size_t flow = 0; flow < addresses.size(); ++flow) {
        ASSERT_EQ(sender.send_to(addresses[flow], fmt::format("{} {}", flow, 4 * round + step)), 0);
      }
    }
    for (size_t count = 0; count < 4 * addresses.size(); ++count) {
      const Words words = split(receiver.receive().value());
      ASSERT_EQ(std::stoi(words[1]), expected.at(std::stoul(words[0]))++);
    }
  }
  EXPECT_EQ(at_a.drops(), dropped_before);
}

TEST_P(Queues, GroupsAndGuestsGoThroughTheFirst) {
  const Interface& at_a = start(a, "--queues 4");
  start(b, "--queues 2");
  const Host& guest = lab.add_host();
  a.ip("link add link ib0 name eth0 netns " + guest.name() + " type macvlan");
  guest.ip("link set eth0 up");
  guest.ip("address add dev eth0 " + guest.v4() + "/24");
  Streams streams;
  for (int flow = 0; flow < kFlows / 2; ++flow) {
    streams.add(guest, b, b.v4(), 200'000);
    streams.add(b, guest, guest.v4(), 200'000);
  }
  streams.finish();
  EXPECT_GT(at_a.count("queue_handovers"), 0U);
  EXPECT_EQ(at_a.ask("guests").size(), 1U);

  b.set("ipv4/icmp_echo_ignore_broadcasts", 0);
  for (const char* group : {"224.0.0.1", "ff02::1"}) {
    EXPECT_TRUE(a.pings(fmt::format("-L -I ib0 {}", group)));
  }
}

TEST_P(Queues, AllOfThemRecoverFromTheFabricsFaultsAndAPeersRestart) {
  const Interface& at_a = start(a, "--queues 3");
  Interface& at_b = start(b, "--queues 3");
  Streams streams;
  add_streams(streams, Streams::kEndless);
  streams.carry(100'000);
  const std::string port = "port " + at_a.show()["guid"].get<std::string>();
  lab.set_fabric(port + " down");
  ASSERT_TRUE(eventually([&] { return at_a.show()["carrier"] == false; }));
  lab.set_fabric(port + " up");
  streams.carry(1'000'000);

  EXPECT_EQ(at_b.daemon.stop().status, 0);
  start(b, "--queues 2");
  carry_streams();
}

TEST_P(Queues, AStopDrainsAndClosesEveryQueue) {
  Interface& at_a = start(a, "--queues 4 --send-queue 4");
  const Interface& at_b = start(b);
  Streams streams;
  add_streams(streams, Streams::kEndless);
  streams.carry(100'000);
  streams.offer();
  EXPECT_EQ(at_a.daemon.stop().status, 0);
  EXPECT_TRUE(eventually([&] { return at_b.find("conns", "direction", "in").is_null(); }));
}

using Pinning = SystemTest;

TEST_F(Pinning, EachThreadRunsWhereItWasTold) {
  const std::string here = std::to_string(::sched_getcpu());
  const Interface& at_a = lab.start(a, fmt::format("--queues 2 --cpus {0},{0}", here));
  const Json queues = at_a.ask("queues");
  ASSERT_EQ(queues.size(), 2U);
  for (const Json& queue : queues) {
    EXPECT_TRUE(contains(read_file("/proc/" + queue["thread"].dump() + "/status"),
                         "Cpus_allowed_list:\t" + here + "\n"));
  }
  EXPECT_NE(queues[0]["thread"], queues[1]["thread"]);
  EXPECT_TRUE(refused(run({ipoibd(), "ib1", "--hca", "soft:" + lab.fabric(), "--queues", "2",
                           "--cpus", here + ",1023"}),
                      2, "cannot run on CPU 1023"));
}

}  // namespace
}  // namespace ipoib::lab
