// The soft fabric's SA. The statuses are those that OpenSM 3.3.23 gave for the same requests on
// ibsim, except where a test says otherwise.
#include <gtest/gtest.h>
#include <infiniband/umad_sa.h>
#include <infiniband/umad_sa_mcm.h>

#include <thread>

#include "datapath/hca/soft/subnet_administrator.h"
#include "tests/support/memory_fabric.h"
#include "tests/unit/wire/recordings.h"
#include "tests/unit/wire/reference.h"

namespace ipoib::testing {
namespace {

using enum SaStatus;
using join_state::kFull;
using join_state::kNonMember;
using join_state::kSendOnlyFull;

constexpr uint8_t kSendOnlyNonMember = 4;

Gid group_numbered(unsigned number) {
  Gid mgid = gid("ff12:401b:ffff::f00:0");
  store24(mgid.bytes, 13, number);
  return mgid;
}

class Administrator : public ::testing::Test {
 protected:
  SaMessage reply_to(const SaMessage& request, soft::Medium* from = nullptr) {
    const auto reply =
        soft::answer_sa_request(from != nullptr ? *from : *client_, request.encode());
    return SaMessage::parse(reply.value()).value();
  }
  SaStatus status_of(const SaMessage& request) { return reply_to(request).status; }
  MemberRecord record_from(const SaMessage& request) {
    const SaMessage reply = reply_to(request);
    EXPECT_EQ(reply.status, kSuccess);
    return std::get<MemberRecord>(reply.record);
  }

  SaMessage join(uint8_t state) const { return group_join(broadcast_, port_, group_, state); }
  SaMessage leave(uint8_t state) const { return group_leave(port_, group_, state); }
  SaMessage join_without_creating() const { return broadcast_join(port_, group_, kDefaultPkey); }
  SaMessage join_with(void (*change)(MemberRecord&)) const {
    SaMessage request = join(kFull);
    change(std::get<MemberRecord>(request.record));
    return request;
  }

