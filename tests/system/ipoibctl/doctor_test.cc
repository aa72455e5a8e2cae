// `ipoibctl doctor` names each fault, and the line that it prints mends it.
#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <linux/capability.h>

#include <set>
#include <sstream>

#include "datapath/wire/arp.h"
#include "tests/system/ipoibctl/doctor.h"
#include "tests/system/lab/stranger.h"

namespace ipoib::lab {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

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

class Doctor : public DoctorTest {
 protected:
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
  const std::string options = fmt::format("--pkey 1 --mtu 2044 --guid {}", kGuid);
  Interface* at_a = &lab.start(a, options);
  for (const Case& fault : cases()) {
    SCOPED_TRACE(fault.change);
    try_out(fault, *at_a);
    ASSERT_TRUE(is_well("ib0"));
    // Otherwise every later run would wait a second to see whether they rise.
    if (at_a->drops().empty()) continue;
    ASSERT_EQ(at_a->daemon.stop().status, 0);
    at_a = &lab.start(a, options);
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
                            "route neighbour path connection peer-mtu fabric tables drops"));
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

TEST_F(Doctor, FindsNoPathToAPortThatTheSubnetManagerDoesNotKnow) {
  const Json shown = lab.start(a).show();
  std::array<uint8_t, kIpoibHeaderSize + IpoibArp::kSize> packet{};
  write_ipoib_header(packet, EtherType::kArp);
  const Gid unknown{{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8}};
  IpoibArp{.operation = ArpOperation::kReply,
           .sender = {.id = {Qpn{0x77}, unknown}},
           .sender_ip = IpAddress::parse(b.v4()).value(),
           .target_ip = IpAddress::parse(a.v4()).value()}
      .write(std::span(packet).subspan(kIpoibHeaderSize));
  Stranger stranger(lab.fabric());
  const auto answer = [&] { stranger.send(shown.at("lid"), shown.at("qpn"), packet); };
  EXPECT_TRUE(fails_at(examine_during("ib0 " + b.v4(), answer), "path", "no path"));
}

TEST_F(Doctor, FindsAPathWhoseMtuIsLower) {
  lab.start(a);
  lab.start(b);
  lab.set_fabric("path-mtu 1024");
  lab.set_fabric("sm restart");
  Json last;
  ASSERT_TRUE(eventually([&] {
    return fails_at(last = examine("ib0 " + b.v4()), "peer-mtu", "the path takes 1020 bytes");
  })) << last;
  EXPECT_EQ(last.at("remedy"), "ipoibctl set ib0 mtu 1020");
}

TEST_F(Doctor, TellsRisingDropsFromOldAndHarmlessOnes) {
  const Interface& at_a = lab.start(a);
  const Socket wire = packet_socket(a.name(), "ib0");
  const auto frames_of = [&](const std::string& type) {
    std::string frame = std::string(6, '\xff') + std::string(6, '\2') + type + std::string(46, 0);
    return [&wire, frame] { wire.send(frame); };
  };
  const auto lldp = frames_of("\x88\xcc");
  const auto tagged = frames_of(std::string("\x81\0", 2));

  lldp();
  tagged();
  ASSERT_TRUE(eventually([&] { return at_a.count("tx_drop_vlan") == 1; }));
  const Json calm = examine_during("ib0", lldp);
  EXPECT_EQ(calm.at("status"), "ok");
  EXPECT_THAT(calm.at("detail").get<std::string>(),
              ContainsRegex("not rising: .*tx_drop_vlan 1.*harmless: .*not_ip"));
  EXPECT_TRUE(fails_at(examine_during("ib0", tagged), "drops", "rising: tx_drop_vlan by"));
}

TEST_F(Doctor, GivesTheUseOfEachTable) {
  lab.start(a, "--mode connected --queues 2");
  lab.start(b, "--mode connected");
  const Host& guest = add_macvlan(a);
  address(guest, "eth0");
  ASSERT_TRUE(guest.pings(b.v4()) && b.pings("-M do -s 30000 " + a.v4()));
  const std::string found = found_at("tables", "ib0 " + b.v4());
  for (const char* use : {"guests 1/", "neighbours 1/", "paths 1/", "announced addresses 3/"}) {
    EXPECT_THAT(found, HasSubstr(use));
  }
  for (const std::string table :
       {", groups", "next hops", "outbound connections", "inbound connections"}) {
    EXPECT_THAT(found, ContainsRegex(table + " [1-9][0-9]*/[1-9]"));
  }
}

TEST_F(Doctor, FailsWhileTheTableOfGroupsIsFull) {
  const Interface& at_a = lab.start(a);
  const std::string use = found_at("tables", "ib0");
  const size_t limit = std::stoul(use.substr(use.find('/', use.find("groups")) + 1));
  {
    // The kernel's default for one socket.
    constexpr size_t kGroupsPerSocket = 20;
    std::deque<Socket> listeners;
    ip_mreq request{{}, {::inet_addr(a.v4().c_str())}};
    for (uint32_t group = 0; group < limit; ++group) {
      if (group % kGroupsPerSocket == 0) listeners.emplace_back(a.name(), AF_INET, SOCK_DGRAM);
      request.imr_multiaddr.s_addr = htonl(0xef010000 + group);
      ASSERT_EQ(::setsockopt(listeners.back().descriptor(), SOL_IP, IP_ADD_MEMBERSHIP, &request,
                             sizeof request),
                0);
    }
    ASSERT_TRUE(eventually([&] { return at_a.count("groups_refused") > 0; }));
    EXPECT_TRUE(fails_at(examine("ib0"), "tables", "the table of groups is full"));
  }
  EXPECT_TRUE(is_well("ib0"));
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
  EXPECT_TRUE(fails_at(examine("lo"), "daemon", "not an IPoIB interface"));
}

}  // namespace
}  // namespace ipoib::lab
