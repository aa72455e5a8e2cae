// How the doctor judges bonds, bridges, macvlans and the kernel's interfaces.
#include "tests/unit/doctor/findings.h"
#include "tools/ipoibctl/doctor/master_steps.h"
#include "tools/ipoibctl/doctor/targets.h"

namespace ipoib::doctor {
namespace {

using Kind = Target::Kind;
using testing::_;
using testing::ElementsAre;
using testing::Optional;

enum Index { kIb0 = 1, kIb1, kBond, kBridge, kVeth, kEthernet, kKernel, kMacvlan };

IpAddress ip(const char* text) { return IpAddress::parse(text).value(); }

auto target(Kind kind, const char* name) {
  return testing::FieldsAre(kind, Optional(std::string(name)), _, _);
}
auto explained(const std::optional<std::string>& name, const testing::Matcher<Finding>& finding) {
  return testing::FieldsAre(Kind::kExplained, name, _, finding);
}

// A healthy host: ib0 and ib1 are in bond0, which shares br0 with a container's veth.
class Stacking : public testing::Test {
 protected:
  HostLink& link(Index index) { return *std::ranges::find(links, index, &HostLink::index); }

  Finding master(Index index) const {
    const HostLinks host(links);
    return check_master(host, *host.find(index));
  }
  Finding membership(Index index) const {
    const HostLinks host(links);
    return check_membership(host, *host.find(index));
  }
  std::optional<Finding> mismatch() const {
    const HostLinks host(links);
    return find_mtu_mismatch(host, *host.find(kIb0));
  }
  Finding route(const RouteFacts& facts) const {
    const HostLinks host(links);
    return check_route(host, *host.find(kIb0), ip("192.0.2.2"), facts);
  }
  Targets named(const char* name) const { return targets_named(HostLinks(links), served, name); }
  Targets towards(const KernelRoute& route, const char* peer = "192.0.2.2") const {
    return targets_towards(HostLinks(links), served, ip(peer), route);
  }
  static auto whole_stack() {
    return ElementsAre(target(Kind::kMaster, "br0"), target(Kind::kMaster, "bond0"),
                       target(Kind::kServed, "ib0"), target(Kind::kServed, "ib1"));
  }

