// The commands that change things: set, child, neigh flush and down, and who may give them.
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
  const std::map<std::string, std::string> mistakes = {
      {"", "a setting is needed"},
      {"mtu", "mtu needs a value"},
      {"speed 10", "no setting 'speed'"},
      {"mode fast", "datagram, connected"},
      {"poll often", "event, adaptive, busy"},
      {"log-level loud", "debug, info, warning"},
      {"mtu 67", "from 68 to 65520"},
      {"mtu 1500x", "from 68 to 65520"},
      {"mtu 1279", "at least 1280"},
      {"mtu 4093", "set mode connected"},
      {"poll busy mtu 1500 mode fast", "mode 'fast'"},
      {"poll busy mode datagram mtu 4093", "mtu 4093"}};
  for (const auto& [words, message] : mistakes) {
    EXPECT_TRUE(refused(a.ctl("set ib0 " + words), 1, message)) << words;
  }
  EXPECT_TRUE(
      refused(run({ipoibctl(), "set", "ib0", "mtu", "1500\n"}, {a.name()}), 1, "1500\\x0a"));
  EXPECT_TRUE(refused(run({ipoibctl(), "set", "ib0", "mtu", "1500 poll busy"}, {a.name()}), 1,
                      "mtu '1500\\x20poll"));
  EXPECT_TRUE(refused(a.ctl("set ib0 poll busy mode connected"), 2, "--datagram-only"));
  EXPECT_EQ(at_a.show(), before);
}

TEST_F(Set, SeveralSettingsAreJudgedTogetherInAnyOrder) {
  const Interface& at_a = lab.start(a);
  const auto after = [&](const std::string& words) {
    EXPECT_TRUE(done(a.ctl("set " + words)));
    const Json now = at_a.show();
    return fmt::format("{} {} {}", now["mode"].get<std::string>(), now["mtu"].get<size_t>(),
                       now["poll"].get<std::string>());
  };
  EXPECT_EQ(after("ib0 mtu 9000 mode connected"), "connected 9000 adaptive");
  EXPECT_TRUE(refused(a.ctl("set mtu 8000 mode datagram"), 1, "mtu 8000 is above"));
  EXPECT_EQ(after("mt 1500 mo d p e"), "datagram 1500 event");
  EXPECT_EQ(after("mode connected mtu 20000 dev ib0"), "connected 20000 event");
  EXPECT_EQ(after("dev ib0 mtu a mode datagram"), "datagram 2044 event");
}

