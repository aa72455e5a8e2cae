// The control plane against a real OpenSM. ibsim carries only management datagrams, so they go
// through libibumad and the soft adapter supplies the queues. opensm-checks runs this.
#include <gtest/gtest.h>
#include <infiniband/umad.h>
#include <spawn.h>
#include <sys/wait.h>

#include <fstream>

#include "cm/control_plane.h"
#include "datapath/base/error.h"
#include "datapath/hca/forwarding.h"
#include "datapath/hca/soft/soft_port.h"
#include "datapath/hca/verbs/umad_port.h"
#include "tests/support/memory_fabric.h"

namespace ipoib {
namespace {

const Gid kH2 = Gid::of_port(Guid{0x100005});
const Gid kH3 = Gid::of_port(Guid{0x100007});
constexpr IpAddress kListenedTo = IpAddress::v4({239, 1, 2, 3});
constexpr IpAddress kSentTo = IpAddress::v4({239, 4, 5, 6});

TimePoint now() { return std::chrono::steady_clock::now(); }

// Runs a line that may call opensm-fabric's functions, and returns its output.
std::string shell(const std::string& line) {
  unsetenv("LD_PRELOAD");
  // Not popen(), whose sh would drop the functions.
  std::string script = "{ " + line + "; } >output";
  std::string bash = "bash";
  std::string option = "-c";
  const std::array<char*, 4> words{bash.data(), option.data(), script.data(), nullptr};
  pid_t child = 0;
  int status = -1;
  if (posix_spawnp(&child, words[0], nullptr, nullptr, words.data(), environ) == 0) {
    waitpid(child, &status, 0);
  }
  EXPECT_EQ(status, 0) << line;
  std::ifstream output("output");
  return {std::istreambuf_iterator(output), {}};
}

// ibsim cuts a table short after three records.
std::string our_memberships(const std::string& filter = "") {
  return shell("on sm saquery -t 30000 --smkey 1 MCMR --gid fe80::10:3 " + filter);
}

bool is_member_of(const std::string& mgid) {
  return our_memberships("--mgid " + mgid).find(mgid) != std::string::npos;
}

class SimulatedPort final : public ForwardingManagementPort {
 public:
  explicit SimulatedPort(std::unique_ptr<ManagementPort> inner)
      : ForwardingManagementPort(std::move(inner)) {
    umad_port_t port{};
    if (umad_get_port(nullptr, 1, &port) != 0) throw Error("run this through opensm-checks");
    info_ = {.active = true,
             .number = 1,
             .gid = Gid::of_port(Guid{be64toh(port.port_guid)}),
             .lid = Lid{static_cast<uint16_t>(port.base_lid)},
             .sm_lid = Lid{static_cast<uint16_t>(port.sm_lid)},
             .mtu = IBV_MTU_2048,
             .first_pkey = Pkey{port.pkeys[0]},
             .rate = static_cast<double>(port.rate)};
    for (const uint16_t pkey : std::span(port.pkeys, port.pkeys_size)) pkeys_.push_back(Pkey{pkey});
    umad_.emplace(port.ca_name, 1);
    umad_release_port(&port);
  }

  PortInfo query_port() override { return info_; }
  std::optional<PkeyEntry> find_pkey(Pkey partition) override {
    const auto found = std::ranges::find(pkeys_, partition_of(partition), partition_of);
    return found != pkeys_.end() ? std::optional(PkeyEntry{*found, 0}) : std::nullopt;
  }

  void send_mad(const MadPacket& packet) override { umad_->send(packet); }
  std::optional<MadPacket> receive_mad() override {
    return umad_poll(umad_->descriptor(), 1) == 0 ? umad_->receive() : std::nullopt;
  }
  // ibsim raises none by itself.
  std::optional<AdapterEvent> next_event() override { return std::exchange(event, std::nullopt); }

  std::optional<AdapterEvent> event;

 private:
  PortInfo info_;
  std::vector<Pkey> pkeys_;
  std::optional<verbs::UmadPort> umad_;
};

Port open_simulated_port(testing::MemoryFabric& fabric) {
  Port port = soft::open_port(fabric.attach(Guid{1}));
  port.management = std::make_unique<SimulatedPort>(std::move(port.management));
  return port;
}

// No queue pair is behind the simulated port, so every attachment succeeds.
struct AbsentQueues final : FabricObserver {
  void port_opened(const LocalPort& /*port*/) override {}
  void port_closed(bool /*is_enabled*/) override {}
  void destination_changed(const Gid& /*gid*/) override {}
  void set_qkey(uint32_t /*qkey*/) override {}
  void attach(const Attachment& request) override { attachments.push_back(request); }
  void detach(const Attachment& /*request*/) override {}

  std::vector<Attachment> attachments;
};

class OpenSm : public ::testing::Test {
 protected:
  void enable(uint16_t pkey) {
    control.emplace(context, Pkey{pkey}, now().time_since_epoch().count());
    control->set_enabled(true);
  }

  void TearDown() override {
    control->set_enabled(false);
    run_until([&] { return control->has_left(); });
    EXPECT_EQ(our_memberships(), "");
  }

  void take_turn() {
    control->poll([](const MadPacket& /*packet*/) {}, now());
    for (const Attachment& request : std::exchange(queues.attachments, {}))
      control->groups().finish_attachment({request}, now());
  }

