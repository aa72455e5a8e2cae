// A daemon with a DPDK port outlasts a lack of descriptors, and DPDK's threads rest meanwhile.
#include <filesystem>

#include "datapath/base/sanitizer.h"
#include "tests/dpdk/front.h"
#include "tests/system/limit.h"

namespace ipoib::lab {
namespace {

class DpdkLack : public SystemTest {
 protected:
  Interface& start(const std::string& vdev) {
    lab.start(a);
    Interface& front = start_front(lab, b, vdev);
    // The soft fabric opens a peer's files at the first packet.
    UdpSocket(a.name(), a.v4()).send_to("192.0.2.255", "anyone?");
    EXPECT_TRUE(eventually([&] { return front.count("rx_client_absent") > 0; }));
    // DPDK's threads have taken up the port's socket once each has gone to sleep.
    const std::string tasks = fmt::format("/proc/{}/task", front.daemon.id());
    for (const auto& task : std::filesystem::directory_iterator(tasks))
      EXPECT_TRUE(eventually([&] { return state_of(std::stoi(task.path().filename())) == 'S'; }));
    return front;
  }

  static bool logs(const Interface& front, const std::string& words) {
    return eventually([&] { return contains(front.daemon.err(), words); });
  }

  const std::string socket = lab.scratch() + "/port";
};

TEST_F(DpdkLack, AMemifClientLeavesAndTheNextIsServedAfterwards) {
  const Interface& front = start(kMemif);
  Process first = start_testpmd(b);
  ASSERT_TRUE(a.pings(b.v4()));
  {
    const Limit limit(front.daemon, RLIMIT_NOFILE, 3);
    first.stop(SIGKILL);
    ASSERT_TRUE(logs(front, "DPDK cannot watch the port's sockets"));
    ASSERT_TRUE(logs(front, "has lost its client")) << "the main thread goes on";
    expect_rest(front.daemon, 50ms);
  }
  const Process second = start_testpmd(b);
  EXPECT_TRUE(a.pings(b.v4()));
}

TEST_F(DpdkLack, TheDaemonStopsWhileDpdkWaits) {
  if (kHasSanitizer) GTEST_SKIP() << "a sanitizer needs descriptors of its own at the end";
  Interface& front = start(kMemif);
  Process testpmd = start_testpmd(b);
  ASSERT_TRUE(a.pings(b.v4()));
  const Limit limit(front.daemon, RLIMIT_NOFILE, 3);
  testpmd.stop(SIGKILL);
  ASSERT_TRUE(logs(front, "DPDK cannot watch the port's sockets"));
  EXPECT_EQ(front.daemon.stop().status, 0);
}

TEST_F(DpdkLack, AMemifClientWaitsAndIsServedAfterwards) {
  const Interface& front = start(kMemif);
  std::optional<Limit> limit(std::in_place, front.daemon, RLIMIT_NOFILE, 3);
  const Process testpmd = start_testpmd(b);
  ASSERT_TRUE(logs(front, "accept"));
  expect_rest(front.daemon, 50ms);
  limit.reset();
  EXPECT_TRUE(a.pings(b.v4()));
}

TEST_F(DpdkLack, ASecondMemifClientThatWaitsDoesNotStopTheFirst) {
  const std::string place = ",socket-abstract=no,socket=" + socket;
  const Interface& front = start(kMemif + place);
  const Process testpmd = start_testpmd(b, "net_memif0" + place);
  ASSERT_TRUE(a.pings(b.v4()));
  const Limit limit(front.daemon, RLIMIT_NOFILE, 3);
  const Process second({"socat", "-u", "UNIX-CONNECT:" + socket + ",type=5", "-"});
  ASSERT_TRUE(logs(front, "accept"));
  EXPECT_TRUE(a.pings(b.v4()));
  EXPECT_FALSE(contains(front.daemon.err(), "has lost its client"));
}

TEST_F(DpdkLack, AVhostClientWaitsAndIsServedAfterwards) {
  const Interface& front = start("net_vhost0,iface=" + socket);
  std::optional<Limit> limit(std::in_place, front.daemon, RLIMIT_NOFILE, 3);
  const Process testpmd = start_testpmd(b, "net_virtio_user0,path=" + socket);
  // The third column is the number of clients that wait.
  ASSERT_TRUE(eventually([&] { return split(b.run("ss -Hxl src " + socket).out).at(2) == "1"; }));
  expect_rest(front.daemon, 50ms);
  limit.reset();
  EXPECT_TRUE(a.pings(b.v4()));
}

}  // namespace
}  // namespace ipoib::lab