  std::vector<HostLink> links = {
      {.index = kIb0, .name = "ib0", .kind = "tun", .mtu = 2044, .master = kBond},
      {.index = kIb1,
       .name = "ib1",
       .kind = "tun",
       .mtu = 2044,
       .master = kBond,
       .is_backup = true},
      {.index = kBond, .name = "bond0", .kind = "bond", .mtu = 2044, .master = kBridge},
      {.index = kBridge,
       .name = "br0",
       .kind = "bridge",
       .mtu = 1500,
       .addresses = {{ip("192.0.2.1"), 24}}},
      {.index = kVeth, .name = "veth0", .kind = "veth", .mtu = 1500, .master = kBridge},
      {.index = kEthernet, .name = "eth0"},
      {.index = kKernel, .name = "ibp1s0", .kind = "ipoib", .is_infiniband = true},
      {.index = kMacvlan, .name = "net1", .kind = "macvlan"}};
  std::vector<std::string> served = {"ib0", "ib1"};
};

TEST_F(Stacking, ABondInABridgeIsHealthyAndSoIsItsBackup) {
  EXPECT_THAT(master(kBond), passes("ib0 is active, ib1 is backup"));
  EXPECT_THAT(master(kBridge), passes("2 ports"));
  EXPECT_THAT(membership(kIb0),
              passes("the active slave of bond0, which is a forwarding port of br0"));
  EXPECT_THAT(membership(kIb1), passes("a backup slave of bond0"));
  EXPECT_EQ(mismatch(), std::nullopt);
  EXPECT_THAT(route({.route = {kBridge}, .bridge_port = kBond}), passes("through br0"));
}

TEST_F(Stacking, EachModeButActiveBackupFailsWithItsReason) {
  for (const auto& [mode, reason] :
       {std::pair{BOND_MODE_ROUNDROBIN, "balance-rr, which needs a switch"},
        {BOND_MODE_XOR, "balance-xor, which needs a switch"},
        {BOND_MODE_BROADCAST, "broadcast, which needs a switch"},
        {BOND_MODE_8023AD, "802.3ad, whose LACP"},
        {BOND_MODE_TLB, "balance-tlb, which announces"},
        {BOND_MODE_ALB, "balance-alb, which announces"},
        {99, "mode 99"}}) {
    link(kBond).bond_mode = static_cast<uint8_t>(mode);
    EXPECT_THAT(master(kBond), fails(reason, "mode active-backup"));
  }
}

TEST_F(Stacking, ABondNeedsAMonitorAndALiveSlave) {
  link(kIb1).slave_link = BOND_LINK_DOWN;
  EXPECT_THAT(master(kBond), passes("ib1 is down"));
  EXPECT_THAT(membership(kIb1), fails("holds ib1 to be down", "arp_ip_target"));
  link(kIb0).slave_link = BOND_LINK_BACK;
  EXPECT_THAT(master(kBond), fails("no live slave", "slave's link"));
  EXPECT_THAT(membership(kIb0), passes("updelay"));
  link(kIb0).master = link(kIb1).master = 0;
  EXPECT_THAT(master(kBond), fails("has no slave", "master bond0"));
  EXPECT_THAT(named("bond0"),
              ElementsAre(target(Kind::kMaster, "br0"), target(Kind::kMaster, "bond0")));
  link(kBond).has_link_monitor = false;
  EXPECT_THAT(master(kBond), fails("no link monitor", "ip link set bond0 type bond miimon 100"));
}

TEST_F(Stacking, AFaultAtAnyLevelReachesTheSlave) {
  link(kBond).port_state = BR_STATE_LEARNING;
  EXPECT_THAT(membership(kIb0), fails("br0 does not forward on bond0 yet", "forward_delay"));
  link(kBond).port_state = BR_STATE_BLOCKING;
  EXPECT_THAT(membership(kIb0), fails("blocking", "bridge link set dev bond0 state 3"));
  link(kBridge).is_up = false;
  EXPECT_THAT(membership(kIb0), fails("br0 is down", "ip link set br0 up"));
  EXPECT_THAT(master(kBridge), fails("br0 is down", "ip link set br0 up"));
}

TEST_F(Stacking, ASubnetBelongsOnTheTopmostMaster) {
  link(kIb0).addresses = {{ip("198.51.100.1"), 32}};
  EXPECT_THAT(membership(kIb0), passes("active"));
  link(kIb0).addresses.push_back({ip("2001:db8::1"), 64});
  EXPECT_THAT(membership(kIb0), fails("belongs on br0", "replace 2001:db8::1/64 dev br0"));
  EXPECT_THAT(route({.route = {kEthernet}}), fails("through br0", "CIDR dev br0"));
}

TEST_F(Stacking, NoMasterMayHaveALargerMtuThanWhatIsBelowIt) {
  link(kBridge).mtu = 9000;
  EXPECT_THAT(mismatch(), Optional(fails("above the 2044 of bond0", "ip link set br0 mtu 2044")));
  link(kBond).mtu = 9000;
  EXPECT_THAT(mismatch(), Optional(fails("above the 2044 of ib0", "ip link set bond0 mtu 2044")));
}

TEST_F(Stacking, WhatOnlyCarriesGuestsNeedsNoAddress) {
  link(kBridge).addresses.clear();
  EXPECT_THAT(route({}), skips("br0 needs no address"));
  link(kVeth).master = 0;
  EXPECT_THAT(route({}), fails("through br0", "CIDR dev br0"));
  link(kBond).master = 0;
  EXPECT_THAT(route({}), fails("through bond0", "CIDR dev bond0"));
  EXPECT_THAT(route({.has_upper_devices = true}), skips("bond0 needs no address"));
  link(kMacvlan).parent = kBond;
  EXPECT_THAT(route({}), skips("bond0 needs no address"));
  EXPECT_THAT(route({.route = {kMacvlan}}), passes("through net1"));
}

TEST_F(Stacking, AMasterOfAnotherKindIsNotJudged) {
  link(kBond).kind = "openvswitch";
  EXPECT_THAT(route({}), skips("belongs to bond0, whose kind (openvswitch)"));
}

TEST_F(Stacking, ANameMayBeAnyLevel) {
  EXPECT_THAT(named("ib1"), ElementsAre(target(Kind::kServed, "ib1")));
  EXPECT_THAT(named("bond0"), whole_stack());
  EXPECT_THAT(named("br0"), whole_stack());
  EXPECT_THAT(named("ib7"), ElementsAre(target(Kind::kUnserved, "ib7")));
  EXPECT_THAT(named("eth0"), ElementsAre(explained("eth0", fails("not an IPoIB", "show"))));
  EXPECT_THAT(named("net1"),
              ElementsAre(explained("net1", fails("another network namespace", "host"))));
  link(kMacvlan).parent = kBridge;
  EXPECT_THAT(named("net1"), whole_stack());
}

TEST_F(Stacking, ATapWithNoDaemonIsAFaultInABondAndAVmInABridge) {
  link(kVeth).kind = "tun";
  served = {"ib0"};
  EXPECT_THAT(named("br0"),
              ElementsAre(_, _, target(Kind::kServed, "ib0"), target(Kind::kUnserved, "ib1")));
  EXPECT_THAT(all_targets(HostLinks(links), served),
              ElementsAre(_, _, _, target(Kind::kUnserved, "ib1"), _));
}

TEST_F(Stacking, TheKernelsInterfaceFailsOnlyIfItIsAskedFor) {
  const auto refusal = explained("ibp1s0", fails("the kernel's", "docs/from-kernel-ipoib.md"));
  const auto mention = explained("ibp1s0", skips("docs/from-kernel-ipoib.md"));
  EXPECT_THAT(named("ibp1s0"), ElementsAre(refusal));
  EXPECT_THAT(towards({kKernel}), ElementsAre(refusal));
  EXPECT_THAT(all_targets(HostLinks(links), served),
              ElementsAre(target(Kind::kMaster, "br0"), target(Kind::kMaster, "bond0"),
                          target(Kind::kServed, "ib0"), target(Kind::kServed, "ib1"), mention));

  link(kIb0).master = link(kIb1).master = 0;
  link(kKernel).master = kBond;
  link(kBond).is_infiniband = true;
  EXPECT_THAT(named("bond0"), ElementsAre(refusal));
  EXPECT_THAT(all_targets(HostLinks(links), {}),
              ElementsAre(testing::Field(&Target::kind, Kind::kMachine), mention));
}

TEST_F(Stacking, ALonePeerIsFoundByItsRoute) {
  const auto no_way = [](const char* cause) {
    return ElementsAre(explained(std::nullopt, fails(cause, "name")));
  };
  EXPECT_THAT(towards({kBridge}), whole_stack());
  EXPECT_THAT(towards({kEthernet}), no_way("leaves by eth0, which no ipoibd serves"));
  EXPECT_THAT(towards({}), no_way("no route to 192.0.2.2"));
  EXPECT_THAT(towards({.is_local = true}), no_way("own address"));
  EXPECT_THAT(towards({kEthernet}, "fe80::2"), whole_stack());
  link(kIb1).master = 0;
  EXPECT_THAT(towards({kBridge}, "fe80::2"), no_way("link-local"));
}

TEST_F(Stacking, ALoopInADumpEnds) {
  link(kBridge).master = kBond;
  EXPECT_THAT(named("br0"), whole_stack());
}

}  // namespace
}  // namespace ipoib::doctor