  void run_until(const std::function<bool()>& condition) {
    for (const TimePoint limit = now() + 60s; !condition(); take_turn()) {
      if (now() > limit) throw Error("waited in vain: " + control->why_no_carrier());
    }
  }

  void wait_for_joins() {
    run_until([&] {
      return std::ranges::all_of(control->groups().entries(), [](const auto& entry) {
        return entry.second.state() == Reachability::kReady && !entry.second.is_stale;
      });
    });
  }

  const Path& path_to(const Gid& gid) {
    const Path& path = control->paths().resolve(gid, now());
    run_until([&] { return path.state != Reachability::kResolving; });
    return path;
  }

  void expect_refusal(uint16_t pkey, const std::string& words) {
    enable(pkey);
    run_until([&] { return control->why_no_carrier().find(words) != std::string::npos; });
    EXPECT_EQ(control->broadcast(), nullptr);
  }

  testing::MemoryFabric fabric;
  Port hca = open_simulated_port(fabric);
  SimulatedPort& port = dynamic_cast<SimulatedPort&>(*hca.management);
  Counters counters;
  AbsentQueues queues;
  FabricContext context{port, queues, counters};
  std::optional<ControlPlane> control;
};

TEST_F(OpenSm, JoinsCreatesAndLeavesGroups) {
  enable(0xffff);
  control->groups().set_host_groups({kListenedTo});
  const Group* sent_to = control->groups().resolve(kSentTo, now());
  wait_for_joins();

  EXPECT_EQ(control->broadcast()->qkey, 0x0b1bU);
  EXPECT_EQ(decode_mtu(control->broadcast()->mtu.code), 2048U);
  EXPECT_EQ(sent_to->record.join_state, join_state::kSendOnlyFull);
  for (const char* mgid : {"ff12:401b:ffff::ffff:ffff", "ff12:401b:ffff::1", "ff12:601b:ffff::1",
                           "ff12:401b:ffff::f01:203", "ff12:401b:ffff::f04:506"}) {
    EXPECT_TRUE(is_member_of(mgid)) << mgid;
  }
}

TEST_F(OpenSm, FindsPathsAndNamesAnUnknownPort) {
  enable(0xffff);
  const Path& path = path_to(kH2);
  ASSERT_EQ(path.state, Reachability::kReady);
  EXPECT_EQ(raw(vector_for(path.record, control->port().info).lid),
            std::stoi(shell("on h2 ibstat | "
                            "sed -n \"s/.*Base lid: //p\"")));
  EXPECT_FALSE(vector_for(path.record, control->port().info).global);
  EXPECT_EQ(path_to(Gid::of_port(Guid{0x999})).problem,
            "the subnet manager knows no path: no such record (SA status 0x0300)");
}

TEST_F(OpenSm, PartitionHasItsOwnGroupAndReachesOnlyItsMembers) {
  enable(0x8001);
  wait_for_joins();
  EXPECT_EQ(to_string(control->broadcast()->mgid), "ff12:401b:8001::ffff:ffff");
  EXPECT_EQ(control->broadcast()->qkey, 0x1111U);
  for (const auto& [mgid, group] : control->groups().entries()) {
    EXPECT_EQ(decode_mtu(group.record.mtu.code), 1024U);
  }
  EXPECT_EQ(path_to(kH2).state, Reachability::kReady);
  EXPECT_EQ(path_to(kH3).state, Reachability::kFailed);
}

TEST_F(OpenSm, LimitedMemberReachesOnlyFullOnes) {
  enable(0x8006);
  wait_for_joins();
  EXPECT_EQ(path_to(kH2).state, Reachability::kReady);
  EXPECT_EQ(path_to(kH3).state, Reachability::kFailed);
}

TEST_F(OpenSm, S9MissingBroadcastGroupIsNamed) {
  expect_refusal(0x8002, "partition 0x8002 has no broadcast group; mark it 'ipoib'");
}

TEST_F(OpenSm, S9ForeignPartitionIsNamed) {
  expect_refusal(0x8003, "the port is not in partition 0x8003");
}

TEST_F(OpenSm, S9GroupMtuAboveThePortsIsNamed) {
  expect_refusal(0x8004, "the group's MTU of 4096 is above the port's 2048");
}

TEST_F(OpenSm, S9GroupRateAboveThePortsIsNamed) {
  expect_refusal(0x8005, "the group's rate of 40 Gbit/s is above the port's 10");
}

TEST_F(OpenSm, PathsOutliveTheManagerAndGroupsReturnWithIt) {
  enable(0xffff);
  wait_for_joins();
  const Path& path = path_to(kH2);
  shell("sm_stop");
  port.event = {IBV_EVENT_CLIENT_REREGISTER};
  run_until(
      [&] { return counters[Count::kPathFailures] > 0 && counters[Count::kJoinFailures] > 0; });
  EXPECT_EQ(path.state, Reachability::kReady);
  EXPECT_NE(control->broadcast(), nullptr);

  shell("sm_start -P \"$PARTITIONS\" >/dev/null");
  wait_for_joins();
  run_until([&] { return !path.is_stale; });
  EXPECT_TRUE(is_member_of("ff12:601b:ffff::1"));
}

}  // namespace
}  // namespace ipoib