TEST_F(Set, LogLevelTakesEffectAtOnce) {
  const Interface& at_a = lab.start(a);
  for (const char* words : {"log-level warning", "mtu 1400", "log-level info", "mtu 1500"}) {
    ASSERT_TRUE(done(a.ctl(fmt::format("set {}", words))));
  }
  ASSERT_TRUE(eventually([&] { return contains(at_a.daemon.err(), "set mtu 1500"); }));
  EXPECT_FALSE(contains(at_a.daemon.err(), "set mtu 1400"));
  ASSERT_TRUE(done(a.ctl("set log debug")));
  EXPECT_TRUE(contains(a.ctl("showconf").out, "LogLevel=debug"));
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
  EXPECT_TRUE(refused(a.ctl("child add ib0"), 1, "PKEY is required"));
  EXPECT_TRUE(refused(a.ctl("child make ib0 1"), 1, "'make' is not add, del or list"));
  EXPECT_TRUE(refused(a.ctl("child del ib0 1 2"), 1, "'2' was not expected"));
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

TEST_F(Children, AreListedWhereverTheyAre) {
  EXPECT_EQ(a.ctl("-j child list").out, "[]\n");
  ASSERT_TRUE(done(a.ctl("child add 1")));
  ASSERT_TRUE(done(a.ctl("child add 2")));
  lab.start_bare(a, "ib0.8007", "--pkey 7");
  a.ip("link set ib0.8002 netns " + b.name() + " name net1");
  ASSERT_TRUE(eventually([&] { return b.ctl("show net1").status == 0; }));

  Words listed;
  for (const Json& row : Json::parse(a.ctl("-j child list dev ib0").out)) {
    for (const char* key : {"name", "parent", "pkey", "netns"}) listed.push_back(row.at(key));
  }
  EXPECT_EQ(listed, (Words{"ib0.8001", "ib0", "0x8001", "", "net1", "ib0", "0x8002", b.name()}));
  EXPECT_TRUE(contains(a.ctl("child list").out, b.name()));
  EXPECT_TRUE(done(a.ctl("child del 1")));
  EXPECT_EQ(Json::parse(a.ctl("-j child list").out).size(), 1);
  EXPECT_TRUE(refused(a.ctl("child list ib1"), 2, "no ipoibd serves 'ib1'"));
}

TEST_F(Children, DoNotKeepTheParentsNamespaceFromEnding) {
  ASSERT_TRUE(done(a.ctl("child add ib0 1")));
  parent.may_fail = true;
  must_run({"ip", "netns", "delete", a.name()});
  EXPECT_TRUE(eventually([&] { return lab.leftovers().empty(); }));
}

// tests/stress/run runs it at full size.
TEST_F(Children, H5_MadeForContainersLeakNothing) {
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

using Flush = SystemTest;

TEST_F(Flush, ForgetsNeighboursAndPathsAndKeepsWhatWasConfigured) {
  const Interface& at_a = lab.start(a);
  lab.start(b);
  // The kernel forgets the neighbours of an interface with no carrier.
  a.ip("link add other type veth peer other-end");
  a.ip("link set other-end up");
  a.ip("link set other up");
  a.ip("neigh add 198.51.100.9 lladdr 02:00:00:00:00:09 nud stale dev other");
  a.ip("neigh add 192.0.2.9 lladdr 02:00:00:00:00:09 nud permanent dev ib0");
  ASSERT_TRUE(a.pings(b.v4()));
  ASSERT_TRUE(a.pings(b.v6()));
  ASSERT_EQ(at_a.ask("neigh").size(), 1);
  ASSERT_EQ(at_a.ask("paths").size(), 1);

  // The peer's announcements would teach us again.
  b.ip("link set ib0 down");
  ASSERT_TRUE(
      eventually([&] { return b.ctl("show").out.find("NO CARRIER") != std::string::npos; }));
  ASSERT_TRUE(done(a.ctl("neigh flush dev ib0")));
  EXPECT_EQ(at_a.ask("neigh"), Json::array());
  EXPECT_EQ(at_a.ask("paths"), Json::array());
  const std::string kernels = a.ip("neigh show");
  for (const std::string& gone : {b.v4(), b.v6()}) EXPECT_FALSE(contains(kernels, gone)) << kernels;
  for (const char* kept : {"192.0.2.9", "198.51.100.9"}) EXPECT_TRUE(contains(kernels, kept));

  b.ip("link set ib0 up");
  EXPECT_TRUE(a.pings(b.v4()));
  EXPECT_EQ(at_a.ask("neigh").size(), 1);
  EXPECT_EQ(at_a.ask("paths").at(0).at("state"), "ready");
}

TEST_F(Flush, TrafficResumesForThoseWhoKeepTheOldMac) {
  const Interface& at_a = lab.start(a);
  lab.start(b);
  b.ip("address add 203.0.113.1/32 dev lo");
  b.set("ipv4/conf/all/arp_ignore", 1);
  ASSERT_TRUE(a.pings(b.v4()));
  // The guest never asks for its gateway, and nobody answers for what lies behind that.
  const Host& guest = lab.add_host();
  a.ip("link add link ib0 name eth0 netns " + guest.name() + " type macvlan mode bridge");
  guest.ip("address add 192.0.2.50/24 dev eth0");
  guest.ip("link set eth0 up");
  guest.ip(fmt::format("neigh add {} lladdr {} nud permanent dev eth0", b.v4(),
                       at_a.ask("neigh").at(0).at("mac").get<std::string>()));
  guest.ip("route add default via " + b.v4());
  ASSERT_TRUE(guest.pings("203.0.113.1"));

  ASSERT_TRUE(done(a.ctl("neigh flush all")));
  EXPECT_TRUE(guest.pings("203.0.113.1"));
  EXPECT_TRUE(eventually([&] { return at_a.ask("neigh").size() == 1; }));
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
                                  "monitor -c 1", "child list", "doctor ib0 192.0.2.2"}) {
    const Result result = as_nobody(words);
    EXPECT_EQ(result.status, 0) << words << ": " << result.out << result.err;
    EXPECT_NE(result.out, "") << words;
  }

  const Json before = at_a.show();
  const Words daemons = lab.leftovers();
  for (const std::string words :
       {"set ib0 mode connected", "set ib0 mtu 1500", "set ib0 poll busy", "down ib0",
        "child add ib0 2", "child del ib0 1", "capture ib0 -w -", "neigh flush ib0",
        "set ib0 log-level debug"}) {
    EXPECT_TRUE(refused(as_nobody(words), 2, "try sudo")) << words;
  }
  EXPECT_TRUE(refused(as_nobody("fabric set " + lab.fabric() + " sm off"), 2, lab.fabric()));
  EXPECT_EQ(at_a.show(), before);
  EXPECT_EQ(lab.leftovers(), daemons);
}

}  // namespace
}  // namespace ipoib::lab
