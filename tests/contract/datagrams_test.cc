// Unreliable datagrams, multicast, and the subnet administrator that sets them up.
#include <infiniband/umad_types.h>

#include "datapath/wire/cm_messages.h"
#include "tests/contract/contract.h"

namespace ipoib::contract {
namespace {

Gid group_number(uint8_t number) {
  return mgid_for(IpAddress::v4({239, 77, 0, number}), kDefaultPkey);
}

DatagramTarget target_for(Node& node, const MemberRecord& group) {
  return node.target(vector_for(group, node.port), kMulticastQpn, group.qkey);
}

QueuePair& listen_to(Node& node, const MemberRecord& group) {
  QueuePair& qp = node.start_datagrams(8, group.qkey);
  EXPECT_EQ(qp.attach(group.mgid, group.mlid), 0);
  return qp;
}

TEST_P(Contract, PortsDescribeThemselves) {
  for (const Node* node : {&a, &b}) {
    EXPECT_TRUE(node->port.active);
    EXPECT_TRUE(is_unicast(node->port.lid));
    EXPECT_TRUE(is_unicast(node->port.sm_lid));
    EXPECT_NE(decode_mtu(node->port.mtu), 0U);
    EXPECT_EQ(node->adapter->find_pkey(node->port.first_pkey),
              (PkeyEntry{node->port.first_pkey, 0}));
    EXPECT_EQ(node->management->find_pkey(node->port.first_pkey),
              (PkeyEntry{node->port.first_pkey, 0}));
    EXPECT_EQ(node->adapter->find_pkey(Pkey{0x8000}), std::nullopt);
  }
  EXPECT_NE(a.port.gid, b.port.gid);
}

TEST_P(Contract, DatagramFollowsTheGrhSlotAndNamesItsSender) {
  QueuePair& sender = a.start_datagrams();
  QueuePair& receiver = b.start_datagrams(1);
  ASSERT_EQ(a.send(sender, 7, pattern(301), a.target(path(a, b), receiver.number())), 0);
  wait_for(b.received, 1);
  wait_for(a.sent, 1);

  EXPECT_EQ(b.received[0].opcode, IBV_WC_RECV);
  EXPECT_EQ(b.received[0].byte_len, kGrhSize + 301);
  EXPECT_EQ(b.datagram(0), pattern(301));
  EXPECT_EQ(Qpn{b.received[0].qp_num}, receiver.number());
  EXPECT_EQ(Qpn{b.received[0].src_qp}, sender.number());
  EXPECT_EQ(Lid{b.received[0].slid}, path(b, a).lid);
  EXPECT_EQ(a.sent[0].wr_id, 7U);
  EXPECT_EQ(a.sent[0].status, IBV_WC_SUCCESS);
  EXPECT_EQ(a.sent[0].opcode, IBV_WC_SEND);
}

TEST_P(Contract, GrhIsReportedExactlyWhenOneWasSent) {
  QueuePair& sender = a.start_datagrams();
  const Qpn receiver = b.start_datagrams(2).number();
  const AddressVector usual = path(a, b);
  AddressVector global = usual;
  global.global = true;
  global.hop_limit = 9;
  ASSERT_EQ(a.send(sender, 0, pattern(8), a.target(usual, receiver)), 0);
  ASSERT_EQ(a.send(sender, 1, pattern(8), a.target(global, receiver)), 0);
  wait_for(b.received, 2);

  EXPECT_EQ((b.received[0].wc_flags & IBV_WC_GRH) != 0, usual.global);
  EXPECT_EQ(b.grh(1).source, a.port.gid);
  EXPECT_EQ(b.grh(1).destination, b.port.gid);
}

TEST_P(Contract, TwoEntriesAreGatheredIntoOneDatagram) {
  QueuePair& sender = a.start_datagrams();
  const DatagramTarget target = a.target(path(a, b), b.start_datagrams(2).number());
  // The short one is the kind that an adapter may send inline.
  for (const size_t size : {50, 900}) {
    const Data whole = pattern(size);
    const ibv_sge tail = a.entry(Bytes(whole).subspan(44));
    ibv_send_wr& request = a.request(0, Bytes(whole).first(44), target);
    request.sg_list[request.num_sge++] = tail;
    ASSERT_EQ(Node::post(sender, request), 0);
  }
  wait_for(b.received, 2);
  EXPECT_EQ(b.datagram(0), pattern(50));
  EXPECT_EQ(b.datagram(1), pattern(900));
}

TEST_P(Contract, DatagramsOfEverySizeUpToTheMtuArriveInOrder) {
  // The driver sends no more on Omni-Path.
  const size_t mtu = std::min<size_t>(decode_mtu(a.port.mtu), kLargestIbMtu);
  const std::vector<size_t> sizes{1, 2, 3, 4, 63, 64, 65, 127, 128, 129, 257, mtu - 1, mtu};
  QueuePair& sender = a.start_datagrams();
  const DatagramTarget target = a.target(path(a, b), b.start_datagrams(16).number());
  for (const size_t size : sizes) ASSERT_EQ(a.send(sender, size, pattern(size, size), target), 0);
  wait_for(b.received, sizes.size());
  for (size_t index = 0; index < sizes.size(); ++index) {
    EXPECT_EQ(b.datagram(index), pattern(sizes[index], sizes[index]));
  }
}

TEST_P(Contract, DatagramAboveTheMtuNeverArrives) {
  QueuePair& receiver = b.start_datagrams();
  ASSERT_EQ(b.post_receive(receiver, 2 * kLargestIbMtu), 0);
  const int error = a.send(a.start_datagrams(), 0, pattern(decode_mtu(a.port.mtu) + 1),
                           a.target(path(a, b), receiver.number()));
  settle();
  EXPECT_TRUE(b.received.empty());

  SKIP_WITHOUT(Ability::kOversizeDatagramError);
  if (error != 0) return;
  wait_for(a.sent, 1);
  EXPECT_EQ(a.sent[0].status, IBV_WC_LOC_LEN_ERR);
}

TEST_P(Contract, WrongQkeyIsDroppedAndTheTopBitMeansOurOwn) {
  QueuePair& sender = a.start_datagrams();
  const AddressVector way = path(a, b);
  const Qpn receiver = b.start_datagrams(2).number();
  ASSERT_EQ(a.send(sender, 0, pattern(8, 0), a.target(way, receiver, kQkey + 1)), 0);
  ASSERT_EQ(a.send(sender, 1, pattern(8, 1), a.target(way, receiver, 0x80000000)), 0);
  wait_for(b.received, 1);
  wait_for(a.sent, 2);
  EXPECT_EQ(b.datagram(0), pattern(8, 1));
  EXPECT_EQ(a.sent[0].status, IBV_WC_SUCCESS);
}

TEST_P(Contract, QkeyCanChangeWhileRunning) {
  QueuePair& sender = a.start_datagrams();
  QueuePair& receiver = b.start_datagrams(2);
  ASSERT_EQ(change_qkey(receiver, 99), 0);
  const AddressVector way = path(a, b);
  ASSERT_EQ(a.send(sender, 0, pattern(8, 0), a.target(way, receiver.number())), 0);
  ASSERT_EQ(a.send(sender, 1, pattern(8, 1), a.target(way, receiver.number(), 99)), 0);
  wait_for(b.received, 1);
  EXPECT_EQ(b.datagram(0), pattern(8, 1));
}

TEST_P(Contract, PartitionsDoNotHearEachOther) {
  SKIP_WITHOUT(Ability::kPartitions);
  const auto at_a = a.adapter->find_pkey(Pkey{0x8001});
  const auto at_b = b.adapter->find_pkey(Pkey{0x0001});
  if (!at_a || !at_b) GTEST_SKIP() << "the two ports are not in partition 0x8001";
  const DatagramTarget target =
      a.target(path(a, b), b.start_datagrams(2, kQkey, at_b->index).number());
  ASSERT_EQ(a.send(a.start_datagrams(), 0, pattern(8, 0), target), 0);
  ASSERT_EQ(a.send(a.start_datagrams(0, kQkey, at_a->index), 1, pattern(8, 1), target), 0);
  wait_for(b.received, 1);
  settle();
  ASSERT_EQ(b.received.size(), 1U);
  EXPECT_EQ(b.datagram(0), pattern(8, 1));
}

TEST_P(Contract, DatagramWithNoReceivePostedIsLost) {
  QueuePair& sender = a.start_datagrams();
  QueuePair& receiver = b.start_datagrams();
  const DatagramTarget target = a.target(path(a, b), receiver.number());
  ASSERT_EQ(a.send(sender, 0, pattern(8, 0), target), 0);
  wait_for(a.sent, 1);
  settle();
  ASSERT_EQ(b.post_receive(receiver), 0);
  ASSERT_EQ(a.send(sender, 1, pattern(8, 1), target), 0);
  wait_for(b.received, 1);
  EXPECT_EQ(b.datagram(0), pattern(8, 1));
}

TEST_P(Contract, DatagramsReachASharedReceiveQueue) {
  SKIP_WITHOUT_SRQ();
  QueuePairConfig config = b.config(IBV_QPT_UD);
  config.srq = &b.create_srq(4);
  QueuePair& receiver = b.create(config);
  ASSERT_EQ(start_queue_pair(receiver, DatagramSettings{b.port.number, 0, kQkey}), 0);
  ASSERT_EQ(b.post_receive(*config.srq), 0);
  ASSERT_EQ(a.send(a.start_datagrams(), 0, pattern(99), a.target(path(a, b), receiver.number())),
            0);
  wait_for(b.received, 1);
  EXPECT_EQ(b.datagram(0), pattern(99));
  EXPECT_EQ(Qpn{b.received[0].qp_num}, receiver.number());
}

TEST_P(Contract, MulticastReachesEveryAttachedQueuePairAndTheSender) {
  const MemberRecord group = join(a, group_number(1));
  EXPECT_EQ(join(b, group_number(1)).mlid, group.mlid);
  await_forwarding(group);
  QueuePair& sender = listen_to(a, group);
  listen_to(b, group);
  listen_to(b, group);
  const DatagramTarget target = target_for(a, group);
  ASSERT_EQ(a.send(sender, 0, pattern(200), target), 0);
  wait_for(b.received, 2);
  wait_for(a.received, 1);

  EXPECT_NE(b.received[0].qp_num, b.received[1].qp_num);
  EXPECT_EQ(b.datagram(1), pattern(200));
  EXPECT_EQ(b.grh(0).destination, group.mgid);
  EXPECT_EQ(b.grh(0).source, a.port.gid);
  EXPECT_EQ(Lid{a.received[0].slid}, a.port.lid);
  EXPECT_EQ(Qpn{a.received[0].src_qp}, sender.number());
}

TEST_P(Contract, OnlyAttachedGroupsAreHeard) {
  const MemberRecord left = join(b, group_number(2));
  const MemberRecord never_attached = join(b, group_number(3));
  const MemberRecord kept = join(b, group_number(4));
  QueuePair& receiver = listen_to(b, left);
  ASSERT_EQ(receiver.attach(kept.mgid, kept.mlid), 0);
  ASSERT_EQ(receiver.detach(left.mgid, left.mlid), 0);
  EXPECT_NE(receiver.detach(left.mgid, left.mlid), 0);

  QueuePair& sender = a.start_datagrams(0, kept.qkey);
  for (const MemberRecord& group : {left, never_attached, kept}) {
    const MemberRecord joined = join(a, group.mgid, join_state::kSendOnlyFull);
    await_forwarding(joined);
    ASSERT_EQ(a.send(sender, 0, pattern(8), target_for(a, joined)), 0);
  }
  wait_for(b.received, 1);
  EXPECT_EQ(b.grh(0).destination, kept.mgid);
}

TEST_P(Contract, OnlyDatagramQueuePairsAttachAndOnlyToGroups) {
  const MemberRecord group = join_broadcast(a);
  EXPECT_NE(a.create(a.config(IBV_QPT_RC)).attach(group.mgid, group.mlid), 0);
  EXPECT_NE(a.start_datagrams().attach(b.port.gid, group.mlid), 0);
}

TEST_P(Contract, BroadcastGroupGivesTheLinksParameters) {
  const MemberRecord group = join_broadcast(a);
  EXPECT_EQ(group.mgid, mgid_for(kIpv4Broadcast, kDefaultPkey));
  EXPECT_TRUE(is_multicast(group.mlid));
  EXPECT_NE(decode_mtu(group.mtu.code), 0U);
  EXPECT_LE(group.mtu.code, a.port.mtu);
  EXPECT_EQ(group.join_state, join_state::kFull);
  EXPECT_EQ(join_broadcast(b).qkey, group.qkey);
  EXPECT_EQ(join(a, group_number(5)).qkey, group.qkey);
}

TEST_P(Contract, SaMergesJoinStatesAndKeepsNoCount) {
  SKIP_WITHOUT(Ability::kSubnetManager);
  const Gid mgid = group_number(6);
  join(b, mgid);
  join(a, mgid);
  join(a, mgid);
  EXPECT_EQ(join(a, mgid, join_state::kSendOnlyFull).join_state,
            join_state::kFull | join_state::kSendOnlyFull);
  const SaMessage leave = group_leave(a.port.gid, mgid, join_state::kFull);
  EXPECT_EQ(ask(a, leave).status, SaStatus::kSuccess);
  EXPECT_EQ(ask(a, leave).status, SaStatus::kInvalidRequest);
}

TEST_P(Contract, SaWillNotCreateAGroupFromTooFewComponents) {
  SKIP_WITHOUT(Ability::kSubnetManager);
  EXPECT_EQ(ask(a, broadcast_join(a.port.gid, group_number(7), kDefaultPkey)).status,
            SaStatus::kTooFewComponents);
}

TEST_P(Contract, PathRecordDescribesTheWay) {
  const SaMessage reply = ask(a, path_query(a.port.gid, b.port.gid, kDefaultPkey, 0));
  ASSERT_EQ(reply.status, SaStatus::kSuccess);
  EXPECT_EQ(reply.method, UMAD_METHOD_GET_RESP);
  const auto& record = std::get<PathRecord>(reply.record);
  EXPECT_EQ(record.source, a.port.gid);
  EXPECT_EQ(record.destination, b.port.gid);
  EXPECT_EQ(record.source_lid, a.port.lid);
  EXPECT_TRUE(is_unicast(record.destination_lid));
  EXPECT_NE(record.destination_lid, a.port.lid);
  EXPECT_EQ(record.mtu.code, std::min(a.port.mtu, b.port.mtu));
}

TEST_P(Contract, NoPathLeadsToAnAbsentPort) {
  Gid absent = b.port.gid;
  absent.bytes[15] ^= 0x40U;
  EXPECT_EQ(ask(a, path_query(a.port.gid, absent, kDefaultPkey, 0)).status, SaStatus::kNoRecords);
}

TEST_P(Contract, OnlyThePortsLastUserOfAGroupMayLeaveIt) {
  const Gid mgid = group_number(8);
  auto second = GetParam().open(0).management;
  a.management->hold_group(mgid);
  b.management->hold_group(mgid);
  second->hold_group(mgid);
  EXPECT_FALSE(a.management->release_group(mgid));
  EXPECT_TRUE(second->release_group(mgid));

  a.management->hold_group(mgid);
  second->hold_group(mgid);
  second.reset();
  EXPECT_TRUE(a.management->release_group(mgid));
}

TEST_P(Contract, CmDatagramsGoToTheOneProgramThatClaimedThem) {
  SKIP_WITHOUT(Ability::kCmDatagrams);
  ASSERT_TRUE(a.management->claim_connection_management());
  ASSERT_TRUE(b.management->claim_connection_management());
  EXPECT_FALSE(GetParam().open(1).management->claim_connection_management());

  const CmMessage message{.kind = CmKind::kReadyToUse, .transaction = 5, .local_id = 6};
  a.management->send_mad(mad_to(a.vector_to(b), message.encode(), a.port));
  wait_until([&] { return !b.mads.empty(); });
  EXPECT_EQ(b.mads[0].peer, a.port.lid);
  auto arrived = CmMessage::parse(b.mads[0].bytes());
  ASSERT_TRUE(arrived);
  // The kernel takes the high half for itself.
  arrived->transaction &= 0xffffffffU;
  EXPECT_EQ(arrived, message);
}

}  // namespace
}  // namespace ipoib::contract
