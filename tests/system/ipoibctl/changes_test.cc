// The commands that change things: set, child and down, and who may give them.
#include <filesystem>
#include <fstream>

#include "tests/system/fixture.h"

namespace ipoib::lab {
namespace {

testing::AssertionResult done(const Result& result) {
  if (result.status == 0 && result.out.empty() && result.err.empty()) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << result.status << ": " << result.out << result.err;
}

Json shown(const Host& host, const std::string& name) {
  return Json::parse(must_run({ipoibctl(), "-j", "show", name}, {host.name()})).at(0);
}

using Set = SystemTest;

TEST_F(Set, EachChangeTakesEffectUnderOneTcpStream) {
  const Interface& at_a = lab.start(a);
  lab.start(b, "--mode connected");
  const TcpConnection stream = connect_tcp(a.name(), b.name(), b.v4());
  const std::string data = pattern(50'000);
  const auto change = [&](const std::string& words, const char* key, const Json& expected) {
    ASSERT_EQ(stream.sender.send(data), 0);
    ASSERT_TRUE(done(a.ctl("set ib0 " + words)));
    EXPECT_EQ(at_a.show()[key], expected) << words;
    ASSERT_EQ(stream.sender.send(data), 0);
    std::string arrived(2 * data.size(), '\0');
    ::recv(stream.receiver.get(), arrived.data(), arrived.size(), MSG_WAITALL);
    EXPECT_TRUE(arrived == data + data) << words;
  };

  change("mode connected", "mtu", 65520);
  EXPECT_TRUE(a.pings("-M do -s 60000 " + b.v4()));
  change("mtu 9000", "mtu", 9000);
  EXPECT_TRUE(contains(a.ip("link show ib0"), "mtu 9000"));
  change("poll busy", "poll", "busy");
  const uint64_t sleeps = at_a.count("sleeps");
  EXPECT_TRUE(a.pings(b.v4()));
  EXPECT_EQ(at_a.count("sleeps"), sleeps);
  change("poll event", "poll", "event");
  EXPECT_GT(at_a.count("sleeps"), sleeps);

  change("mode datagram", "mtu", 2044);
  const uint64_t on_connections = at_a.count("tx_rc_packets");
  EXPECT_GT(on_connections, 0);
  change("mtu 2044", "mode", "datagram");
  EXPECT_EQ(at_a.count("tx_rc_packets"), on_connections);
  change("mode connected", "mtu", 2044);
  change("mtu auto", "mtu", 65520);
}

TEST_F(Set, WhatIsRefusedChangesNothing) {
  const Interface& at_a = lab.start(a, "--datagram-only");
  const Json before = at_a.show();
  const std::map<std::string, std::string> mistakes = {{"", "SETTING is required"},
                                                       {"mtu", "VALUE is required"},
                                                       {"speed 10", "choose mode, mtu or poll"},
                                                       {"mode fast", "datagram, connected"},
                                                       {"poll often", "event, adaptive, busy"},
                                                       {"mtu 67", "from 68 to 65520"},
                                                       {"mtu 1500x", "from 68 to 65520"},
                                                       {"mtu 1279", "at least 1280"},
                                                       {"mtu 4093", "set mode connected"}};
  for (const auto& [words, message] : mistakes) {
    EXPECT_TRUE(refused(a.ctl("set ib0 " + words), 1, message)) << words;
  }
  EXPECT_TRUE(
      refused(run({ipoibctl(), "set", "ib0", "mtu", "1500\n"}, {a.name()}), 1, "1500\\x0a"));
  EXPECT_TRUE(refused(a.ctl("set ib0 mode connected"), 2, "--datagram-only"));
  EXPECT_EQ(at_a.show(), before);
}

TEST_F(Set, ShowconfHoldsLiveChangesAndLoadsBack) {
  Interface& first = lab.start(a, "--pkey 7 --send-queue 64");
  ASSERT_TRUE(done(a.ctl("set ib0 mode connected")));
  ASSERT_TRUE(done(a.ctl("set ib0 poll event")));
  a.ip("link set ib0 mtu 9000");
  const Json before = first.show();
  const std::string text = a.ctl("showconf ib0").out;
  first.daemon.stop();

  const std::string path = lab.scratch() + "/ib0.conf";
  std::ofstream(path) << text;
  must_run({ipoibctl(), "up", "ib0", "--config", path});
  const Json after = shown(a, "ib0");
  for (const char* key : {"mode", "mtu", "poll", "pkey", "send_queue", "mac", "guid"}) {
    EXPECT_EQ(after[key], before[key]) << key << " in\n" << text;
  }
  EXPECT_EQ(a.ctl("showconf ib0").out, text);
}

class Children : public SystemTest {
 protected:
  Interface& parent = lab.start(a, "--mode connected --guid 0x0002c90300001895");
};

TEST_F(Children, ShareTheParentsPortInAPartitionOfTheirOwn) {
  lab.start(b);
  ASSERT_TRUE(done(a.ctl("child add ib0 0x000a --address 198.51.100.1/24")));
  ASSERT_TRUE(done(b.ctl("child add ib0 0x800a --address 198.51.100.2/24 --datagram-only")));
  const Json child = shown(a, "ib0.800a");
  EXPECT_EQ(child["pkey"], "0x800a");
  for (const char* key : {"hca", "guid", "lid", "mode"}) EXPECT_EQ(child[key], parent.show()[key]);
  EXPECT_TRUE(a.pings("198.51.100.2"));

  EXPECT_TRUE(refused(a.ctl("child add ib0 0x800a"), 2, "ib0.800a exists already"));
  EXPECT_TRUE(done(a.ctl("child del ib0 10")));
  EXPECT_TRUE(refused(a.ctl("child del ib0 10"), 2, "no ipoibd serves 'ib0.800a'"));
  EXPECT_TRUE(a.pings(b.v4()));
}

TEST_F(Children, InheritAFixedMtuHoweverItWasSet) {
  lab.start(b, "--mtu 1496");
  ASSERT_TRUE(done(b.ctl("child add ib0 1")));
  EXPECT_EQ(shown(b, "ib0.8001")["mtu"], 1496);

  ASSERT_TRUE(done(a.ctl("child add ib0 1")));
  EXPECT_FALSE(contains(a.ctl("showconf ib0.8001").out, "MTUBytes")) << "it stays automatic";
  ASSERT_TRUE(done(a.ctl("set ib0 mtu 9000")));
  ASSERT_TRUE(done(a.ctl("child add ib0 2")));
  EXPECT_EQ(shown(a, "ib0.8002")["mtu"], 9000);
  a.ip("link set ib0 mtu 8000");
  ASSERT_TRUE(done(a.ctl("child add ib0 3")));
  EXPECT_EQ(shown(a, "ib0.8003")["mtu"], 8000);
}

TEST_F(Children, InheritNothingThatTheirOwnOptionsReplaceOrRuleOut) {
  const auto mtu_with = [&](const std::string& options) {
    EXPECT_TRUE(done(a.ctl("child add ib0 1 " + options)));
    Json mtu = shown(a, "ib0.8001")["mtu"];
    EXPECT_TRUE(done(a.ctl("child del ib0 1")));
    return mtu;
  };
  ASSERT_TRUE(done(a.ctl("set ib0 mtu 9000")));
  EXPECT_EQ(mtu_with("--mtu 20000"), 20000);
  EXPECT_EQ(mtu_with("--mode datagram"), 2044);
  EXPECT_EQ(mtu_with("--datagram-only"), 2044);
  a.ip("link set ib0 mtu 1000");
  EXPECT_EQ(mtu_with("--mode datagram"), 1000);
  EXPECT_EQ(mtu_with("--address 2001:db8:1::1/64"), 65520);
}

TEST_F(Children, InheritWhatTheirFileLeavesOpenAlsoAtAReload) {
  lab.start(b, "--mode connected --mtu 9000 --send-queue 64 --recv-queue 32 --log-level warning");
  const std::string file = lab.scratch() + "/child.conf";
  std::ofstream(file) << "SendQueue=128\n";
  ASSERT_TRUE(done(b.ctl("child add ib0 1 --config " + file)));
  const auto has = [&](const char* line) { return contains(b.ctl("showconf ib0.8001").out, line); };
  for (const char* line : {"Mode=connected", "MTUBytes=9000", "SendQueue=128", "ReceiveQueue=32",
                           "LogLevel=warning"}) {
    EXPECT_TRUE(has(line)) << line;
  }

  std::ofstream(file) << "SendQueue=128\nMTUBytes=5000\n";
  ::kill(shown(b, "ib0.8001")["pid"], SIGHUP);
  EXPECT_TRUE(eventually([&] { return has("MTUBytes=5000"); }));
  EXPECT_TRUE(has("Mode=connected"));
}

TEST_F(Children, KeepAnotherProgramsMtuAtAReloadUnlessTheirFileNamesOne) {
  lab.start(b, "--mtu 1496");
  const std::string file = lab.scratch() + "/child.conf";
  std::ofstream(file) << "Mode=datagram\n";
  ASSERT_TRUE(done(b.ctl("child add ib0 1 --config " + file)));
  const auto mtu_after_reload = [&](const std::string& lines) {
    // The reload undoes this, which shows that it has happened.
    EXPECT_TRUE(done(b.ctl("set ib0.8001 poll event")));
    std::ofstream(file) << lines;
    ::kill(shown(b, "ib0.8001")["pid"], SIGHUP);
    EXPECT_TRUE(eventually([&] { return shown(b, "ib0.8001")["poll"] == "adaptive"; }));
    return shown(b, "ib0.8001")["mtu"].get<size_t>();
  };

  b.ip("link set ib0.8001 mtu 2000");
  EXPECT_EQ(mtu_after_reload(""), 2000);
  EXPECT_EQ(mtu_after_reload("Mode=connected\n"), 2000);
  EXPECT_EQ(mtu_after_reload("MTUBytes=1400\n"), 1400);
  EXPECT_EQ(mtu_after_reload(""), 1496);
  ASSERT_TRUE(done(b.ctl("set ib0.8001 mtu 1300")));
  EXPECT_EQ(mtu_after_reload(""), 1496);
}

TEST_F(Children, ANamesakeInAnotherPartitionIsNotDeleted) {
  const Interface& namesake = lab.start_bare(a, "ib0.8007", "--pkey 0x55");
  EXPECT_TRUE(refused(a.ctl("child del ib0 7"), 2, "is in partition 0x8055"));
  EXPECT_EQ(namesake.show()["carrier"], true);
}

TEST_F(Children, BadUsageStartsNothing) {
  const Words before = lab.leftovers();
  for (const std::string key : {"0", "0x8000", "0x10000", "blue"}) {
    EXPECT_TRUE(refused(a.ctl("child add ib0 " + key), 1, "is not a partition key")) << key;
  }
  for (const std::string words : {"", "add ib0", "make ib0 1", "del ib0 1 2"}) {
    EXPECT_TRUE(refused(a.ctl("child " + words), 1, "child takes add NAME PKEY")) << words;
  }
  EXPECT_TRUE(refused(a.ctl("child add eleven-long 1"), 1, "eleven-long.8001, is over 15"));
  EXPECT_TRUE(refused(a.ctl("child add ib0 1 --pkey=2"), 1, "leave out --pkey"));
  EXPECT_TRUE(refused(a.ctl("child add ib1 1"), 2, "no ipoibd serves 'ib1'"));
  EXPECT_EQ(lab.leftovers(), before);
}

TEST_F(Children, MissingKeyIsTheReasonForNoCarrierUntilItArrives) {
  lab.set_fabric("pkey 0x8001 off");
  Process adding(split(ipoibctl() + " child add ib0 1"), {a.name()});
  ASSERT_TRUE(eventually([&] {
    return contains(a.ctl("show ib0.8001").out, "reason the port is not in partition 0x8001");
  }));
  EXPECT_EQ(shown(a, "ib0.8001")["carrier"], false);
  lab.set_fabric("pkey 0x8001 on");
  EXPECT_TRUE(eventually([&] { return shown(a, "ib0.8001")["carrier"] == true; }));
}

TEST_F(Children, DownStopsThemWhereverTheyAreAndNoOtherDaemon) {
  Interface& namesake = lab.start_bare(b, "ib0", "--guid 0x0002c90300001895");
  for (const char* words : {"ib0 1", "ib0 2", "ib0 3", "ib0.8001 4"}) {
    ASSERT_TRUE(done(a.ctl(fmt::format("child add {}", words))));
  }
  const pid_t killed = shown(a, "ib0.8003")["pid"];
  ::kill(killed, SIGKILL);
  ASSERT_TRUE(eventually([&] { return !is_alive(state_of(killed)); }));
  ASSERT_TRUE(done(a.ctl("child add ib0 3")));
  a.ip("link set ib0.8002 netns " + b.name() + " name moved");
  a.ip("link set ib0 down name renamed");
  ASSERT_TRUE(eventually([&] { return a.ctl("show renamed").status == 0; }));

  EXPECT_TRUE(done(a.ctl("down renamed")));
  EXPECT_EQ(namesake.show()["carrier"], true);
  namesake.daemon.stop();
  EXPECT_EQ(lab.leftovers(), Words{});
}

TEST_F(Children, DoNotKeepTheParentsNamespaceFromEnding) {
  ASSERT_TRUE(done(a.ctl("child add ib0 1")));
  parent.may_fail = true;
  must_run({"ip", "netns", "delete", a.name()});
  EXPECT_TRUE(eventually([&] { return lab.leftovers().empty(); }));
}

// tests/stress/run runs it at full size.
TEST_F(Children, MadeForContainersLeakNothing) {
  const int rounds = std::getenv("IPOIB_STRESS_FULL") != nullptr ? 1000 : 24;
  const auto holdings = [&] {
    Words all = lab.leftovers();
    std::ranges::sort(all);
    const Json port = lab.show_fabric()["ports"];
    all.push_back(port.dump());
    const std::filesystem::directory_iterator open(fmt::format("/proc/{}/fd", parent.daemon.id()));
    all.push_back(std::to_string(std::distance(open, {})));
    return all;
  };
  const Words before = holdings();
  for (int round = 0; round < rounds; ++round) {
    const std::string container = fmt::format("container-{}", round);
    must_run({"ip", "netns", "add", container});
    ASSERT_TRUE(done(a.ctl("child add ib0 1"))) << "in round " << round;
    a.ip("link set ib0.8001 netns " + container);
    must_run({"ip", "netns", "delete", container});
  }
  EXPECT_TRUE(eventually([&] { return holdings() == before; }))
      << testing::PrintToString(holdings()) << testing::PrintToString(before);
  lab.start(b);
  EXPECT_TRUE(a.pings(b.v4()));
}

TEST_F(Children, AnIdleDaemonLetsGoOfADepartedPeersMemory) {
  const auto maps_a_removed_file = [&] {
    std::ifstream maps(fmt::format("/proc/{}/maps", parent.daemon.id()));
    return contains(std::string(std::istreambuf_iterator(maps), {}), ".lanes (deleted)");
  };
  // So that the host's own IPv6 traffic does not wake it.
  a.set("ipv6/conf/all/disable_ipv6", 1);
  lab.start(b, "--datagram-only");
  ASSERT_TRUE(a.pings(b.v4()));
  a.ip("neighbour flush dev ib0");
  std::this_thread::sleep_for(2s);
  ASSERT_TRUE(done(b.ctl("down ib0")));
  EXPECT_TRUE(eventually([&] { return !maps_a_removed_file(); }));
}

using OtherUser = SystemTest;

TEST_F(OtherUser, MayLookButNotChangeOrCapture) {
  const Interface& at_a = lab.start(a);
  lab.start(b);
  ASSERT_TRUE(done(a.ctl("child add ib0 1")));
  const auto as_nobody = [&](const std::string& words) {
    return run(split(lab.public_copy(ipoibctl()) + ' ' + words), {a.name(), kNobody});
  };
  for (const std::string words : {"show", "stats ib0", "showconf ib0", "metrics", "top -c 1 -i 0.1",
                                  "monitor -c 1", "doctor ib0 192.0.2.2"}) {
    const Result result = as_nobody(words);
    EXPECT_EQ(result.status, 0) << words << ": " << result.out << result.err;
    EXPECT_NE(result.out, "") << words;
  }

  const Json before = at_a.show();
  const Words daemons = lab.leftovers();
  for (const std::string words :
       {"set ib0 mode connected", "set ib0 mtu 1500", "set ib0 poll busy", "down ib0",
        "child add ib0 2", "child del ib0 1", "capture ib0 -w -"}) {
    EXPECT_TRUE(refused(as_nobody(words), 2, "try sudo")) << words;
  }
  EXPECT_TRUE(refused(as_nobody("fabric set " + lab.fabric() + " sm off"), 2, lab.fabric()));
  EXPECT_EQ(at_a.show(), before);
  EXPECT_EQ(lab.leftovers(), daemons);
}

}  // namespace
}  // namespace ipoib::lab