  // The ports of the recordings, at the same LIDs.
  MemoryFabric fabric_;
  std::unique_ptr<soft::Medium> bystander_ = fabric_.attach(Guid{0x100001});
  std::unique_ptr<soft::Medium> client_ = fabric_.attach(Guid{0x100003});
  std::unique_ptr<soft::Medium> peer_ = fabric_.attach(Guid{0x100005});
  Gid port_ = gid("fe80::10:3");
  Gid peer_port_ = gid("fe80::10:5");
  Gid group_ = group_numbered(0);
  Gid broadcast_group_ = gid("ff12:401b:ffff::ffff:ffff");
  MemberRecord broadcast_ = record_from(broadcast_join(port_, broadcast_group_, kDefaultPkey));
};

TEST_F(Administrator, AnswersTheRecordedRequestsAsOpenSmDid) {
  // ibsim's mark on the transaction ID is taken out.
  const auto opensm = [](std::string_view text) { return patched(hex(text, kMadSize), 9, "00"); };
  const auto ours = [this](std::string_view text) {
    return copy_of(soft::answer_sa_request(*client_, hex(text, kMadSize)).value());
  };
  // The MLID, MTU, rate and packet life of a group or path are each fabric's own.
  EXPECT_EQ(patched(patched(ours(recorded::kJoin), 92, "c000"), 98, "8392"),
            opensm(recorded::kJoinReply));
  EXPECT_EQ(patched(ours(recorded::kPathQuery), 110, "848392"), opensm(recorded::kPathReply));
  EXPECT_EQ(first_bytes(ours(recorded::kAbsentJoin), 120),
            first_bytes(opensm(recorded::kAbsentJoinReply), 120));
  EXPECT_EQ(first_bytes(ours(recorded::kAbsentPathQuery), 120),
            first_bytes(opensm(recorded::kAbsentPathReply), 120));
  EXPECT_EQ(ours(recorded::kLeave), opensm(recorded::kLeaveReply));
}

TEST_F(Administrator, EveryPartitionHasABroadcastGroupOfTheChosenMtu) {
  fabric_.subnet().group_mtu = 5;
  const Gid mgid = gid("ff12:401b:8001::ffff:ffff");
  const MemberRecord record = record_from(broadcast_join(port_, mgid, Pkey{0x0001}));
  EXPECT_EQ(record.pkey, Pkey{0x8001});
  EXPECT_EQ(record.mtu, Selected::exactly(5));
  EXPECT_TRUE(is_multicast(record.mlid));
  EXPECT_EQ(status_of(broadcast_join(port_, mgid, kDefaultPkey)), kInvalidRequest);
  EXPECT_EQ(status_of(broadcast_join(port_, gid("ff15:401b:ffff::ffff:ffff"), kDefaultPkey)),
            kTooFewComponents);
}

TEST_F(Administrator, KeepsNoCountOfJoinsOrOfAPortsUsers) {
  const auto mate = fabric_.attach(port_.guid());
  EXPECT_EQ(status_of(join(kFull)), kSuccess);
  EXPECT_EQ(status_of(join(kFull)), kSuccess);
  EXPECT_EQ(reply_to(join(kFull), mate.get()).status, kSuccess);
  EXPECT_EQ(status_of(leave(kFull)), kSuccess);
  EXPECT_EQ(reply_to(leave(kFull), mate.get()).status, kInvalidRequest);
}

TEST_F(Administrator, MergesJoinStatesAndLeavesOnlyThoseHeld) {
  EXPECT_EQ(record_from(join(kSendOnlyFull)).join_state, 8);
  EXPECT_EQ(record_from(join(kFull)).join_state, 9);
  EXPECT_EQ(status_of(join(0)), kInvalidRequest);
  EXPECT_EQ(status_of(leave(0)), kInvalidRequest);
  EXPECT_EQ(status_of(leave(kFull | kNonMember)), kInvalidRequest);
  EXPECT_EQ(record_from(leave(kSendOnlyFull)).join_state, 1);
}

TEST_F(Administrator, LeavingAsAFullMemberEndsEveryState) {
  ASSERT_EQ(record_from(join(kFull | kSendOnlyFull)).join_state, 9);
  EXPECT_EQ(record_from(leave(kFull)).join_state, 0);
  EXPECT_EQ(status_of(leave(kSendOnlyFull)), kInvalidRequest);
}

TEST_F(Administrator, OnlyFullMembersCreateAndKeepAGroup) {
  EXPECT_EQ(status_of(join_without_creating()), kTooFewComponents);
  for (const uint8_t state : {kNonMember, kSendOnlyNonMember}) {
    SaMessage request = join(state);
    EXPECT_EQ(status_of(request), kInvalidRequest);
    request.components = join_without_creating().components;
    EXPECT_EQ(status_of(request), kInvalidRequest);
  }
  const MemberRecord created = record_from(join(kFull));
  const SaMessage seen =
      reply_to(group_join(broadcast_, peer_port_, group_, kNonMember), peer_.get());
  EXPECT_EQ(std::get<MemberRecord>(seen.record).mlid, created.mlid);
  EXPECT_EQ(record_from(join_without_creating()), created);
  ASSERT_EQ(status_of(leave(kFull)), kSuccess);
  EXPECT_EQ(status_of(join_without_creating()), kTooFewComponents);
}

TEST_F(Administrator, AnIpoibGroupMustAgreeWithTheBroadcastGroup) {
  const std::vector<void (*)(MemberRecord&)> changes = {
      [](MemberRecord& record) { record.qkey = 7; },
      [](MemberRecord& record) { record.pkey = Pkey{0x8001}; },
      [](MemberRecord& record) { record.service_level = 2; },
      [](MemberRecord& record) { record.traffic_class = 2; },
      [](MemberRecord& record) { record.flow_label = 2; },
      [](MemberRecord& record) { record.hop_limit = 2; }};
  for (const char* mgid : {"ff12:401b:ffff::fb", "ff12:601b:ffff::fb"}) {
    group_ = gid(mgid);
    for (const auto change : changes) EXPECT_EQ(status_of(join_with(change)), kInvalidRequest);
    ASSERT_EQ(status_of(join(kFull)), kSuccess);
    for (const auto change : changes) EXPECT_EQ(status_of(join_with(change)), kInvalidRequest);
  }
  group_ = gid("ff12:121b:ffff::fb");
  EXPECT_EQ(record_from(join_with(changes[0])).qkey, 7U);
}

TEST_F(Administrator, ComparesMtuAndRateByTheirSelectors) {
  EXPECT_EQ(status_of(join_with([](auto& record) { record.mtu.code = 7; })), kInvalidRequest);
  EXPECT_EQ(status_of(join_with([](auto& record) { record.rate.code = 60; })), kInvalidRequest);
  const SaMessage below_2048 = join_with([](auto& record) { record.mtu = {1, 4}; });
  EXPECT_EQ(record_from(below_2048).mtu, Selected::exactly(3));

  EXPECT_EQ(status_of(join(kFull)), kInvalidRequest);
  EXPECT_EQ(status_of(join_with([](auto& record) { record.mtu = {0, 2}; })), kSuccess);
  EXPECT_EQ(status_of(join_with([](auto& record) { record.mtu = {0, 3}; })), kInvalidRequest);
  broadcast_.mtu.code = 3;
  EXPECT_EQ(status_of(join_with([](auto& record) { record.rate.code = 2; })), kInvalidRequest);
}

TEST_F(Administrator, RefusesAMembershipThatNamesNoGroupOrPort) {
  for (const uint64_t component : {UMAD_SA_MCM_COMP_MASK_MGID, UMAD_SA_MCM_COMP_MASK_PORT_GID,
                                   UMAD_SA_MCM_COMP_MASK_JOIN_STATE}) {
    for (SaMessage request : {join(kFull), leave(kFull)}) {
      request.components &= ~component;
      EXPECT_EQ(status_of(request), kTooFewComponents);
    }
  }
  EXPECT_EQ(status_of(group_join(broadcast_, gid("fe80::dead"), group_, kFull)), kInvalidRequest);
  EXPECT_EQ(status_of(group_join(broadcast_, port_, peer_port_, kFull)), kInvalidRequest);
}

// OpenSM allows more. IPoIB needs none of it.
TEST_F(Administrator, RefusesProxyJoinsOpenQueriesAndOtherMethods) {
  EXPECT_EQ(status_of(group_join(broadcast_, peer_port_, group_, kFull)), kInvalidRequest);
  SaMessage query = path_query(port_, peer_port_, kDefaultPkey, 0);
  query.components &= ~path_component::kDestination;
  EXPECT_EQ(status_of(query), kTooFewComponents);
  for (SaMessage request : {query, join(kFull)}) {
    request.method = UMAD_SA_METHOD_GET_TABLE;
    EXPECT_EQ(status_of(request), kUnsupported);
  }
}

TEST_F(Administrator, APortsMembershipsHaveALimit) {
  for (unsigned number = 1; number < soft::kMaxGroupsPerPort; ++number) {
    ASSERT_EQ(status_of(group_join(broadcast_, port_, group_numbered(number), kFull)), kSuccess);
  }
  EXPECT_EQ(status_of(join(kFull)), kNoResources);
  ASSERT_EQ(status_of(group_leave(port_, group_numbered(500), kFull)), kSuccess);
  EXPECT_EQ(status_of(join(kFull)), kSuccess);
}

TEST_F(Administrator, HasNoPathToAPortThatIsNotThere) {
  const SaMessage query = path_query(port_, peer_port_, kDefaultPkey, 0);
  EXPECT_EQ(status_of(path_query(port_, port_, kDefaultPkey, 0)), kSuccess);
  EXPECT_EQ(status_of(path_query(gid("fe80::dead"), port_, kDefaultPkey, 0)), kNoRecords);
  EXPECT_EQ(status_of(path_query(port_, gid("fec0::10:5"), kDefaultPkey, 0)), kNoRecords);
  EXPECT_EQ(status_of(path_query(port_, peer_port_, Pkey{0x8000}, 0)), kNoRecords);

  auto& cable_pulled = fabric_.subnet()[peer_->seat().port].cable_pulled;
  cable_pulled = 1;
  EXPECT_EQ(status_of(query), kNoRecords);
  cable_pulled = 0;
  EXPECT_EQ(status_of(query), kSuccess);
  peer_.reset();
  EXPECT_EQ(status_of(query), kNoRecords);
}

TEST_F(Administrator, IsSilentWhileOffAndForgetsMembershipsOnRestart) {
  ASSERT_EQ(status_of(join(kFull)), kSuccess);
  fabric_.subnet().sm_off = 1;
  EXPECT_FALSE(soft::answer_sa_request(*client_, leave(kFull).encode()));
  EXPECT_EQ(fabric_.subnet().join_state(client_->seat().port, group_), kFull);

  fabric_.subnet().restart_sm();
  EXPECT_EQ(status_of(leave(kFull)), kInvalidRequest);
  EXPECT_EQ(status_of(join_without_creating()), kTooFewComponents);
  EXPECT_EQ(record_from(broadcast_join(port_, broadcast_group_, kDefaultPkey)), broadcast_);
}

TEST_F(Administrator, IgnoresRepliesAndNoise) {
  EXPECT_FALSE(soft::answer_sa_request(*client_, hex(recorded::kJoinReply, kMadSize)));
  EXPECT_FALSE(soft::answer_sa_request(*client_, hex(recorded::kConnectRequest, kMadSize)));
  EXPECT_FALSE(soft::answer_sa_request(*client_, first_bytes(hex(recorded::kJoin), 100)));
}

// Each thread stands for a process on one port. Two fight over a group, and its entry of the table
// passes to the third whenever it is free.
TEST(Subnet, RacingJoinsAndLeavesOfOneGroupHarmNoOther) {
  MemoryFabric fabric;
  soft::Subnet& subnet = fabric.subnet();
  const soft::PortIndex port{0};
  const auto churn = [&](const Gid& mgid) {
    unsigned lost = 0;
    for (int round = 0; round < 200000; ++round) {
      subnet.join(port, {.mgid = mgid, .join_state = kFull});
      lost += subnet.join_state(port, mgid) == kFull ? 0 : 1;
      subnet.leave(port, mgid, kFull);
    }
    return lost;
  };
  const std::jthread first(churn, group_numbered(1));
  const std::jthread second(churn, group_numbered(1));
  EXPECT_EQ(churn(group_numbered(2)), 0U);
}

}  // namespace
}  // namespace ipoib::testing
