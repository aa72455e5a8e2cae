// `ipoibctl fabric`: what it shows, what it refuses, and that its faults bite and heal.
#include <filesystem>

#include "datapath/hca/soft/shm/fabric_directory.h"
#include "tests/system/fixture.h"

namespace ipoib::lab {
namespace {

namespace fs = std::filesystem;

constexpr const char* kGuidA = "0x0002c90300000001";
constexpr const char* kGuidB = "0x0002c90300000002";

Json row_of(const Json& rows, const std::string& key, const std::string& value) {
  for (const Json& row : rows) {
    if (row.at(key) == value) return row;
  }
  return nullptr;
}

class FabricCommand : public SystemTest {
 protected:
  Result set(const std::string& change) {
    return a.ctl(fmt::format("fabric set {} {}", lab.fabric(), change));
  }
  Result show() { return a.ctl("fabric show " + lab.fabric()); }
  Json fault(const std::string& name) { return row_of(lab.show_fabric()["faults"], "name", name); }
  Interface& start() { return lab.start(a, fmt::format("--guid {}", kGuidA)); }
};

TEST_F(FabricCommand, HelpListsEveryFaultAndNeedsNoPrivilege) {
  const Result help = run({lab.public_copy(ipoibctl()), "fabric", "set", "--help"}, {"", kNobody});
  EXPECT_EQ(help.status, 0);
  for (const soft::FaultInfo& info : soft::kFaults) {
    EXPECT_TRUE(contains(help.out, fmt::format("  {} ", info.name))) << info.name;
    EXPECT_TRUE(contains(help.out, info.effect)) << info.name;
  }
  EXPECT_TRUE(contains(a.ctl("--help").out, "fabric"));
}

TEST_F(FabricCommand, BadWordsAreRefusedBeforeTheFabricIsLookedFor) {
  for (const std::string change : {"sm",
                                   "sm maybe",
                                   "sm off on",
                                   "port 1",
                                   "port zz down",
                                   "port 0x0 up",
                                   "port 0x1 sideways",
                                   "mtu 1500",
                                   "mtu 16384",
                                   "path-mtu 0",
                                   "hop-limit 256",
                                   "hop-limit -1",
                                   "lmc 6",
                                   "lmc",
                                   "port-speed 800",
                                   "port-speed 7gbit",
                                   "port-speed off",
                                   "path-speed 0gbit",
                                   "grh on",
                                   "grh required zz",
                                   "congestion 1",
                                   "lids",
                                   "pkey 0x8000 off",
                                   "pkey 1",
                                   "pkey 1 off zz",
                                   "clear all",
                                   "loss",
                                   "loss -1",
                                   "loss 101",
                                   "loss nan",
                                   "loss inf",
                                   "loss 5ms",
                                   "loss 0.00001",
                                   "loss 1 2",
                                   "loss on",
                                   "delay 5",
                                   "delay 11s",
                                   "delay 5%",
                                   "delay ms",
                                   "delay 0.1us",
                                   "no-mlids 1"}) {
    EXPECT_TRUE(refused(set(change), 1, split(change)[0] + " takes ")) << change;
  }
  EXPECT_TRUE(refused(set("gremlins\x1b on"), 1, "no setting 'gremlins\\x1b'"));
  for (const std::string words : {"", "show", "show one two", "set one", "mend one sm on"}) {
    EXPECT_TRUE(refused(a.ctl("fabric " + words), 1, "fabric --help")) << words;
  }
  EXPECT_TRUE(refused(a.ctl("fabric show ../etc"), 1, "cannot name a soft fabric"));
}

TEST_F(FabricCommand, AbsentOrDeadFabricIsRefusedAndNoneIsMade) {
  EXPECT_TRUE(refused(show(), 2, "no daemon on a soft fabric"));
  EXPECT_TRUE(refused(set("sm off"), 2, "no daemon on a soft fabric"));
  EXPECT_EQ(lab.leftovers(), Words{});

  Interface& killed = start();
  killed.may_fail = true;
  killed.daemon.stop(SIGKILL);
  EXPECT_TRUE(refused(set("sm off"), 2, "no daemon on a soft fabric"));

  Interface& next = start();
  const soft::FabricVisit visit(lab.fabric());
  next.daemon.stop();
  EXPECT_FALSE(fs::exists(soft::fabric_path(lab.fabric())));
}

TEST_F(FabricCommand, OnlyTheOwnerMayUseIt) {
  start();
  const Words command = {lab.public_copy(ipoibctl()), "fabric", "set", lab.fabric(), "sm", "off"};
  EXPECT_TRUE(refused(run(command, {"", kNobody}), 2, "user 65534 has no daemon"));

  const std::string path = soft::fabric_path(lab.fabric());
  fs::permissions(path, fs::perms{0770});
  EXPECT_TRUE(refused(run(command), 2, "is not private"));
  fs::permissions(path, fs::perms{0700});
  EXPECT_EQ(lab.show_fabric()["sm"], "on");
}

TEST_F(FabricCommand, ShowsPortsAndGroupsAsTheDaemonsSeeThem) {
  Interface& at_a = start();
  lab.start_bare(a, "ib1", fmt::format("--guid {} --pkey 5", kGuidA));
  Interface& at_b = lab.start(b, fmt::format("--guid {}", kGuidB));
  Json fabric = lab.show_fabric();
  const auto port = [](const char* guid, const Interface& interface, int count) {
    return Json{
        {"guid", guid}, {"lid", interface.show()["lid"]}, {"state", "up"}, {"interfaces", count}};
  };
  EXPECT_EQ(fabric["ports"], Json({port(kGuidA, at_a, 2), port(kGuidB, at_b, 1)}));

  Json ours = at_a.find("groups", "address", "255.255.255.255");
  Json group = row_of(fabric["groups"], "mgid", ours["mgid"]);
  EXPECT_EQ(group["mlid"], ours["mlid"]);
  EXPECT_EQ(group["mtu"], 2048);
  EXPECT_EQ(group["members"], Json::array({kGuidA, kGuidB}));
  group = row_of(fabric["groups"], "mgid", "ff12:401b:8005::ffff:ffff");
  EXPECT_EQ(group["pkey"], "0x8005");
  EXPECT_EQ(group["members"], Json::array({kGuidA}));
  for (const char* part : {"sm on, mtu 2048", kGuidB, "ff12:401b:8005::ffff:ffff"}) {
    EXPECT_TRUE(contains(show().out, part)) << part;
  }

  at_b.may_fail = true;
  at_b.daemon.stop(SIGKILL);
  EXPECT_FALSE(contains(lab.show_fabric().dump(), kGuidB));
}

TEST_F(FabricCommand, EveryFaultIsSetByItsNameAndCleared) {
  // It has nothing to do, and so meets no fault.
  start().daemon.pause();
  const soft::FabricVisit visit(lab.fabric());
  const auto expect_level = [&](const soft::FaultInfo& info, const char* value, uint32_t level,
                                const char* shown) {
    lab.set_fabric(fmt::format("{} {}", info.name, value));
    EXPECT_EQ(visit.subnet().faults.levels[raw(info.fault)], level) << info.name;
    EXPECT_EQ(fault(std::string(info.name))["setting"], shown) << info.name;
  };
  for (const soft::FaultInfo& info : soft::kFaults) {
    if (info.unit == soft::FaultUnit::kChance) expect_level(info, "2.5", 25'000, "2.5%");
    if (info.unit == soft::FaultUnit::kTime) expect_level(info, "5ms", 5'000, "5ms");
    if (info.unit == soft::FaultUnit::kSwitch) expect_level(info, "on", 1, "on");
  }
  const soft::FaultInfo& loss = soft::kFaults[raw(soft::Fault::kLoss)];
  const soft::FaultInfo& delay = soft::kFaults[raw(soft::Fault::kDelay)];
  expect_level(loss, "0.0001%", 1, "0.0001%");
  expect_level(loss, "0", 0, "off");
  expect_level(delay, "1.5ms", 1'500, "1500us");
  expect_level(delay, "10s", 10'000'000, "10000ms");
  EXPECT_TRUE(contains(show().out, "delay                 10000ms"));

  lab.set_fabric("clear");
  for (const auto& level : visit.subnet().faults.levels) EXPECT_EQ(level, 0U);
}

TEST_F(FabricCommand, RateNeedsAPlainUnitAndHasBounds) {
  for (const std::string value :
       {"", "100", "100m", "100mb", "100mbps", "1Gbps", "gbit", "-1gbit", "1e3mbit", "nangbit",
        "1.2.3gbit", "999kbit", "100.1gbit", "1 gbit", "on"}) {
    EXPECT_TRUE(refused(set("rate " + value), 1, "rate takes 1mbit to 100gbit")) << value;
  }
}

TEST_F(FabricCommand, RateIsSetShownAndCleared) {
  start();
  const soft::FabricVisit visit(lab.fabric());
  const auto expect_rate = [&](const std::string& change, uint32_t kbits,
                               const std::string& shown) {
    lab.set_fabric(change);
    EXPECT_EQ(visit.subnet().rate, kbits) << change;
    EXPECT_EQ(lab.show_fabric()["rate"], shown) << change;
    const std::string part = kbits != 0 ? ", rate " + shown : "";
    EXPECT_TRUE(contains(show().out, "mtu 2048" + part + ", discards")) << change;
  };
  expect_rate("rate 100mbit", 100'000, "100mbit");
  expect_rate("rate off", 0, "off");
  expect_rate("rate 2.5gbit", 2'500'000, "2.5gbit");
  expect_rate("rate 0", 0, "off");
  expect_rate("rate 1000kbit", 1'000, "1mbit");
  expect_rate("rate 1gibit", 1'073'742, "1.073742gbit");
  expect_rate("rate 100gbit", 100'000'000, "100gbit");
  expect_rate("rate 10Gbit", 10'000'000, "10gbit");
  expect_rate("clear", 0, "off");
}

TEST_F(FabricCommand, TraitsAndMembershipsAreSetShownAndCleared) {
  start();
  const Json before = lab.show_fabric();
  for (const std::string change : {"congestion on", "hop-limit 255", "lmc 5", "path-mtu 10240",
                                   "port-speed 1200gbit", "path-speed 2.5gbit"}) {
    lab.set_fabric(change);
    const Words words = split(change);
    EXPECT_EQ(row_of(lab.show_fabric()["traits"], "name", words[0])["setting"], words[1]);
    EXPECT_TRUE(contains(show().out, fmt::format("{:22}{}\n", words[0], words[1]))) << change;
  }
  lab.set_fabric("pkey 5 off");
  lab.set_fabric("pkey 5 limited");
  lab.set_fabric("grh required");
  EXPECT_EQ(lab.show_fabric()["exclusions"], Json::array());
  EXPECT_EQ(lab.show_fabric()["limited"], Json::parse(R"([{"pkey":"0x8005","guid":null}])"));
  EXPECT_TRUE(contains(show().out, "GRH REQUIRED BY\nevery port"));
  EXPECT_TRUE(refused(set(fmt::format("pkey 5 on {}", kGuidA)), 2, "limited for every port"));
  EXPECT_TRUE(refused(set(fmt::format("grh optional {}", kGuidA)), 2, "every port requires"));

  lab.set_fabric("clear");
  for (const char* key : {"traits", "limited", "grh_required"}) {
    EXPECT_EQ(lab.show_fabric()[key], before.at(key)) << key;
  }
}

TEST_F(FabricCommand, ChangeThatTheFabricCannotTakeIsRefused) {
  start();
  EXPECT_TRUE(refused(set("port 0x77 down"), 2, "no port 0x0000000000000077"));
  EXPECT_TRUE(refused(set("pkey 1 off 0x77"), 2, "no port"));
  for (size_t key = 1; key <= soft::kMaxExclusions; ++key) {
    lab.set_fabric(fmt::format("pkey {} off", key));
  }
  EXPECT_TRUE(refused(set("pkey 100 off"), 2, "the limit"));
  EXPECT_TRUE(refused(set(fmt::format("pkey 1 on {}", kGuidA)), 2, "off for every port"));
  EXPECT_EQ(lab.show_fabric()["exclusions"].size(), soft::kMaxExclusions);
}

TEST_F(FabricCommand, GarbageInSharedMemoryIsNeverFollowed) {
  Interface& at_a = start();
  at_a.daemon.pause();
  at_a.may_fail = true;
  const soft::FabricVisit visit(lab.fabric());
  auto* const bytes = reinterpret_cast<char*>(&visit.subnet());
  const size_t size = offsetof(soft::Subnet, memberships) + sizeof visit.subnet().memberships[0];
  for (const std::string& garbage : {std::string(size, '\xff'), pattern(size)}) {
    garbage.copy(bytes, size);
    EXPECT_EQ(show().status, 0);
    // With a seat to lead to them, the port's memberships are read too.
    visit.subnet().seats[0].port = 0;
    EXPECT_EQ(lab.show_fabric()["groups"], Json::array());
    EXPECT_EQ(set("clear").status, 0);
  }
  at_a.daemon.stop(SIGKILL);
}

class FabricFault : public ModeTest {
 protected:
  void SetUp() override {
    at_a.wait_until_ready();
    at_b.wait_until_ready();
    ASSERT_TRUE(a.pings(b.v4()));
  }

  bool is_cut_off() { return a.run("ping -n -c 1 -W 0.2 " + b.v4()).status != 0; }
  uint64_t strikes(const std::string& name) {
    return row_of(lab.show_fabric()["faults"], "name", name).at("strikes");
  }
  static bool loses_carrier(const Interface& interface, std::string_view why) {
    return eventually([&] { return contains(interface.show()["reason"].get<std::string>(), why); });
  }
  void expect_healed() {
    at_a.wait_until_ready();
    at_b.wait_until_ready();
    ASSERT_TRUE(a.pings(b.v4()));
    EXPECT_TRUE(carries_tcp(a, b, b.v4()));
    EXPECT_TRUE(carries_tcp(b, a, a.v6()));
  }

  Interface& at_a = lab.spawn(a, fmt::format("--guid {}", kGuidA) + mode_option());
  Interface& at_b = lab.spawn(b, fmt::format("--guid {}", kGuidB) + mode_option());
};

TEST_P(FabricFault, LossAndDelayBiteAndHeal) {
  lab.set_fabric("delay 50ms");
  const std::string reply = a.run("ping -n -c 1 -W 20 " + b.v4()).out;
  ASSERT_TRUE(contains(reply, "time=")) << reply;
  EXPECT_GE(std::stod(reply.substr(reply.find("time=") + 5)), 99);
  lab.set_fabric("delay off");

  EXPECT_EQ(strikes("loss"), 0U);
  lab.set_fabric("loss 100");
  EXPECT_TRUE(is_cut_off());
  EXPECT_TRUE(eventually([&] { return strikes("loss") > 0; }));
  lab.set_fabric("loss 0");
  expect_healed();
}

TEST_P(FabricFault, PortGoesDownAndUp) {
  lab.set_fabric(fmt::format("port {} down", kGuidB));
  // Asking the daemon would wake it, so this asks the kernel.
  EXPECT_TRUE(eventually([&] { return !contains(b.ip("link show ib0"), "LOWER_UP"); }));
  EXPECT_TRUE(loses_carrier(at_b, "is not active"));
  EXPECT_EQ(row_of(lab.show_fabric()["ports"], "guid", kGuidB)["state"], "down");
  EXPECT_TRUE(is_cut_off());
  lab.set_fabric(fmt::format("port {} up", kGuidB));
  expect_healed();
}

TEST_P(FabricFault, WithoutAnSmKnownPeersTalkAndNewOnesWait) {
  lab.set_fabric("sm off");
  Interface& late = lab.spawn(lab.add_host());
  ASSERT_TRUE(eventually([&] { return late.host->ctl("show ib0").status == 0; }));
  EXPECT_TRUE(carries_tcp(a, b, b.v4()));
  EXPECT_TRUE(loses_carrier(late, "broadcast group"));
  lab.set_fabric("sm on");
  late.wait_until_ready();
  EXPECT_TRUE(late.host->pings(a.v6()));
}

TEST_P(FabricFault, DaemonsFollowNewLidsAndANewMtu) {
  const Json lid = at_a.show()["lid"];
  lab.set_fabric("lids renumber");
  EXPECT_TRUE(eventually([&] { return at_a.show()["lid"] != lid; }));
  lab.set_fabric("mtu 4096");
  for (const Interface* interface : {&at_a, &at_b}) {
    EXPECT_TRUE(eventually([&] {
      return interface->find("groups", "address", "255.255.255.255")["mtu"] == 4096 &&
             interface->show()["mtu"] == (is_connected() ? 65520 : 4092);
    }));
  }
  expect_healed();
}

TEST_P(FabricFault, PartitionIsTakenFromOnePortOrAll) {
  lab.set_fabric(fmt::format("pkey 0xffff off {}", kGuidB));
  EXPECT_TRUE(loses_carrier(at_b, "not in partition 0xffff"));
  EXPECT_EQ(at_a.show()["carrier"], true);
  EXPECT_TRUE(is_cut_off());
  lab.set_fabric("pkey 0x7fff off");
  EXPECT_TRUE(loses_carrier(at_a, "not in partition 0xffff"));
  lab.set_fabric("pkey 0xffff on");
  expect_healed();
}

TEST_P(FabricFault, ALimitedVirtualFunctionOnAnUnusualSubnetCarriesTraffic) {
  for (const std::string& change : Words{"hop-limit 2", "path-mtu 8192", "port-speed 800gbit",
                                         "lmc 2", fmt::format("grh required {}", kGuidB),
                                         fmt::format("pkey 0xffff limited {}", kGuidB)}) {
    lab.set_fabric(change);
  }
  EXPECT_TRUE(eventually([&] {
    return at_b.show()["lid"] == row_of(lab.show_fabric()["ports"], "guid", kGuidB)["lid"];
  }));
  expect_healed();

  lab.set_fabric(fmt::format("pkey 0xffff limited {}", kGuidA));
  EXPECT_TRUE(eventually([&] { return is_cut_off(); }));
  lab.set_fabric("pkey 0xffff on");
  expect_healed();
}

TEST_P(FabricFault, ClearHealsEverything) {
  lab.set_fabric("no-broadcast-group on");
  EXPECT_TRUE(loses_carrier(at_a, "has no broadcast group"));
  for (const std::string& change : Words{"mtu 1024", "sm off", "loss 100", "send-error 100",
                                         "pkey 0xffff off", fmt::format("port {} down", kGuidB)}) {
    lab.set_fabric(change);
  }
  EXPECT_TRUE(loses_carrier(at_b, "is not active"));
  EXPECT_TRUE(loses_carrier(at_a, "not in partition"));
  lab.set_fabric("clear");
  expect_healed();
  EXPECT_EQ(at_a.show()["mtu"], mtu());
}

INSTANTIATE_TEST_SUITE_P(In, FabricFault, ModeTest::modes(), ModeTest::name);

}  // namespace
}  // namespace ipoib::lab
