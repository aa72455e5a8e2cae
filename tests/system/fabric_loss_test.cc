// What a soft fabric loses is counted, and a shortage is reported, survived and recovered from.
#include <sys/mount.h>
#include <sys/resource.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "tests/system/fixture.h"

namespace ipoib::lab {
namespace {

constexpr const char* kWarning = "cannot carry all traffic";

size_t occurrences(const std::string& text, std::string_view part) {
  size_t count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

class FabricLoss : public SystemTest {
 protected:
  uint64_t discards(const std::string& cause) const {
    const Json fabric = lab.show_fabric();
    for (const Json& row : fabric.at("discard_causes")) {
      if (row.at("name") == cause) return row.at("discards");
    }
    throw std::out_of_range(cause);
  }

  // Returns once a's daemon has sent them all.
  void flood_b(const Interface& at_a, size_t count, size_t size) const {
    const uint64_t before = at_a.count("tx_packets");
    const UdpSocket socket(a.name(), a.v4());
    for (size_t sent = 0; sent < count; ++sent) socket.send_to(b.v4(), std::string(size, 'x'));
    ASSERT_TRUE(eventually([&] {
      return at_a.count("tx_packets") >= before + count && at_a.count("tx_buffers_in_use") == 0;
    }));
  }

  testing::AssertionResult doctor_says(const std::string& remedy) const {
    Result result;
    const bool does = eventually([&] {
      result = a.ctl("doctor ib0");
      return remedy.empty() ? result.status == 0
                            : result.status == 2 && contains(result.out, "To mend it: " + remedy);
    });
    return testing::AssertionResult(does) << result.out;
  }
};

TEST_F(FabricLoss, EachDatagramForAStoppedReceiverArrivesOrIsCounted) {
  const Interface& at_a = lab.start(a);
  const Interface& at_b = lab.start(b);
  ASSERT_TRUE(a.pings(b.v4()));
  const UdpSocket receiver(b.name(), b.v4());
  EXPECT_EQ(lab.show_fabric().at("discards"), 0);
  const auto lost_of_2000 = [&](const char* cause) {
    const uint64_t received = at_b.count("rx_packets");
    at_b.daemon.pause();
    flood_b(at_a, 2000, 1900);
    at_b.daemon.resume();
    // The hosts' own few packets may be among those that arrive or are lost.
    const auto total = [&] { return at_b.count("rx_packets") - received + discards(cause); };
    EXPECT_TRUE(eventually([&] { return total() >= 2000; }));
    EXPECT_LT(total(), 2050U);
    return discards(cause);
  };

  const uint64_t past_ring = lost_of_2000("no_buffer");
  EXPECT_GE(past_ring, 2000U - 1024);
  EXPECT_LT(past_ring, 2050U - 1024);
  lab.set_fabric("congestion on");
  // A lane holds 1 MiB.
  const uint64_t past_lane = lost_of_2000("congestion");
  EXPECT_GT(past_lane, 1400U);
  const std::string text = a.ctl("fabric show " + lab.fabric()).out;
  EXPECT_TRUE(contains(text, fmt::format("discards {}\n", past_ring + past_lane))) << text;
  EXPECT_TRUE(contains(text, "no_buffer"));
}

TEST_F(FabricLoss, AReceiverThatIsStoppedForHalfASecondKeepsItsConnectionAndLosesNothing) {
  const Interface& at_a = lab.start(a, "--mode connected");
  const Interface& at_b = lab.start(b, "--mode connected");
  // A peer that stalls just after its announcements is rightly taken to have started afresh.
  ASSERT_TRUE(settles([&] { return at_b.count("tx_generated"); }, 1500ms));
  ASSERT_TRUE(a.pings("-M do -s 33000 " + b.v4()));
  const UdpSocket receiver(b.name(), b.v4());
  const UdpSocket sender(a.name(), a.v4());
  const uint64_t received = at_b.count("rx_rc_packets");
  at_b.daemon.pause();
  // More than its ring takes.
  for (int count = 0; count < 240; ++count) sender.send_to(b.v4(), "x");
  std::this_thread::sleep_for(500ms);
  at_b.daemon.resume();
  EXPECT_TRUE(eventually([&] { return at_b.count("rx_rc_packets") >= received + 240; }));
  EXPECT_EQ(at_a.count("connections_failed"), 0U);
}

TEST_F(FabricLoss, WhatAKilledReceiverLeftUnreadIsCounted) {
  const Interface& at_a = lab.start(a);
  Interface& at_b = lab.start(b);
  ASSERT_TRUE(a.pings(b.v4()));
  at_b.daemon.pause();
  flood_b(at_a, 100, 1900);
  at_b.may_fail = true;
  at_b.daemon.stop(SIGKILL);
  lab.start(b);
  EXPECT_TRUE(eventually([&] { return discards("no_route") >= 100; }));
  EXPECT_LT(discards("no_route"), 150U);
}

TEST_F(FabricLoss, AnInjectedFaultIsNoDiscard) {
  const Interface& at_a = lab.start(a);
  lab.start(b);
  ASSERT_TRUE(a.pings(b.v4()));
  for (const char* fault : {"loss", "rnr"}) {
    lab.set_fabric(fmt::format("{} 100", fault));
    flood_b(at_a, 100, 100);
    lab.set_fabric("clear");
    ASSERT_TRUE(a.pings(b.v4()));
  }
  EXPECT_EQ(lab.show_fabric().at("discards"), 0);
}

// The sandbox's /dev/shm is its own.
class FullSharedMemory : public FabricLoss {
 protected:
  FullSharedMemory() { resize("16m"); }
  ~FullSharedMemory() override { resize("50%"); }

  static void resize(const std::string& size) {
    EXPECT_EQ(::mount(nullptr, "/dev/shm", nullptr, MS_REMOUNT, ("size=" + size).c_str()), 0);
  }

  void fill() const {
    std::ofstream file(filler, std::ios::app);
    while (file << std::string(4096, 'x') << std::flush) {
    }
  }

  const std::string filler = lab.scratch() + "/filler";
};

TEST_F(FullSharedMemory, LossIsCountedAndReportedAndEndsWhenThereIsRoom) {
  const Interface& at_a = lab.start(a, "--mtu 4092");
  lab.start(b);
  lab.set_fabric("mtu 4096");
  ASSERT_TRUE(doctor_says("") && a.pings(b.v4()));
  fill();
  EXPECT_TRUE(doctor_says("make room in /dev/shm"));
  // With its header, each needs more than the page that the lane has.
  flood_b(at_a, 200, 4000);
  EXPECT_GE(discards("shortage"), 200U);
  EXPECT_TRUE(a.pings(b.v4())) << "what fits still passes";
  EXPECT_TRUE(eventually([&] { return contains(at_a.daemon.err(), "make room in /dev/shm"); }));
  EXPECT_LE(occurrences(at_a.daemon.err(), kWarning), 3U);

  std::filesystem::remove(filler);
  EXPECT_TRUE(doctor_says(""));
  EXPECT_TRUE(a.pings("-s 4000 " + b.v4()));
}

TEST_F(FullSharedMemory, ALaneThatCannotGrowHoldsItsSenderBack) {
  const Interface& at_a = lab.start(a, "--mode connected");
  lab.start(b, "--mode connected");
  // This gives each lane 64 KiB, which is much less than TCP sends at once.
  ASSERT_TRUE(a.pings("-M do -s 33000 " + b.v4()));
  a.ip("link set ib0 mtu 9000");
  fill();
  EXPECT_TRUE(carries_tcp(a, b, b.v4()));
  EXPECT_TRUE(eventually([&] { return contains(at_a.daemon.err(), kWarning); }));
  EXPECT_EQ(discards("shortage"), 0U);
}

TEST_F(FullSharedMemory, ALaneThatHasFilledItGivesItBackOnceItIsIdle) {
  const Interface& at_a = lab.start(a);
  const Interface& at_b = lab.start(b);
  ASSERT_TRUE(a.pings(b.v4()));
  fill();
  std::filesystem::resize_file(filler, std::filesystem::file_size(filler) - size_t{700} * 1024);
  at_b.daemon.pause();
  flood_b(at_a, 600, 1900);
  EXPECT_TRUE(doctor_says("make room in /dev/shm"));
  at_b.daemon.resume();
  EXPECT_TRUE(doctor_says(""));
}

// It never sleeps, so only its timer makes it try again.
TEST_F(FabricLoss, APeerWithNoMemoryForItsLanesSaysSoAndRecovers) {
  const Interface& at_b = lab.start(b, "--poll busy");
  const pid_t daemon = at_b.daemon.id();
  rlimit ample{};
  ASSERT_EQ(::prlimit(daemon, RLIMIT_AS, nullptr, &ample), 0);
  // The lanes to a new peer take 2 MiB.
  const rlim_t pages = std::stoul(read_file(fmt::format("/proc/{}/statm", daemon)));
  const rlimit tight{pages * ::getpagesize() + rlim_t{900} * 1024, ample.rlim_max};
  ASSERT_EQ(::prlimit(daemon, RLIMIT_AS, &tight, nullptr), 0);

  lab.start(a);
  EXPECT_TRUE(doctor_says("free some memory"));
  EXPECT_TRUE(eventually([&] { return contains(at_b.daemon.err(), kWarning); }));
  UdpSocket(b.name(), b.v4()).send_to("192.0.2.255", "anyone?");
  EXPECT_TRUE(eventually([&] { return discards("shortage") > 0; }));

  ASSERT_EQ(::prlimit(daemon, RLIMIT_AS, &ample, nullptr), 0);
  EXPECT_TRUE(doctor_says(""));
  EXPECT_TRUE(a.pings(b.v4()));
}

}  // namespace
}  // namespace ipoib::lab
