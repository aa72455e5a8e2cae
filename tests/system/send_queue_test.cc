// The send queue on a real TAP: the kernel's rings and qdiscs, with and without back-pressure.
#include <fcntl.h>

#include <cstdlib>

#include "tests/system/fixture.h"

namespace ipoib::lab {
namespace {

constexpr size_t kMebibyte = size_t{1024} * 1024;

class SendQueue : public SystemTest {
 protected:
  Interface& start_sender(bool pushes_back, const std::string& options = "") {
    if (!pushes_back) ::setenv("LD_PRELOAD", NO_BACK_PRESSURE, 1);
    Interface& at_a = lab.spawn(a, options);
    ::unsetenv("LD_PRELOAD");
    at_a.wait_until_ready();
    EXPECT_EQ(at_a.show()["back_pressure"], pushes_back);
    return at_a;
  }

  static Json qdiscs_of(const Host& host) {
    return Json::parse(host.run("tc -j qdisc show dev ib0").out);
  }
  static bool has_our_qdiscs(const Host& host) {
    return std::ranges::count_if(qdiscs_of(host), [](const Json& qdisc) {
             return qdisc["kind"] == "bfifo" && qdisc["options"]["limit"] == 32 * kMebibyte;
           }) == 32;
  }
};

class PushingBack : public SendQueue {
 protected:
  void SetUp() override {
    if (!kernel_is_at_least("7.3")) GTEST_SKIP() << "IFF_BACKPRESSURE came with Linux 7.3";
  }
};

class OnEitherKernel : public SendQueue, public testing::WithParamInterface<bool> {
 protected:
  void SetUp() override {
    if (GetParam() && !kernel_is_at_least("7.3"))
      GTEST_SKIP() << "IFF_BACKPRESSURE came with Linux 7.3";
  }
};
INSTANTIATE_TEST_SUITE_P(, OnEitherKernel, testing::Bool(), [](const auto& kernel) {
  return kernel.param ? "PushingBack" : "Dropping";
});

TEST_F(PushingBack, Q3_TheSendingSocketWaitsAndNothingIsLost) {
  Interface& at_a = start_sender(true);
  lab.start(b);
  ASSERT_TRUE(a.pings(b.v4()));
  const UdpSocket sender(a.name(), b.v4());
  const UdpSocket receiver(b.name(), b.v4());
  ASSERT_EQ(::fcntl(sender.descriptor(), F_SETFL, O_NONBLOCK), 0);
  sender.set_option(SOL_SOCKET, SO_SNDBUFFORCE, kMebibyte);

  at_a.daemon.pause();
  int sent = 0;
  while (sent < 10'000 && sender.send_to(b.v4(), pattern(1400, sent)) == 0) ++sent;
  EXPECT_EQ(sender.send_to(b.v4(), "more"), EAGAIN);
  at_a.daemon.resume();
  for (int count = 0; count < sent; ++count) ASSERT_EQ(receiver.receive(), pattern(1400, count));
  EXPECT_EQ(at_a.drops(), Counts{});
}

TEST_F(PushingBack, TheAdministratorsQdiscStaysAndShapes) {
  const Interface& at_a = start_sender(true);
  lab.start(b);
  ASSERT_EQ(
      a.run("tc qdisc replace dev ib0 root handle 1: tbf rate 1gbit burst 128k limit 4m").status,
      0);
  a.ip("link set ib0 down");
  a.ip("link set ib0 up");
  ASSERT_TRUE(eventually([&] { return at_a.show()["carrier"] == true; }));
  EXPECT_TRUE(carries_tcp(a, b, b.v4()));
  const Json qdiscs = Json::parse(a.run("tc -s -j qdisc show dev ib0").out);
  ASSERT_EQ(qdiscs.size(), 1U);
  EXPECT_EQ(qdiscs[0]["kind"], "tbf");
  EXPECT_GT(qdiscs[0]["bytes"], kMebibyte);
}

TEST_F(PushingBack, ADefaultQdiscThatIsTooShortIsReplacedWheneverItReturns) {
  // Only the first namespace shows net.core.default_qdisc.
  a.ip("tuntap add probe mode tap");
  a.ip("link set probe up");
  if (!contains(a.ip("link show probe"), "pfifo_fast"))
    GTEST_SKIP() << "this host has chosen another default";
  Interface& at_a = start_sender(true);
  EXPECT_TRUE(has_our_qdiscs(a)) << qdiscs_of(a);

  ASSERT_EQ(a.run("tc qdisc delete dev ib0 root").status, 0);
  EXPECT_TRUE(eventually([&] { return has_our_qdiscs(a); })) << qdiscs_of(a);

  ASSERT_EQ(a.run("tc qdisc replace dev ib0 root handle 1: mq").status, 0);
  EXPECT_TRUE(eventually([&] { return has_our_qdiscs(a); })) << qdiscs_of(a);

  a.ip("link set ib0 netns " + b.name());
  at_a.host = &b;
  b.ip("link set ib0 up");
  EXPECT_TRUE(eventually([&] { return has_our_qdiscs(b); })) << qdiscs_of(b);
}

TEST_F(PushingBack, OurQdiscCountsWhatAShortFrameCostsTheKernel) {
  constexpr size_t kRoom = 32 * kMebibyte / (1024 + 43);
  Interface& at_a = start_sender(true);
  if (!has_our_qdiscs(a)) GTEST_SKIP() << "this host has chosen another default";
  const UdpSocket sender(a.name(), a.v4());
  sender.set_option(SOL_SOCKET, SO_SNDBUFFORCE, 256 * kMebibyte);
  at_a.daemon.pause();
  size_t kept = 0;
  while (kept < 2 * kRoom && sender.send_to("192.0.2.255", "x") == 0) ++kept;
  EXPECT_EQ(sender.send_to("192.0.2.255", "x"), ENOBUFS);
  at_a.daemon.resume();
  EXPECT_GE(kept, kRoom - 100);
  EXPECT_LE(kept, kRoom + 100);
  EXPECT_GE(at_a.count("tx_drop_host_queue"), 2U);
}

TEST_F(SendQueue, WithoutBackPressureTheHostsQdiscIsLeftAlone) {
  start_sender(false);
  for (const Json& qdisc : qdiscs_of(a)) EXPECT_EQ(qdisc["handle"], "0:");
  EXPECT_EQ(Json::parse(a.ip("-j link show ib0"))[0]["txqlen"], 4096);
}

TEST_F(SendQueue, WithoutBackPressureARingHoldsNoMoreThanItsLimitInBytes) {
  constexpr size_t kSize = 60'000;
  constexpr size_t kCount = 1000;
  Interface& at_a = start_sender(false, "--mode connected");
  lab.start(b, "--mode connected");
  ASSERT_TRUE(a.pings("-s 60000 " + b.v4()));
  const UdpSocket sender(a.name(), b.v4());
  const UdpSocket receiver(b.name(), b.v4());

  at_a.daemon.pause();
  for (size_t count = 0; count < kCount; ++count) sender.send_to(b.v4(), std::string(kSize, 'x'));
  at_a.daemon.resume();
  const size_t kept = kCount - at_a.count("tx_drop_host_queue");
  EXPECT_LE(kept * kSize, 32 * kMebibyte);
  EXPECT_GE(kept * kSize, 31 * kMebibyte);
  // Its room comes back.
  ASSERT_TRUE(eventually([&] { return at_a.count("tx_host_frames") > kept; }));
  EXPECT_TRUE(carries_tcp(a, b, b.v4(), 40 * kMebibyte));
}

TEST_P(OnEitherKernel, Q2_APingPassesTheBacklogOfItsOwnPeer) {
  constexpr uint64_t kCount = 3000;
  const Interface& at_a = start_sender(GetParam());
  // Its ring takes the whole backlog once the rate ends.
  const Interface& at_b = lab.start(b, "--recv-queue 4096");
  ASSERT_TRUE(a.pings(b.v4()));
  const UdpSocket sender(a.name(), b.v4());
  const UdpSocket receiver(b.name(), b.v4());
  // At this rate the backlog lasts longer than any ping waits.
  lab.set_fabric("rate 1mbit");
  for (uint64_t count = 0; count < kCount; ++count) {
    ASSERT_EQ(sender.send_to(b.v4(), pattern(1400, count)), 0);
    if (count == 400) {
      ASSERT_TRUE(eventually([&] { return at_a.count("tx_queue_steered_flows") == 1; }));
    }
  }
  EXPECT_TRUE(a.pings(b.v4()));
  EXPECT_LT(at_b.count("rx_packets"), kCount / 2);
  EXPECT_GT(at_a.find("peers", "address", b.v4())["backlog"], 0);

  lab.set_fabric("rate off");
  // CoDel may have dropped a few, and nothing else may have.
  ASSERT_TRUE(eventually([&] { return at_b.count("rx_packets") > kCount * 99 / 100; }));
  Counts drops = at_a.drops();
  if (!GetParam()) drops.erase("tx_drop_standing_queue");
  EXPECT_EQ(drops, Counts{});
}

TEST_P(OnEitherKernel, S1_TheReportsNameThePeerThatHasStalled) {
  const Host& c = lab.add_host();
  const Interface& at_a = start_sender(GetParam(), "--mode connected");
  lab.start(b, "--mode connected");
  Interface& at_c = lab.start(c, "--mode connected");
  for (const Host* peer : {&std::as_const(b), &c}) ASSERT_TRUE(a.pings("-s 9000 " + peer->v4()));

  at_c.daemon.pause();
  const Process flood(split("ping -n -q -i 0.002 -l 200 -s 9000 " + c.v4()), {a.name()});
  const Process healthy(split("ping -n -q -i 0.01 " + b.v4()), {a.name()});
  Json peers;
  ASSERT_TRUE(eventually([&] {
    peers = Json::parse(a.ctl("-j top -c 1 -i 0.2").out).at(0).at("peers");
    return peers.size() >= 2 && peers[0]["drops_per_second"] > 0;
  }));
  EXPECT_EQ(peers[0]["address"], c.v4());
  EXPECT_GT(at_a.find("peers", "address", c.v4())["drops"], 0);
  const Json other = at_a.find("peers", "address", b.v4());
  EXPECT_EQ(other["drops"], 0);
  EXPECT_GT(other["frames"], 1);
  at_c.daemon.resume();
}

}  // namespace
}  // namespace ipoib::lab
