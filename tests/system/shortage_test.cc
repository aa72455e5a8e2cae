// A daemon outlasts a lack of descriptors or memory, and then does what it could not do meanwhile.
#include <filesystem>
#include <fstream>
#include <ranges>
#include <thread>

#include "datapath/base/sanitizer.h"
#include "tests/system/fixture.h"
#include "tests/system/lab/service_stand_in.h"
#include "tests/system/limit.h"

namespace ipoib::lab {
namespace {

namespace fs = std::filesystem;

constexpr const char* kGroup = "239.1.2.3";

// The limit under which the process can open that many more.
rlim_t limit_with_spare(pid_t process, unsigned spare) {
  for (rlim_t number = 0;; ++number) {
    const bool is_free = !fs::is_symlink(fmt::format("/proc/{}/fd/{}", process, number));
    if (is_free && spare-- == 0) return number;
  }
}

// One limit on both a daemon and its helper.
struct Limits {
  Limits(const Process& daemon, Limit::Resource resource, rlim_t value)
      : on_daemon(daemon, resource, value), on_helper(daemon.helper_id(), resource, value) {}
  // Each can open that many more descriptors.
  Limits(const Process& daemon, unsigned spare)
      : on_daemon(daemon, RLIMIT_NOFILE, limit_with_spare(daemon.id(), spare)),
        on_helper(daemon.helper_id(), RLIMIT_NOFILE, limit_with_spare(daemon.helper_id(), spare)) {}

  Limit on_daemon;
  Limit on_helper;
};

bool has_warned(const Process& daemon) { return contains(daemon.err(), "keeps trying"); }

// Its parameter is the number of queues.
class Lack : public SystemTest, public testing::WithParamInterface<int> {
 protected:
  void SetUp() override {
    listener.set_member(kGroup, true);
    ASSERT_TRUE(eventually([&] { return at_a.is_member_of(kGroup); }));
    // The soft fabric opens a peer's files at the first packet of each queue.
    for (int flow = 0; flow < 48; ++flow) ASSERT_TRUE(carries_tcp(a, b, b.v4(), 1000));
    expect_traffic();
  }

  void expect_traffic() {
    EXPECT_TRUE(carries_tcp(a, b, b.v4()));
    ASSERT_EQ(sender.send_to(kGroup, "to the group"), 0);
    EXPECT_EQ(listener.receive(), "to the group");
  }

  // One change of each kind that the daemon follows.
  void change_interface() {
    a.ip("link set ib0 mtu 1400");
    a.ip("address add 2001:db8::77/64 dev ib0");
    listener.set_member("239.1.2.4", true);
  }

  void expect_changes_followed() {
    EXPECT_TRUE(b.pings("2001:db8::77"));
    EXPECT_TRUE(eventually([&] { return at_a.is_member_of("239.1.2.4"); }));
    // The group may be known from its report, while the helper has yet to try again.
    EXPECT_TRUE(eventually([&] { return at_a.show()["mtu"] == 1400; }));
    EXPECT_EQ(at_a.count("carrier_changes"), 1);
    expect_traffic();
  }

