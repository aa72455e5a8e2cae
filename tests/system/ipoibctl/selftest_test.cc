// `ipoibctl selftest` passes on a sound fabric, fails at the step that a fault breaks, and leaves
// nothing behind. tests/rigs runs it on verbs.
#include <filesystem>
#include <fstream>

#include "tests/system/fixture.h"
#include "tests/system/lab/sandbox.h"

namespace ipoib::lab {
namespace {

// What the command promises.
constexpr Duration kMinute = 60s;

class SelfTest : public SystemTest {
 protected:
  Words command(const std::string& options = "-j") const {
    return split(fmt::format("{} selftest --hca soft:{} {}", ipoibctl(), lab.fabric(), options));
  }

  static Json report_of(const Result& result) {
    const Json report = Json::parse(result.out);
    EXPECT_EQ(result.status, report.at("passed") ? 0 : 2) << result.out;
    return report;
  }
  Json run_test() const { return report_of(Process(command()).wait(kMinute)); }

  static testing::AssertionResult fails_at(const Json& report, const std::string& step,
                                           std::string_view detail) {
    const Json& last = report.at("steps").back();
    if (report.at("passed") == false && last.at("step") == step &&
        contains(last.at("detail").get<std::string>(), detail)) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << report.at("steps").dump();
  }

  // The names of its namespaces, which only its own mounts show.
  static Words namespaces_of(const Process& test) {
    Words paths;
    eventually([&] {
      paths.clear();
      std::error_code ignored;
      for (const auto& entry : std::filesystem::directory_iterator(
               fmt::format("/proc/{}/root/run/netns", test.id()), ignored)) {
        if (contains(entry.path().filename().string(), "selftest")) paths.push_back(entry.path());
      }
      return paths.size() == 2 && std::ranges::all_of(paths, [](const std::string& path) {
               return run({"nsenter", "--net=" + path, "ip", "link", "show", "selftest0"}).status ==
                      0;
             });
    });
    return paths;
  }
};

TEST_F(SelfTest, PassesInBothModesAndDisturbsNoOtherInterface) {
  const Interface& at_a = lab.start(a);
  lab.start(b);
  ASSERT_TRUE(a.pings(b.v4()));
  const auto machine = [&] {
    return must_run(split("ip netns")) + must_run(split("ip address")) + a.ip("route") +
           read_file("/proc/self/mounts") + lab.show_fabric().at("ports").dump();
  };
  const std::string before = machine();
  const auto processes = living_descendants();
  const uint64_t carrier_changes = at_a.count("carrier_changes");

  const Json report = run_test();
  ASSERT_EQ(report.at("passed"), true) << report.dump();
  EXPECT_EQ(report.at("steps").size(), 9U);
  for (const char* mode : {"datagram", "connected"}) {
    EXPECT_GT(report.at("speed").at(mode).at("tcp_bits_per_second"), 0);
    EXPECT_GT(report.at("speed").at(mode).at("round_trip_seconds"), 0);
  }
  for (const Json& interface : report.at("interfaces")) {
    const Json& stats = interface.at("stats");
    EXPECT_GT(stats.at("rx_rc_bytes"), 65520);
    EXPECT_GT(stats.at("rx_packets"), stats.at("rx_rc_packets"));
    EXPECT_GT(stats.at("rx_multicast"), 10);
  }

  EXPECT_EQ(machine(), before);
  EXPECT_EQ(living_descendants(), processes);
  EXPECT_EQ(at_a.count("carrier_changes"), carrier_changes);
  EXPECT_TRUE(a.pings(b.v4()));
}

TEST_F(SelfTest, LeavesNothingWhenItIsKilled) {
  Process test(command());
  ASSERT_EQ(namespaces_of(test).size(), 2U);
  test.stop(SIGKILL);
  EXPECT_TRUE(eventually([&] { return lab.leftovers().empty(); })) << lab.leftovers().at(0);
}

TEST_F(SelfTest, SaysWhyItCannotStart) {
  Words words = command();
  words[0] = lab.public_copy(ipoibctl());
  const Json report = report_of(run(words, {.user = kNobody}));
  EXPECT_TRUE(fails_at(report, "start", "make namespaces"));
  EXPECT_EQ(report.at("steps").back().at("remedy"), "run it as root");

  const Result text = run({ipoibctl(), "selftest", "--hca", "none\x1b[2J"});
  EXPECT_EQ(text.status, 2);
  EXPECT_TRUE(contains(text.out, "failed   start") && contains(text.out, "\nTo mend it: "));
  EXPECT_FALSE(contains(text.out, "\x1b")) << text.out;
  EXPECT_TRUE(refused(run(command("--pkey 0")), 1, "is not a partition key"));
}

TEST_F(SelfTest, FailsWhenFullSizePacketsDoNotArrive) {
  lab.start(a);
  lab.set_fabric("path-mtu 1024");
  EXPECT_TRUE(fails_at(run_test(), "ud-packets", "did not arrive"));
}

TEST_F(SelfTest, FailsWhenPacketsAreLostThoughResendsHideIt) {
  lab.start(a);
  lab.set_fabric("loss 2%");
  EXPECT_TRUE(fails_at(run_test(), "ud-speed", "an idle link lost"));
}

TEST_F(SelfTest, FailsWhenTheAdapterDoesThoughTheDataArrives) {
  lab.start(a);
  lab.set_fabric("receive-post-failure 5%");
  EXPECT_TRUE(fails_at(run_test(), "counters", "rx_post_failures"));
}

TEST_F(SelfTest, FailsWhenDataArrivesChanged) {
  lab.start(a);
  // It waits for carrier meanwhile.
  lab.set_fabric("sm off");
  Process test(command());
  const std::string rules = lab.scratch() + "/rules";
  // With no checksum, only the comparison can notice.
  std::ofstream(rules) << "table ip t { chain c { type filter hook prerouting priority -400; "
                          "udp length > 1000 udp checksum set 0 @th,8000,32 set 0; }; }\n";
  for (const std::string& path : namespaces_of(test))
    must_run({"nsenter", "--net=" + path, "nft", "-f", rules});
  lab.set_fabric("sm on");
  EXPECT_TRUE(fails_at(report_of(test.wait(kMinute)), "ud-packets", "other bytes than were sent"));
}

TEST_F(SelfTest, TakesNoAddressThatAnotherHostHas) {
  lab.start(a);
  a.ip("route add local 169.254.0.0/16 dev ib0");
  EXPECT_TRUE(fails_at(run_test(), "addresses", "another host claims"));
}

}  // namespace
}  // namespace ipoib::lab
