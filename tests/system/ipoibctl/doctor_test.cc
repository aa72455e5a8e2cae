// `ipoibctl doctor` names each fault, and the line that it prints mends it.
#include <linux/capability.h>

#include <set>
#include <sstream>

#include "tests/system/fixture.h"

namespace ipoib::lab {
namespace {

constexpr const char* kGuid = "0x0002c90300000001";

struct Case {
  std::string change;
  // The step that fails, and what it says besides the change. A change that is no fault has none.
  std::string step{};
  std::string symptom{};
  // Gives the fault something to strike.
  std::string then{};
};

// The faults that end at the step `fabric` are set so low that no probe should meet them.
const std::vector<Case>& cases() {
  static const std::vector<Case> kCases = {
      {"sm off", "sm", "does not answer"},
      {"sm restart"},
      {fmt::format("port {} down", kGuid), "port", "not active"},
      {"mtu 1024", "mtu", "above the 1020"},
      {"lids renumber"},
      {"pkey 0x8001 off", "pkey", "not in partition 0x8001"},
      {fmt::format("pkey 0x8001 off {}", kGuid), "pkey", "not in partition 0x8001"},
      {"pkey 0x8002 off"},
      {"pkey 0x8001 limited", "fabric"},
      {"congestion on"},
      {"hop-limit 2"},
      {"grh required"},
      {"lmc 1"},
      {"port-speed 800gbit"},
      {"path-speed 56gbit"},
      {"path-mtu 1024", "fabric"},
      {"clear"},
      {"loss 0.0001%", "fabric"},
      {"rate 1gbit", "fabric"},
      {"delay 1ms", "fabric"},
      {"reorder 10%", "fabric"},
      {"post-failure 0.0001%", "fabric"},
      {"receive-post-failure 0.0001%", "fabric"},
      {"send-error 0.0001%", "fabric"},
      {"rnr 0.0001%", "fabric"},
      {"late-completion 1ms", "fabric"},
      {"lost-completion 0.0001%", "fabric"},
      {"spurious-event 10%", "fabric"},
      {"eager-arming on", "fabric"},
      {"attach-failure 100%", "groups", "would not attach", "239.1.1.1"},
      {"mad-loss 0.0001%", "fabric"},
      {"mad-delay 1ms", "fabric"},
      {"mad-duplicate 100%", "fabric"},
      {"no-broadcast-group on", "broadcast", "has no broadcast group"},
      {"group-too-fast on", "broadcast", "is above the port's"},
      {"no-mlids on", "groups", "no multicast LID left", "239.1.1.2"}};
  return kCases;
}

class Doctor : public SystemTest {
 protected:
  // The last step that it took, which must agree with its exit status.
  static Json verdict(const Result& result) {
    const Json steps = Json::parse(result.out);
    const auto failures = std::ranges::count(
        steps, "failed", [](const Json& step) { return step.at("status").get<std::string>(); });
    EXPECT_EQ(failures, steps.back().at("status") == "failed" ? 1 : 0) << result.out;
    EXPECT_EQ(result.status, failures == 0 ? 0 : 2) << result.err;
    return steps.back();
  }
  Json examine(const std::string& words) const { return verdict(a.ctl("-j doctor " + words)); }

  static testing::AssertionResult fails_at(const Json& last, const std::string& step,
                                           const std::string& detail) {
    if (last.at("status") == "failed" && last.at("step") == step &&
        contains(last.at("detail").get<std::string>(), detail) &&
        !last.at("remedy").get<std::string>().empty()) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << last.dump();
  }

  void mend(const Json& last) const {
    Words line = split(last.at("remedy"));
    if (line.at(0) == "ipoibctl") line[0] = ipoibctl();
    must_run(line, {a.name()});
  }

  bool is_well(const std::string& words) const {
    return eventually([&] { return examine(words).at("status") == "ok"; });
  }