  Interface& at_a = lab.start(a, fmt::format("--queues {}", GetParam()));
  const std::string path = fs::directory_iterator(lab.runtime_directory())->path();
  Interface& at_b = lab.start(b);
  const UdpSocket listener{a.name(), kGroup};
  const UdpSocket sender{b.name(), kGroup};
};

TEST_P(Lack, OfAllDescriptorsDelaysOnlyWhatNeedsOne) {
  std::optional<Limits> limit(std::in_place, at_a.daemon, RLIMIT_NOFILE, 3);
  const Socket client = connect_unix(path);
  client.send("show\n");
  change_interface();
  a.ip("neighbour add 192.0.2.99 lladdr 06:00:00:00:00:99 dev ib0");
  ASSERT_EQ(listener.send_to("192.0.2.99", "to nobody"), 0);
  ASSERT_TRUE(eventually([&] { return has_warned(at_a.daemon); }));
  expect_rest(at_a.daemon);
  expect_traffic();

  limit.reset();
  EXPECT_TRUE(client.receive().value().starts_with("0 {"));
  expect_changes_followed();
}

// Each further one lets the daemon get a step further before it fails.
TEST_P(Lack, OfAnyOneDescriptorLosesNoGroupAndNoAddress) {
  for (unsigned spare = 0; spare < 7 && !HasFailure(); ++spare) {
    SCOPED_TRACE(spare);
    const Limits limit(at_a.daemon, spare);
    a.ip(fmt::format("link set ib0 mtu {}", 1500 + spare));
    std::this_thread::sleep_for(300ms);
    expect_traffic();
  }
  change_interface();
  expect_changes_followed();
}

TEST_P(Lack, OfDescriptorsDuringAMoveLosesNothing) {
  const Host& c = lab.add_host();
  {
    const Limits limit(at_a.daemon, 1);
    a.ip("link set ib0 netns " + c.name() + " name moved");
    ASSERT_TRUE(eventually([&] { return has_warned(at_a.daemon); }));
  }
  at_a.host = &c;
  at_a.name = "moved";
  ASSERT_TRUE(eventually([&] { return c.ctl("show moved").status == 0; }));
  c.ip("link set moved up");
  c.ip("address add 192.0.2.3/24 dev moved");
  EXPECT_TRUE(b.pings(c.v4()));
}

TEST_P(Lack, IsNotCausedByIdleClients) {
  for (const unsigned spare : {10U, 40U}) {
    const Limits limit(at_a.daemon, spare);
    std::vector<Socket> idle;
    idle.reserve(60);
    while (idle.size() < 60) idle.push_back(connect_unix(path));
    a.ip(fmt::format("link set ib0 mtu {}", 1500 + spare));
    EXPECT_EQ(at_a.show()["mtu"], 1500 + spare);
  }
  EXPECT_FALSE(has_warned(at_a.daemon));
}

TEST_P(Lack, TakesBackTheDescriptorsOfIdleClients) {
  const rlim_t enough = limit_with_spare(at_a.daemon.id(), 8);
  std::vector<Socket> idle;
  idle.reserve(20);
  while (idle.size() < 20) idle.push_back(connect_unix(path));
  at_a.show();
  const Limit limit(at_a.daemon, RLIMIT_NOFILE, enough);
  // Well before they would time out.
  const Socket client = connect_unix(path);
  client.send("show\n");
  EXPECT_TRUE(client.receive(5s).value_or("").starts_with("0 {"));
  change_interface();
  expect_changes_followed();
}

TEST_P(Lack, OfMemoryIsOutlasted) {
  if (kHasSanitizer) GTEST_SKIP() << "a sanitizer needs memory of its own";
  // A report of so many groups needs more than the heap has to spare.
  const UdpSocket member(a.name(), a.v6());
  for (int group = 1; group <= 200; ++group)
    member.set_member(fmt::format("ff05::{}", group), true);
  ASSERT_TRUE(eventually([&] { return lab.show_fabric()["groups"].size() > 200; }));
  // So does the helper for so many addresses.
  const std::string batch = lab.scratch() + "/addresses";
  for (std::ofstream lines(batch); const int high : std::views::iota(0, 24)) {
    for (int low = 0; low < 250; ++low) {
      lines << fmt::format("address add 198.18.{}.{}/32 dev ib0\n", high, low);
    }
  }
  {
    const Limits limit(at_a.daemon, RLIMIT_AS, 0);
    const Limits heap(at_a.daemon, RLIMIT_DATA, 1);
    change_interface();
    a.ip("-batch " + batch);
    std::vector<Socket> clients;
    for (int count = 0; count < 60; ++count) {
      clients.push_back(connect_unix(path));
      clients.back().send("groups\n");
    }
    for (const Socket& client : clients) EXPECT_NE(client.receive(), std::nullopt);
    ASSERT_TRUE(eventually([&] { return has_warned(at_a.daemon); }));
    expect_rest(at_a.daemon);
    expect_traffic();
  }
  expect_changes_followed();
}

INSTANTIATE_TEST_SUITE_P(Queues, Lack, testing::Values(1, 3), testing::PrintToStringParamName());

using LackInAUnit = SystemTest;

TEST_F(LackInAUnit, StarvesNoWatchdogAndLosesNoReload) {
  const std::string file = lab.scratch() + "/ib0.conf";
  std::ofstream(file) << "Mode=datagram\n";
  ServiceStandIn systemd(lab.scratch() + "/notify");
  const Process& daemon = systemd.start(
      {ipoibd(), "ib0", "--hca", "soft:" + lab.fabric(), "--netns", a.name(), "--config", file},
      60ms);
  {
    const Limits limit(daemon, RLIMIT_NOFILE, 3);
    std::ofstream(file) << "Mode=connected\nAddress=192.0.2.1/24\n";
    ::kill(daemon.id(), SIGHUP);
    const unsigned heard = systemd.times_heard("WATCHDOG");
    EXPECT_TRUE(systemd.listen_until([&] { return systemd.times_heard("WATCHDOG") > heard + 30; }));
  }
  EXPECT_TRUE(systemd.listen_until([&] {
    const std::string link = a.ip("address show ib0");
    return contains(link, "mtu 65520") && contains(link, "192.0.2.1/24");
  }));
  EXPECT_EQ(systemd.end().status, 0);
}

}  // namespace
}  // namespace ipoib::lab
