// The command lines that scripts rely on: names, exit statuses, messages and JSON keys.
#include <linux/capability.h>

#include <filesystem>

#include "tests/system/fixture.h"

namespace ipoib::lab {
namespace {

class Commands : public SystemTest {
 protected:
  // Both ways to start a daemon must fail alike, and leave things as they were.
  void expect_refusal(const Words& arguments, int status, std::string_view words,
                      const Launch& launch) {
    const Words before = lab.leftovers();
    for (Words command : {Words{daemon}, Words{control, "up"}}) {
      command.insert(command.end(), arguments.begin(), arguments.end());
      EXPECT_TRUE(refused(run(command, launch), status, words)) << testing::PrintToString(command);
      EXPECT_EQ(lab.leftovers(), before) << testing::PrintToString(command);
    }
  }
  void expect_refusal(const std::string& arguments, int status, std::string_view words) {
    expect_refusal(split(arguments + hca), status, words, {a.name()});
  }

  const std::string daemon = lab.public_copy(ipoibd());
  const std::string control = lab.public_copy(ipoibctl());
  const std::string hca = " --hca soft:" + lab.fabric();
};

TEST_F(Commands, EachBadValueIsNamed) {
  const std::map<std::string, Words> bad_values = {
      {"--mode", {"reliable", "Datagram", "1"}},
      {"--pkey", {"0", "0x8000", "0x10000", "blue", "-1"}},
      {"--mtu", {"67", "65521", "1500x", "-1", "99999999999999999999"}},
      {"--address", {"192.0.2.1/33", "192.0.2/24", "2001:db8::1/129", "224.0.0.1/4", "::/0", "ib"}},
      {"--guid", {"0", "port", "0x10002c90300001895"}},
      {"--send-queue", {"1", "8193", "many"}},
      {"--recv-queue", {"0", "8193"}},
      {"--poll", {"fast"}},
      {"--queues", {"0", "17"}},
      {"--cpus", {"3-2", "0-16", "1024", "2-", "one"}},
      {"--guest-mtu", {"575", "65521"}},
      {"--front", {"tun"}},
      {"--log-level", {"loud"}}};
  for (const auto& [option, values] : bad_values) {
    for (const std::string& value : values) {
      expect_refusal(fmt::format("ib0 {}={}", option, value), 1,
                     fmt::format("{} '{}' is not", option, value));
    }
    for (const char* value : {"", "two\nlines"}) {
      expect_refusal({"ib0", "--hca", "soft:lab", option, value}, 1, option, {a.name()});
    }
  }
}

TEST_F(Commands, BadUsageOfTheDaemon) {
  expect_refusal("", 1, "NAME is required");
  expect_refusal("ib0 ib1", 1, "ib1");
  expect_refusal("ib0 --fast", 1, "--fast");
  expect_refusal("ib0 --mtu 1500 --mtu 1400", 1, "--mtu");
  expect_refusal("ib0 --mtu 4093", 1, "--mode connected");
  expect_refusal("ib0 --queues 2 --cpus 0", 1, "one CPU for each queue");
  expect_refusal("ib0 --vdev net_null0", 1, "--front dpdk");
  expect_refusal("ib0 --front dpdk --eal=--no-huge", 1, "needs a device");
  expect_refusal("ib0 --front dpdk --vdev net_null0 --netns left", 1, "cannot go with");
  expect_refusal("ib0 --mode connected --datagram-only", 1, "cannot go with");
  expect_refusal("ib0 --mtu 1279 --address 2001:db8::1/64", 1, "at least 1280");
  expect_refusal(split("ib0" + hca + " --mode"), 1, "--mode", {a.name()});
  expect_refusal(split("ib0 --hca absent_0/1 --guid 0x0002c90300000001"), 1, "--guid", {a.name()});
  for (const char* name :
       {"sixteen-letters-", "a/b", "ib0:1", "ib%d", "..", "all", "default", "a b", "", "\x1b[2J"}) {
    expect_refusal({name, "--hca", "soft:lab"}, 1, "cannot name an interface", {a.name()});
  }
  for (const char* port : {"soft:", "soft:../lab", "soft:a b"}) {
    expect_refusal({"ib0", "--hca", port}, 1, "cannot name a soft fabric", {a.name()});
  }
}

TEST_F(Commands, BadUsageOfTheControlProgram) {
  EXPECT_TRUE(refused(a.ctl(""), 1, "a command is needed"));
  EXPECT_TRUE(refused(a.ctl("dance"), 1, "dance"));
  EXPECT_TRUE(refused(a.ctl("--loud show"), 1, "--loud"));
  EXPECT_TRUE(refused(a.ctl("show ib0 ib1"), 1, "ib1"));
  for (const std::string command : {"down", "stats", "neigh", "paths", "groups", "conns"}) {
    EXPECT_TRUE(refused(a.ctl(command), 1, "NAME is required"));
    EXPECT_TRUE(refused(a.ctl(command + " ib0"), 2, "no ipoibd serves 'ib0'"));
  }
  EXPECT_TRUE(refused(a.ctl("show lo"), 2, "no ipoibd serves 'lo'"));
  // As from a script whose variable is not set.
  EXPECT_TRUE(refused(run({control, "show", ""}, {a.name()}), 2, "no ipoibd serves ''"));
}

TEST_F(Commands, MissingPortSuggestsASoftFabric) {
  expect_refusal(split("ib0 --hca absent_0/1"), 2, "soft:", {a.name()});
}

TEST_F(Commands, MissingNamespace) {
  expect_refusal("ib0 --netns absent", 2, "no network namespace 'absent'");
  expect_refusal("ib0 --netns ../../proc/self/ns/net", 2, "no network namespace");
  expect_refusal("ib0 --netns ..", 2, "no network namespace");
}

TEST_F(Commands, TakenName) {
  const Interface& first = lab.start(a);
  a.ip("tuntap add tap0 mode tap");
  for (const std::string name : {"ib0", "lo", "tap0"}) {
    expect_refusal(name, 2, name + " exists already");
    expect_refusal(split(name + hca + " --netns " + a.name()), 2, name + " exists already", {});
  }
  lab.start(b);
  EXPECT_TRUE(b.pings(a.v4()));
  EXPECT_EQ(first.show()["pid"], first.daemon.id());
}

TEST_F(Commands, MissingPrivilege) {
  const Words here = split("ib0" + hca);
  const Words there = split("ib0" + hca + " --netns " + b.name());
  for (const Words& arguments : {here, there}) {
    expect_refusal(arguments, 2, "run as root", {a.name(), kNobody});
    expect_refusal(arguments, 2, "CAP_NET_ADMIN", {.netns = a.name(), .without = {CAP_NET_ADMIN}});
  }
  expect_refusal(there, 2, "CAP_SYS_ADMIN", {.netns = a.name(), .without = {CAP_SYS_ADMIN}});
  expect_refusal(there, 2, "CAP_NET_BROADCAST",
                 {.netns = a.name(), .without = {CAP_NET_BROADCAST}});
}

TEST_F(Commands, AddressThatTheKernelRefuses) {
  a.set("ipv6/conf/default/disable_ipv6", 1);
  expect_refusal("ib0 --address 2001:db8::1/64", 2, "check that IPv6 is enabled");
  lab.start_bare(a, "ib0", "--address 192.0.2.1/24");
  lab.start(b);
  EXPECT_TRUE(a.pings(b.v4()));
}

TEST_F(Commands, BadRuntimeDirectory) {
  ::setenv("IPOIB_RUNTIME_DIR", "run", 1);
  expect_refusal("ib0", 1, "IPOIB_RUNTIME_DIR must be an absolute path");
  ::setenv("IPOIB_RUNTIME_DIR", (lab.scratch() + '/' + std::string(100, 'x')).c_str(), 1);
  expect_refusal("ib0", 1, "IPOIB_RUNTIME_DIR is too long");
  ::setenv("IPOIB_RUNTIME_DIR", (lab.scratch() + "/no/parent").c_str(), 1);
  expect_refusal("ib0", 2, "set IPOIB_RUNTIME_DIR");
}

TEST_F(Commands, HelpAndVersionNeedNoPrivilege) {
  const std::map<std::string, std::string> expected = {
      {daemon + " --help", "--send-queue"},     {daemon + " --version", "ipoibd "},
      {control + " --help", "conns"},           {control + " --version", "ipoibctl "},
      {control + " up --help", "--send-queue"}, {control + " stats --help", "NAME"}};
  for (const auto& [command, words] : expected) {
    const Result result = run(split(command), {a.name(), kNobody});
    EXPECT_EQ(result.status, 0) << command;
    EXPECT_TRUE(contains(result.out, words)) << result.out;
    EXPECT_EQ(result.err, "");
  }
  EXPECT_EQ(lab.leftovers(), Words{});
}

TEST_F(Commands, UpReturnsWithCarrierAndDownWhenAllIsGone) {
  for (int round = 0; round < 5; ++round) {
    const Result up = a.ctl("up ib0 --address 192.0.2.1/24" + hca);
    ASSERT_EQ(up.status, 0) << up.err;
    EXPECT_EQ(up.out + up.err, "");
    EXPECT_TRUE(contains(a.ip("link show ib0"), "LOWER_UP"));
    ASSERT_EQ(a.ctl("up ib0 --address 192.0.2.2/24 --netns " + b.name() + hca).status, 0);
    EXPECT_EQ(a.run("ping -n -c 1 -W 15 192.0.2.2").status, 0);

    for (const Host* host : {&a, &b}) {
      const Result down = host->ctl("down ib0");
      EXPECT_EQ(down.status, 0);
      EXPECT_EQ(down.out + down.err, "");
    }
    EXPECT_EQ(lab.leftovers(), Words{});
  }
}

TEST_F(Commands, AHealthyStartDropsNothing) {
  // On any interface, Linux may send an MLD report before there is carrier, and count it.
  a.set("ipv6/conf/default/disable_ipv6", 1);
  for (int round = 0; round < 10; ++round) {
    ASSERT_EQ(a.ctl("up ib0 --address 192.0.2.1/24" + hca).status, 0);
    const auto stats = [&] { return Json::parse(a.ctl("--json stats ib0").out); };
    // The host's answer about its address.
    ASSERT_TRUE(eventually([&] { return stats().at("tx_local") >= 1; }));
    EXPECT_EQ(stats().at("tx_drop_host_queue"), 0) << "round " << round;
    ASSERT_EQ(a.ctl("down ib0").status, 0);
  }
}

TEST_F(Commands, UpWorksWithItsStandardStreamsClosed) {
  EXPECT_EQ(run({"sh", "-c", control + " up ib0" + hca + " <&- >&- 2>&-"}, {a.name()}).status, 0);
  EXPECT_EQ(a.ctl("down ib0").status, 0);
}

TEST_F(Commands, MacIsTheSameHoweverTheDaemonReachesTheNamespace) {
  Interface& from_outside = lab.start_bare(a, "ib0", "");
  const Json mac = from_outside.show()["mac"];
  from_outside.daemon.stop();
  EXPECT_EQ(lab.start_bare(a, "ib0", "", {a.name()}).show()["mac"], mac);
  EXPECT_NE(lab.start_bare(a, "ib1", "").show()["mac"], mac);
}

TEST_F(Commands, DaemonsThatStartTogetherShareOneFabric) {
  std::deque<Process> starting;
  for (int index = 0; index < 8; ++index) {
    starting.emplace_back(split(fmt::format("{} up ib{} --guid 0x0002c9030000000{} --netns {}{}",
                                            control, index, index, a.name(), hca)));
  }
  for (Process& up : starting) EXPECT_EQ(up.wait().status, 0) << up.err();
  std::map<int, std::string> by_lid;
  for (const Json& shown : Json::parse(a.ctl("-j show").out)) by_lid[shown["lid"]] = shown["name"];
  EXPECT_EQ(by_lid.size(), starting.size());
  for (const auto& [lid, name] : by_lid) EXPECT_EQ(a.ctl("down " + name).status, 0);
  EXPECT_EQ(lab.leftovers(), Words{});
}

TEST_F(Commands, InterfaceMayHaveACommandsName) {
  for (const std::string name : {"show", "up", "down"}) {
    ASSERT_EQ(a.ctl("up " + name + hca).status, 0);
    EXPECT_TRUE(a.ctl("show " + name).out.starts_with(name + ": datagram mode")) << name;
    EXPECT_EQ(a.ctl("stats " + name).status, 0) << name;
    EXPECT_EQ(a.ctl("down " + name).status, 0) << name;
  }
  EXPECT_EQ(lab.leftovers(), Words{});
}

TEST_F(Commands, TakeWhatUsersOfIpType) {
  lab.start(a);
  lab.start(b);
  ASSERT_TRUE(a.pings(b.v4()));
  for (const char* words : {"neigh", "nei sh dev ib0", "neighbor show", "neighbour ib0"}) {
    EXPECT_TRUE(contains(a.ctl(words).out, b.v4())) << words;
  }
  EXPECT_TRUE(contains(a.ctl("help child").out, "--send-queue"));
  EXPECT_EQ(a.ctl("fab se soft:" + lab.fabric() + " conge on").status, 0);
  EXPECT_TRUE(contains(a.ctl("fabric sh soft:" + lab.fabric()).out, "congestion"));
  EXPECT_TRUE(refused(a.ctl("fabric set " + lab.fabric() + " sm o"), 1, "could be off or on"));
  EXPECT_EQ(a.ctl("fabric set " + lab.fabric() + " congestion of").status, 0);
  EXPECT_FALSE(contains(a.ctl("fabric show " + lab.fabric()).out, "congestion"));

  lab.start_bare(a, "show", "");
  EXPECT_TRUE(refused(a.ctl("stats"), 1, "several: ib0, show"));
  EXPECT_EQ(a.ctl("neigh show").status, 0);
  EXPECT_TRUE(contains(a.ctl("neigh show ib0").out, b.v4()));
}

TEST_F(Commands, ShowHasItsKeysAndSeesOnlyItsOwnNamespace) {
  EXPECT_EQ(a.ctl("--json show").out, "[]\n");
  lab.start(a, "--mode connected --mtu 9000 --pkey 10 --guid 0x0002c90300001895");
  lab.start_bare(a, "ib1", "");
  lab.start(b);
  a.ip("tuntap add tap0 mode tap user 0");
  EXPECT_EQ(Json::parse(b.ctl("show -j").out).size(), 1);

  const Json all = Json::parse(a.ctl("--json show").out);
  ASSERT_EQ(all.size(), 2);
  const Json expected = {
      {"name", "ib0"}, {"mode", "connected"},          {"mtu", 9000},      {"carrier", true},
      {"reason", ""},  {"guid", "0x0002c90300001895"}, {"pkey", "0x800a"}, {"lid", 2}};
  for (const auto& item : expected.items()) EXPECT_EQ(all[0].at(item.key()), item.value());
  const uint32_t qpn = all[0].at("qpn");
  EXPECT_EQ(all[0].at("hwaddr"),
            fmt::format("80:{:02x}:{:02x}:{:02x}:fe:80:00:00:00:00:00:00:00:02:c9:03:00:00:18:95",
                        qpn >> 16U, qpn >> 8U & 0xffU, qpn & 0xffU));
  EXPECT_EQ(all[1].at("mode"), "datagram");
  EXPECT_EQ(all[1].at("mtu"), 2044);
  EXPECT_EQ(all[1].at("pkey"), "0xffff");
}

TEST_F(Commands, ReportsAgreeInJsonAndText) {
  const Interface& at_a = lab.start(a, "--mode connected");
  const Json peer = lab.start(b).show();
  ASSERT_TRUE(a.pings("-s 9000 " + b.v4()));

  const Json stats = at_a.ask("stats");
  for (const char* key : {"tx_packets", "rx_packets", "tx_posted", "tx_completed", "tx_backlog",
                          "tx_queue_stops", "tx_queue_wakes", "tx_drop_host_queue"}) {
    EXPECT_TRUE(stats.contains(key)) << key;
  }
  const std::string text = a.ctl("stats ib0").out;
  for (const auto& item : stats.items()) {
    EXPECT_TRUE(item.value().is_number_unsigned() && contains(text, item.key())) << item.key();
  }

  const std::vector<std::tuple<std::string, std::string, std::string>> rows = {
      {"show", "hwaddr", at_a.show()["hwaddr"]},
      {"neigh", "hwaddr", peer["hwaddr"]},
      {"paths", "gid", peer["gid"]},
      {"groups", "mgid", "ff12:401b:ffff::ffff:ffff"},
      {"conns", "state", "established"}};
  for (const auto& [report, key, value] : rows) {
    EXPECT_TRUE(at_a.ask(report).is_array()) << report;
    EXPECT_TRUE(at_a.find(report, key, value).is_object()) << report;
    EXPECT_TRUE(contains(a.ctl(report + " ib0").out, value)) << report;
  }
}

TEST_F(Commands, FramesThatTheKernelDropsAreCounted) {
  Interface& at_a = lab.start(a);
  a.ip("link set ib0 txqueuelen 90");
  // With back-pressure it is the qdisc that drops.
  ASSERT_EQ(a.run("tc qdisc replace dev ib0 root pfifo limit 10").status, 0);
  const UdpSocket sender(a.name(), a.v4());
  at_a.daemon.pause();
  for (int count = 0; count < 300; ++count) sender.send_to("192.0.2.255", "x");
  at_a.daemon.resume();
  const uint64_t dropped = at_a.count("tx_drop_host_queue");
  EXPECT_GE(dropped, 200);
  EXPECT_LE(dropped, 300);
  ASSERT_EQ(a.run("tc qdisc delete dev ib0 root").status, 0);
  EXPECT_GE(at_a.count("tx_drop_host_queue"), dropped);
}

TEST_F(Commands, InstalledPairRunsFromItsPrefix) {
  const std::string prefix = lab.scratch() + "/prefix";
  must_run({CMAKE_PATH, "--install", BUILD_DIRECTORY, "--prefix", prefix});
  const std::string installed = prefix + "/bin/ipoibctl";
  must_run(split(installed + " up ib0 --address 192.0.2.1/24" + hca), {a.name()});
  lab.start(b);
  EXPECT_TRUE(b.pings(a.v4()));

  const int process = Json::parse(must_run({installed, "-j", "show"}, {a.name()}))[0]["pid"];
  EXPECT_EQ(std::filesystem::read_symlink(fmt::format("/proc/{}/exe", process)),
            prefix + "/bin/ipoibd");
  must_run({installed, "down", "ib0"}, {a.name()});
}

}  // namespace
}  // namespace ipoib::lab