  void try_out(const Case& fault, const Interface& patient) {
    lab.set_fabric(fault.change);
    if (fault.step.empty()) return;
    const UdpSocket listener(a.name(), a.v4());
    if (!fault.then.empty()) listener.set_member(fault.then, true);
    Json last;
    // The daemon takes a moment to meet a fault.
    EXPECT_TRUE(
        eventually([&] { return fails_at(last = examine("ib0"), fault.step, fault.symptom); }));
    EXPECT_TRUE(fails_at(last, fault.step, "the fabric is set to " + fault.change));
    const Json shown = patient.show();
    EXPECT_EQ(shown["carrier"], shown["reason"].get<std::string>().empty());
    mend(last);
  }
};

TEST_F(Doctor, HasACaseForEachChangeThatAFabricTakes) {
  std::set<std::string> offered;
  std::istringstream help(a.ctl("fabric --help").out);
  for (std::string line; std::getline(help, line);) {
    if (line.starts_with("  ") && line[2] != ' ') offered.insert(split(line).at(0));
  }
  std::set<std::string> tried;
  for (const Case& fault : cases()) tried.insert(split(fault.change).at(0));
  EXPECT_EQ(tried, offered);
}

TEST_F(Doctor, NamesEachFaultAndItsRemedyMendsIt) {
  const Interface& at_a = lab.start(a, fmt::format("--pkey 1 --mtu 2044 --guid {}", kGuid));
  for (const Case& fault : cases()) {
    SCOPED_TRACE(fault.change);
    try_out(fault, at_a);
    ASSERT_TRUE(is_well("ib0"));
  }
}

TEST_F(Doctor, WalksEveryStepToAHealthyPeer) {
  lab.start(a, "--mode connected");
  lab.start(b);
  for (const std::string& peer : {b.v4(), b.v6(), link_local_of(b)}) {
    const Result result = a.ctl("-j doctor ib0 " + peer);
    EXPECT_EQ(result.status, 0) << result.out;
    Words passed;
    for (const Json& step : Json::parse(result.out)) {
      if (step["status"] == "ok") passed.push_back(step["step"]);
    }
    EXPECT_EQ(passed, split("daemon privileges adapter port sm pkey interface broadcast groups mtu "
                            "route neighbour path connection peer-mtu fabric"));
  }
}

TEST_F(Doctor, DoesNotTrustWhatTheDaemonRemembersOfAPeer) {
  lab.start(a);
  const Interface& at_b = lab.start(b);
  ASSERT_TRUE(a.pings(b.v4()));
  at_b.daemon.pause();
  EXPECT_TRUE(fails_at(examine("ib0 " + b.v4()), "neighbour", "does not answer ARP"));
  at_b.daemon.resume();
  EXPECT_TRUE(is_well("ib0 " + b.v4()));
}

TEST_F(Doctor, NamesMistakesOfTheHostAndThePeer) {
  lab.start(a, "--mode connected");
  lab.start(b, "--datagram-only");
  EXPECT_TRUE(fails_at(examine("ib0 198.51.100.1"), "route", "does not send to 198.51.100.1"));
  EXPECT_TRUE(fails_at(examine("ib0 " + a.v4()), "route", "own address"));
  a.ip("route add default via " + b.v4());
  EXPECT_TRUE(fails_at(examine("ib0 198.51.100.1"), "route", "beyond a router"));
  EXPECT_TRUE(fails_at(examine("ib0 " + b.v4()), "connection", "the peer refused"));
  EXPECT_TRUE(refused(a.ctl("doctor ib0 224.0.0.1"), 1, "is not a peer's IP address"));

  a.ip("link set ib0 down");
  const Result text = a.ctl("doctor");
  EXPECT_EQ(text.status, 2);
  EXPECT_TRUE(text.out.ends_with("the interface is down\n\nTo mend it: ip link set ib0 up\n"))
      << text.out;
  mend(examine(""));
  EXPECT_TRUE(is_well(""));
}

TEST_F(Doctor, AChildSaysThatAnotherIpoibdHasQp1) {
  const Interface& parent = lab.start(a);
  ASSERT_EQ(a.ctl("child add ib0 1").status, 0);
  EXPECT_EQ(parent.show().at("cm"), "qp1");
  const Json child = Json::parse(a.ctl("-j show ib0.8001").out).at(0);
  EXPECT_TRUE(contains(child.at("cm_reason").get<std::string>(),
                       "Another ipoibd on this port, usually the parent"))
      << child;
  EXPECT_EQ(a.ctl("child del ib0 1").status, 0);
}

TEST_F(Doctor, WithNoDaemonExaminesTheMachine) {
  const std::string program = lab.public_copy(ipoibctl());
  EXPECT_TRUE(fails_at(verdict(run({program, "-j", "doctor"}, {a.name(), kNobody})), "privileges",
                       "CAP_NET_ADMIN"));
  EXPECT_TRUE(fails_at(verdict(run(split("prlimit --memlock=65536 " + program + " -j doctor"),
                                   {.netns = a.name(), .without = {CAP_IPC_LOCK}})),
                       "memlock", "limited to 64 KiB"));
  if (a.ctl("-j ports").out != "[]\n") return;
  EXPECT_TRUE(fails_at(examine("ib0"), "daemon", "no ipoibd serves it"));
}

}  // namespace
}  // namespace ipoib::lab
