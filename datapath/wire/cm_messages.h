// Connection management messages (IBA 12.6), with IPoIB's private data (RFC 4755 6).
#pragma once

#include "datapath/wire/identifiers.h"
#include "datapath/wire/mad.h"

namespace ipoib {

// The values are the attribute IDs.
enum class CmKind : uint16_t {
  kRequest = 0x10,
  kReceiptAcknowledgement = 0x11,
  kReject = 0x12,
  kReply = 0x13,
  kReadyToUse = 0x14,
  kDisconnectRequest = 0x15,
  kDisconnectReply = 0x16,
  // Our own, and sent only by UD. The reply says that all which the sender's queue sent before the
  // fence has reached the host.
  kFence = 0xff10,
  kFenceReply = 0xff11,
};

constexpr bool is_fence(CmKind kind) {
  return kind == CmKind::kFence || kind == CmKind::kFenceReply;
}

enum class RejectReason : uint16_t {
  kNoQueuePair = 1,
  kNoResources = 3,
  kTimeout = 4,
  kInvalidCommunicationId = 6,
  kInvalidServiceId = 8,
  kInvalidTransport = 9,
  kStaleConnection = 10,
  kInvalidGid = 12,
  kInvalidLid = 13,
  kInvalidMtu = 26,
  kConsumer = 28,
};

std::string to_string(RejectReason reason);

// Which message a REJ or an MRA answers.
enum class CmSubject : uint8_t { kRequest = 0, kReply = 1, kOther = 2 };

// The primary path of a REQ. "Local" is the end that sent it.
struct CmPath {
  Lid local_lid{};
  Lid remote_lid{};
  Gid local_gid{};
  Gid remote_gid{};
  uint32_t flow_label = 0;
  uint8_t rate = 0;
  uint8_t traffic_class = 0;
  uint8_t hop_limit = 0;
  uint8_t service_level = 0;
  bool subnet_local = true;
  uint8_t ack_timeout = 0;

  bool operator==(const CmPath&) const = default;
};

// One structure for all the messages, which share most fields. Those that a kind lacks are zero.
struct CmMessage {
  CmKind kind{};
  uint64_t transaction = 0;
  uint32_t local_id = 0;
  uint32_t remote_id = 0;

  // The private data. The size counts the IPoIB header.
  Qpn ud_qpn{};
  uint32_t receive_size = 0;
  // Ours, after the RFC's part. The sender of a REP receives UD and RC on different threads.
  bool wants_fences = false;
  // Ours too. The sender of a REQ has a ring and a watchdog for each connection, so it may be asked
  // to wait for a receive buffer without a limit.
  bool can_wait = false;

  // REQ and REP: the sender's queue pair, and the first PSN that it expects to *receive*.
  // DREQ: the recipient's queue pair.
  Qpn qpn{};
  uint32_t starting_psn = 0;
  Guid adapter{};
  // How often the recipient should retry when the sender has no receive posted.
  uint8_t rnr_retries = 0;
  bool has_srq = false;

  // REQ.
  uint64_t service_id = 0;
  uint8_t transport = 0;  // 0 is RC.
  uint8_t responder_resources = 0;
  uint8_t retries = 0;
  uint8_t cm_retries = 0;
  Pkey pkey{};
  uint8_t mtu = 0;
  CmPath path{};

  // REQ and MRA: how long an answer may take.
  uint8_t timeout = 0;
  // REJ and MRA.
  CmSubject subject{};
  RejectReason reason{};

  static std::optional<CmMessage> parse(Bytes mad);
  Mad encode() const;

  static constexpr size_t kPrivateDataSize = 12;
  void parse_private_data(Bytes data);
  std::array<uint8_t, kPrivateDataSize> private_data() const;

  bool operator==(const CmMessage&) const = default;
};

}  // namespace ipoib
