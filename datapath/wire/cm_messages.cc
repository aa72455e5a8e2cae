#include "datapath/wire/cm_messages.h"

#include <fmt/format.h>
#include <infiniband/umad_cm.h>
#include <infiniband/umad_types.h>

namespace ipoib {
namespace {

static_assert(raw(CmKind::kRequest) == UMAD_CM_ATTR_REQ &&
              raw(CmKind::kDisconnectReply) == UMAD_CM_ATTR_DREP);

constexpr uint8_t kCmClassVersion = 2;

// Our own flags follow the RFC's private data. Each is four bytes long, so that no other stack's
// data is taken for it.
constexpr size_t kTagAt = 8;
constexpr uint32_t kFenceTag = 0x66656e63;
constexpr uint32_t kWaitTag = 0x77616974;

// Offsets from the end of the MAD header, as the tables of IBA 12.6 give them.
constexpr size_t kLocalIdAt = 0;
constexpr size_t kRemoteIdAt = 4;
constexpr size_t kSubjectAt = 8;
constexpr size_t kServiceTimeoutAt = 9;
constexpr size_t kReasonAt = 10;
constexpr size_t kDisconnectQpnAt = 8;

namespace req {
constexpr size_t kServiceIdAt = 8;
constexpr size_t kAdapterAt = 16;
constexpr size_t kQpnAt = 32;
constexpr size_t kResponderResourcesAt = 35;
constexpr size_t kTimeoutAndTransportAt = 43;
constexpr size_t kPsnAt = 44;
constexpr size_t kTimeoutAndRetriesAt = 47;
constexpr size_t kPkeyAt = 48;
constexpr size_t kMtuAndRnrAt = 50;
constexpr size_t kCmRetriesAndSrqAt = 51;
constexpr size_t kLocalLidAt = 52;
constexpr size_t kRemoteLidAt = 54;
constexpr size_t kLocalGidAt = 56;
constexpr size_t kRemoteGidAt = 72;
constexpr size_t kFlowAndRateAt = 88;
constexpr size_t kTrafficClassAt = 92;
constexpr size_t kHopLimitAt = 93;
constexpr size_t kLevelAndLocalAt = 94;
constexpr size_t kAckTimeoutAt = 95;
}  // namespace req

namespace rep {
constexpr size_t kQpnAt = 12;
constexpr size_t kPsnAt = 20;
constexpr size_t kRnrAndSrqAt = 27;
constexpr size_t kAdapterAt = 28;
}  // namespace rep

bool is_known(CmKind kind) {
  return (kind >= CmKind::kRequest && kind <= CmKind::kDisconnectReply) || is_fence(kind);
}

size_t private_data_at(CmKind kind) {
  switch (kind) {
    case CmKind::kRequest: return 140;
    case CmKind::kReceiptAcknowledgement: return 10;
    case CmKind::kReject: return 84;
    case CmKind::kReply: return 36;
    case CmKind::kDisconnectRequest: return 12;
    default: return 8;
  }
}

// `width` bits of a byte, of which the lowest is bit `shift`.
uint8_t field(uint8_t byte, unsigned shift, unsigned width) {
  return static_cast<uint8_t>(unsigned{byte} >> shift & ((1U << width) - 1));
}

unsigned shifted(unsigned value, unsigned shift) { return value << shift; }

void parse_request(Bytes body, CmMessage& message) {
  using namespace req;
  message.service_id = load64(body, kServiceIdAt);
  message.adapter = Guid{load64(body, kAdapterAt)};
  message.qpn = Qpn{load24(body, kQpnAt)};
  message.responder_resources = body[kResponderResourcesAt];
  message.transport = field(body[kTimeoutAndTransportAt], 1, 2);
  message.starting_psn = load24(body, kPsnAt);
  message.timeout = field(body[kTimeoutAndRetriesAt], 3, 5);
  message.retries = field(body[kTimeoutAndRetriesAt], 0, 3);
  message.pkey = Pkey{load16(body, kPkeyAt)};
  message.mtu = field(body[kMtuAndRnrAt], 4, 4);
  message.rnr_retries = field(body[kMtuAndRnrAt], 0, 3);
  message.cm_retries = field(body[kCmRetriesAndSrqAt], 4, 4);
  message.has_srq = field(body[kCmRetriesAndSrqAt], 3, 1) != 0;
  message.path = {.local_lid = Lid{load16(body, kLocalLidAt)},
                  .remote_lid = Lid{load16(body, kRemoteLidAt)},
                  .local_gid = {load_array<16>(body, kLocalGidAt)},
                  .remote_gid = {load_array<16>(body, kRemoteGidAt)},
                  .flow_label = load32(body, kFlowAndRateAt) >> 12U,
                  .rate = field(body[kFlowAndRateAt + 3], 0, 6),
                  .traffic_class = body[kTrafficClassAt],
                  .hop_limit = body[kHopLimitAt],
                  .service_level = field(body[kLevelAndLocalAt], 4, 4),
                  .subnet_local = field(body[kLevelAndLocalAt], 3, 1) != 0,
                  .ack_timeout = field(body[kAckTimeoutAt], 3, 5)};
}

void write_request(MutableBytes body, const CmMessage& message) {
  using namespace req;
  store64(body, kServiceIdAt, message.service_id);
  store64(body, kAdapterAt, raw(message.adapter));
  store24(body, kQpnAt, raw(message.qpn));
  body[kResponderResourcesAt] = message.responder_resources;
  store8(body, kTimeoutAndTransportAt, shifted(message.timeout, 3) | shifted(message.transport, 1));
  store24(body, kPsnAt, message.starting_psn);
  store8(body, kTimeoutAndRetriesAt, shifted(message.timeout, 3) | message.retries);
  store16(body, kPkeyAt, raw(message.pkey));
  store8(body, kMtuAndRnrAt, shifted(message.mtu, 4) | message.rnr_retries);
  store8(body, kCmRetriesAndSrqAt, shifted(message.cm_retries, 4) | shifted(message.has_srq, 3));

  const CmPath& path = message.path;
  store16(body, kLocalLidAt, raw(path.local_lid));
  store16(body, kRemoteLidAt, raw(path.remote_lid));
  store_bytes(body, kLocalGidAt, path.local_gid.bytes);
  store_bytes(body, kRemoteGidAt, path.remote_gid.bytes);
  store32(body, kFlowAndRateAt, shifted(path.flow_label, 12) | path.rate);
  body[kTrafficClassAt] = path.traffic_class;
  body[kHopLimitAt] = path.hop_limit;
  store8(body, kLevelAndLocalAt, shifted(path.service_level, 4) | shifted(path.subnet_local, 3));
  store8(body, kAckTimeoutAt, shifted(path.ack_timeout, 3));
}

void parse_reply(Bytes body, CmMessage& message) {
  message.qpn = Qpn{load24(body, rep::kQpnAt)};
  message.starting_psn = load24(body, rep::kPsnAt);
  message.rnr_retries = field(body[rep::kRnrAndSrqAt], 5, 3);
  message.has_srq = field(body[rep::kRnrAndSrqAt], 4, 1) != 0;
  message.adapter = Guid{load64(body, rep::kAdapterAt)};
}

void write_reply(MutableBytes body, const CmMessage& message) {
  store24(body, rep::kQpnAt, raw(message.qpn));
  store24(body, rep::kPsnAt, message.starting_psn);
  store8(body, rep::kRnrAndSrqAt, shifted(message.rnr_retries, 5) | shifted(message.has_srq, 4));
  store64(body, rep::kAdapterAt, raw(message.adapter));
}

}  // namespace

void CmMessage::parse_private_data(Bytes data) {
  ud_qpn = Qpn{load24(data, 1)};
  receive_size = load32(data, 4);
  wants_fences = kind == CmKind::kReply && load32(data, kTagAt) == kFenceTag;
  can_wait = kind == CmKind::kRequest && load32(data, kTagAt) == kWaitTag;
}

std::array<uint8_t, CmMessage::kPrivateDataSize> CmMessage::private_data() const {
  std::array<uint8_t, kPrivateDataSize> data{};
  store24(data, 1, raw(ud_qpn));
  store32(data, 4, receive_size);
  if (kind == CmKind::kReply && wants_fences) store32(data, kTagAt, kFenceTag);
  if (kind == CmKind::kRequest && can_wait) store32(data, kTagAt, kWaitTag);
  return data;
}

std::string to_string(RejectReason reason) {
  const auto words = [reason] {
    switch (reason) {
      case RejectReason::kNoQueuePair: return "it has no queue pair to spare";
      case RejectReason::kNoResources: return "it is out of resources";
      case RejectReason::kTimeout: return "it gave up waiting";
      case RejectReason::kInvalidCommunicationId: return "it does not know the connection";
      case RejectReason::kInvalidServiceId: return "it is not listening";
      case RejectReason::kInvalidTransport: return "it does not offer the transport";
      case RejectReason::kStaleConnection: return "it holds a stale connection";
      case RejectReason::kInvalidGid: return "the GID is wrong";
      case RejectReason::kInvalidLid: return "the LID is wrong";
      case RejectReason::kInvalidMtu: return "the path MTU is wrong";
      case RejectReason::kConsumer: return "its driver declined";
    }
    return "for a reason that we do not know";
  };
  return fmt::format("{} (reject reason {})", words(), raw(reason));
}

std::optional<CmMessage> CmMessage::parse(Bytes mad) {
  const auto header = MadHeader::parse(mad);
  if (!header || mad.size() < kMadSize || header->management_class != UMAD_CLASS_CM ||
      header->class_version != kCmClassVersion || header->method != UMAD_METHOD_SEND ||
      !is_known(CmKind{header->attribute})) {
    return std::nullopt;
  }
  const Bytes body = mad.subspan(MadHeader::kSize);
  const CmKind kind{header->attribute};
  CmMessage message{.kind = kind,
                    .transaction = header->transaction,
                    .local_id = load32(body, kLocalIdAt),
                    .remote_id = kind == CmKind::kRequest ? 0 : load32(body, kRemoteIdAt)};
  message.parse_private_data(body.subspan(private_data_at(kind)));
  switch (kind) {
    case CmKind::kRequest: parse_request(body, message); break;
    case CmKind::kReply: parse_reply(body, message); break;
    case CmKind::kDisconnectRequest: message.qpn = Qpn{load24(body, kDisconnectQpnAt)}; break;
    case CmKind::kReject:
      message.subject = CmSubject{field(body[kSubjectAt], 6, 2)};
      message.reason = RejectReason{load16(body, kReasonAt)};
      break;
    case CmKind::kReceiptAcknowledgement:
      message.subject = CmSubject{field(body[kSubjectAt], 6, 2)};
      message.timeout = field(body[kServiceTimeoutAt], 3, 5);
      break;
    default: break;
  }
  return message;
}

Mad CmMessage::encode() const {
  Mad mad{};
  MadHeader{.management_class = UMAD_CLASS_CM,
            .class_version = kCmClassVersion,
            .method = UMAD_METHOD_SEND,
            .transaction = transaction,
            .attribute = raw(kind)}
      .write(mad);
  const MutableBytes body = MutableBytes(mad).subspan(MadHeader::kSize);
  store32(body, kLocalIdAt, local_id);
  store32(body, kRemoteIdAt, remote_id);
  store_bytes(body, private_data_at(kind), private_data());
  switch (kind) {
    case CmKind::kRequest: write_request(body, *this); break;
    case CmKind::kReply: write_reply(body, *this); break;
    case CmKind::kDisconnectRequest: store24(body, kDisconnectQpnAt, raw(qpn)); break;
    case CmKind::kReject:
      store8(body, kSubjectAt, shifted(raw(subject), 6));
      store16(body, kReasonAt, raw(reason));
      break;
    case CmKind::kReceiptAcknowledgement:
      store8(body, kSubjectAt, shifted(raw(subject), 6));
      store8(body, kServiceTimeoutAt, shifted(timeout, 3));
      break;
    default: break;
  }
  return mad;
}

}  // namespace ipoib
