// SA and CM datagrams, against recordings and against the layouts of IBA 12.6 and 15.2.5.
#include <gtest/gtest.h>

#include "datapath/wire/cm_messages.h"
#include "datapath/wire/ipoib.h"
#include "datapath/wire/sa_messages.h"
#include "tests/unit/wire/recordings.h"
#include "tests/unit/wire/reference.h"

namespace ipoib::testing {
namespace {

constexpr size_t kRecordAt = 56;
constexpr size_t kCutMemberReply = 112;
constexpr size_t kCutPathReply = 120;

Gid client() { return gid("fe80::10:3"); }
Gid broadcast() { return gid("ff12:401b:ffff::ffff:ffff"); }
Buffer mad(std::string_view text) { return hex(text, kMadSize); }

Buffer encoded(SaMessage message, uint64_t transaction) {
  message.transaction = transaction;
  return copy_of(message.encode());
}

TEST(SaMessage, RequestsAreThoseThatOpenSmAnswered) {
  EXPECT_EQ(encoded(broadcast_join(client(), broadcast(), kDefaultPkey), 0x1001),
            mad(recorded::kJoin));
  // The recorded client left out the traffic class, which Linux names.
  EXPECT_EQ(encoded(path_query(client(), gid("fe80::10:5"), kDefaultPkey, 0), 0x1002),
            patched(mad(recorded::kPathQuery), 54, "340c"));
  // It also named the P_Key in a leave, which Linux does not.
  EXPECT_EQ(encoded(group_leave(client(), broadcast(), join_state::kFull), 0x1005),
            patched(patched(mad(recorded::kLeave), 53, "010003"), 96, "0000"));
}

TEST(SaMessage, ReadsOpenSmsJoinReply) {
  const SaMessage reply = SaMessage::parse(hex(recorded::kJoinReply, kCutMemberReply)).value();
  EXPECT_TRUE(reply.is_reply());
  EXPECT_EQ(reply.status, SaStatus::kSuccess);
  EXPECT_EQ(reply.transaction, 0x0001000000001001U);
  EXPECT_EQ(std::get<MemberRecord>(reply.record), (MemberRecord{.mgid = broadcast(),
                                                                .port = client(),
                                                                .qkey = 0x0b1b,
                                                                .mlid = Lid{0xc000},
                                                                .mtu = {2, 4},
                                                                .pkey = kDefaultPkey,
                                                                .rate = {2, 3},
                                                                .packet_life = {2, 18},
                                                                .scope = 2,
                                                                .join_state = 1}));
}

TEST(SaMessage, ReadsOpenSmsPathReply) {
  const SaMessage reply = SaMessage::parse(hex(recorded::kPathReply, kCutPathReply)).value();
  EXPECT_EQ(std::get<PathRecord>(reply.record), (PathRecord{.destination = gid("fe80::10:5"),
                                                            .source = client(),
                                                            .destination_lid = Lid{4},
                                                            .source_lid = Lid{3},
                                                            .reversible = true,
                                                            .pkey = kDefaultPkey,
                                                            .mtu = {2, 4},
                                                            .rate = {2, 3},
                                                            .packet_life = {2, 18}}));
}

TEST(SaMessage, MatchesEachRecordedReplyToItsRequestAndWritesItAgain) {
  struct Exchange {
    std::string_view request;
    std::string_view reply;
    SaStatus status;
  };
  for (const Exchange& each : std::vector<Exchange>{
           {recorded::kJoin, recorded::kJoinReply, SaStatus::kSuccess},
           {recorded::kPathQuery, recorded::kPathReply, SaStatus::kSuccess},
           {recorded::kAbsentJoin, recorded::kAbsentJoinReply, SaStatus::kTooFewComponents},
           {recorded::kAbsentPathQuery, recorded::kAbsentPathReply, SaStatus::kNoRecords},
           {recorded::kLeave, recorded::kLeaveReply, SaStatus::kSuccess}}) {
    const SaMessage request = SaMessage::parse(mad(each.request)).value();
    const SaMessage reply = SaMessage::parse(mad(each.reply)).value();
    EXPECT_FALSE(request.is_reply());
    EXPECT_EQ(request.reply_method(), reply.method);
    EXPECT_EQ(reply.status, each.status);
    // Past the record, a refusal holds whatever was in OpenSM's buffer.
    EXPECT_EQ(first_bytes(reply.encode(), kCutPathReply),
              first_bytes(mad(each.reply), kCutPathReply));
  }
}

// The recordings leave many fields zero, so these give each field a value of its own.
TEST(SaMessage, KeepsEachFieldOfAPathInItsBits) {
  const Buffer bytes = patched(mad(recorded::kPathReply), kRecordAt + 40,
                               "1234 5678 0abcde 7f 9a 85 8001 000b 45 d0 12");
  const PathRecord path{
      gid("fe80::10:5"), client(), Lid{0x1234}, Lid{0x5678}, 0xabcde, 0x7f, 0x9a, true, 5,
      Pkey{0x8001},      0xb,      {1, 5},      {3, 16},     {0, 18}};
  const SaMessage message = SaMessage::parse(bytes).value();
  EXPECT_EQ(std::get<PathRecord>(message.record), path);
  EXPECT_EQ(copy_of(message.encode()), bytes);
  // The raw-traffic bit and the QoS class share words with fields that we keep.
  const Buffer crowded = patched(patched(bytes, kRecordAt + 44, "fa"), kRecordAt + 52, "fffb");
  EXPECT_EQ(std::get<PathRecord>(SaMessage::parse(crowded).value().record), path);
}

TEST(SaMessage, AGroupJoinInheritsFromTheBroadcastGroup) {
  const Buffer bytes = patched(mad(recorded::kJoinReply), kRecordAt + 32,
                               "80010203 c123 45 9a 8001 d0 12 b abcde 7f 59");
  const MemberRecord record{
      broadcast(), client(), 0x80010203, Lid{0xc123}, {1, 5}, 0x9a, Pkey{0x8001},
      {3, 16},     {0, 18},  0xb,        0xabcde,     0x7f,   5,    9};
  const SaMessage reply = SaMessage::parse(bytes).value();
  EXPECT_EQ(std::get<MemberRecord>(reply.record), record);
  EXPECT_EQ(copy_of(reply.encode()), bytes);

  const Gid group = gid("ff12:401b:ffff::fb");
  EXPECT_EQ(encoded(group_join(record, client(), group, join_state::kSendOnlyFull), 0x1003),
            patched(patched(mad(recorded::kAbsentJoin), 53, "0173f7"), kRecordAt + 32,
                    "80010203 0000 85 9a 8001 90 00 b abcde 7f 08"));
}

TEST(SaMessage, RefusesTruncationAndOtherDatagrams) {
  for (size_t size = 0; size <= kMadSize; ++size) {
    const auto parses = [size](std::string_view text) {
      return SaMessage::parse(first_bytes(mad(text), size)).has_value();
    };
    EXPECT_EQ(parses(recorded::kJoinReply), size >= kCutMemberReply) << size;
    EXPECT_EQ(parses(recorded::kPathReply), size >= kCutPathReply) << size;
  }
  for (const size_t at : {0, 1, 2, 16, 17}) {
    EXPECT_FALSE(SaMessage::parse(patched(mad(recorded::kJoinReply), at, "07"))) << at;
  }
}

TEST(SaMessage, NamesStatuses) {
  EXPECT_EQ(to_string(SaStatus::kNoRecords), "no such record (SA status 0x0300)");
  EXPECT_EQ(to_string(SaStatus{0x7700}), "refused (SA status 0x7700)");
}

void expect_same(const CmMessage& message, const Buffer& bytes) {
  EXPECT_EQ(CmMessage::parse(bytes), message);
  EXPECT_EQ(copy_of(message.encode()), bytes);
}

TEST(CmMessage, ReadsAndWritesTheKernelsRequest) {
  expect_same({.kind = CmKind::kRequest,
               .transaction = 0x0000000f92686c77,
               .local_id = 0x776c6892,
               .ud_qpn = Qpn{0x16},
               .receive_size = kConnectedMtu + kIpoibHeaderSize,
               .qpn = Qpn{0x17},
               .adapter = Guid{0x000000fffe000001},
               .has_srq = true,
               .service_id = service_id_for(Qpn{0x16}),
               .responder_resources = 4,
               .cm_retries = 15,
               .pkey = kDefaultPkey,
               .mtu = 5,
               .path = {.local_lid = Lid{1},
                        .remote_lid = Lid{2},
                        .local_gid = gid("fe80::ff:fe00:1"),
                        .remote_gid = gid("fe80::ff:fe00:2"),
                        .rate = 3,
                        .ack_timeout = 19},
               .timeout = 20},
              mad(recorded::kConnectRequest));
}

TEST(CmMessage, KeepsEachFieldOfARequestInItsBits) {
  CmMessage request = CmMessage::parse(mad(recorded::kConnectRequest)).value();
  request.transport = 1;
  request.starting_psn = 0xfedcba;
  request.retries = 5;
  request.rnr_retries = 6;
  request.cm_retries = 9;
  request.has_srq = false;
  request.path.flow_label = 0xabcde;
  request.path.rate = 0x21;
  request.path.traffic_class = 0x9a;
  request.path.hop_limit = 0x7f;
  request.path.service_level = 0xb;
  request.path.subnet_local = false;
  expect_same(request,
              patched(patched(mad(recorded::kConnectRequest), 67, "a2 fedcba a5 ffff 56 90"), 112,
                      "abcde021 9a 7f b0"));
}

CmMessage answer(CmKind kind) {
  return {.kind = kind,
          .transaction = 0x0102030405060708,
          .local_id = 0xa1a2a3a4,
          .remote_id = 0xb1b2b3b4};
}

// `body` follows the two communication IDs.
Buffer answer_bytes(std::string_view attribute, std::string_view body) {
  const Buffer start =
      mad("01070203 00000000 0102030405060708 0000 0000 00000000 a1a2a3a4 b1b2b3b4");
  return patched(patched(start, 16, attribute), 32, body);
}

TEST(CmMessage, ReplyCarriesTheKernelsPrivateData) {
  CmMessage reply = answer(CmKind::kReply);
  reply.qpn = Qpn{0x123456};
  reply.starting_psn = 0xfedcba;
  reply.rnr_retries = 6;
  reply.has_srq = true;
  reply.adapter = Guid{0x1112131415161718};
  reply.ud_qpn = Qpn{0x12};
  reply.receive_size = 65524;
  const Buffer bytes =
      patched(answer_bytes("0013", "00000000 12345600 00000000 fedcba00 000000d0 1112131415161718"),
              60, recorded::kReplyPrivateData);
  expect_same(reply, bytes);
  // Responder resources, initiator depth and the target's ACK delay mean nothing to us.
  EXPECT_EQ(CmMessage::parse(patched(bytes, 48, "0404ff")), reply);
}

TEST(CmMessage, ShortMessagesHaveTheirLayouts) {
  expect_same(answer(CmKind::kReadyToUse), answer_bytes("0014", ""));
  expect_same(answer(CmKind::kDisconnectReply), answer_bytes("0016", ""));

  CmMessage disconnect = answer(CmKind::kDisconnectRequest);
  disconnect.qpn = Qpn{0x123456};
  expect_same(disconnect, answer_bytes("0015", "12345600"));

  CmMessage reject = answer(CmKind::kReject);
  reject.subject = CmSubject::kReply;
  reject.reason = RejectReason::kConsumer;
  reject.ud_qpn = Qpn{0x12};
  expect_same(reject, patched(answer_bytes("0012", "40 00 001c"), 108, "00000012"));

  CmMessage receipt = answer(CmKind::kReceiptAcknowledgement);
  receipt.subject = CmSubject::kOther;
  receipt.timeout = 21;
  expect_same(receipt, answer_bytes("0011", "80 a8"));
}

TEST(CmMessage, RefusesTruncationAndOtherDatagrams) {
  const Buffer request = mad(recorded::kConnectRequest);
  for (size_t size = 0; size < kMadSize; ++size) {
    EXPECT_FALSE(CmMessage::parse(first_bytes(request, size))) << size;
  }
  for (const size_t at : {0, 1, 2, 3, 16})
    EXPECT_FALSE(CmMessage::parse(patched(request, at, "04"))) << at;
  EXPECT_FALSE(CmMessage::parse(patched(request, 17, "0f")));
  EXPECT_FALSE(CmMessage::parse(patched(request, 17, "17")));
}

TEST(CmMessage, AnyBodySurvivesWritingAndReadingAgain) {
  for (uint64_t seed = 0; seed < 700; ++seed) {
    Buffer bytes = patched(noise(kMadSize, seed), 0, "01070203");
    store16(bytes, 16, 0x10 + seed % 7);
    const CmMessage message = CmMessage::parse(bytes).value();
    ASSERT_EQ(CmMessage::parse(message.encode()), message) << seed;
  }
}

TEST(CmMessage, NamesRejectReasons) {
  EXPECT_EQ(to_string(RejectReason::kInvalidServiceId), "it is not listening (reject reason 8)");
  EXPECT_EQ(to_string(RejectReason{99}), "for a reason that we do not know (reject reason 99)");
}

}  // namespace
}  // namespace ipoib::testing
