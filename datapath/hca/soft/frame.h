// What one soft adapter sends to another: the fields of InfiniBand's packet headers, in the
// machine's own byte order, followed by a whole message or a train of them.
#pragma once

#include "datapath/wire/ipoib.h"

namespace ipoib::soft {

enum class Opcode : uint8_t {
  kDatagram = 1,
  kManagement,
  kSend,
  // Each of these carries the next PSN that the receiver expects.
  kAck,
  kNakSequence,
  kNakNotReady,
  kNakInvalid,
  // See train.h.
  kDatagramTrain,
  kSendTrain,
};

// Any bit pattern is a valid value, since the bytes come from another process.
struct FrameHeader {
  Opcode opcode{};
  uint8_t service_level = 0;
  Pkey pkey{};
  Lid source_lid{};
  Lid destination_lid{};
  Qpn source_qpn{};
  Qpn destination_qpn{};
  // The Q_Key of a datagram, or the PSN of anything on a connection.
  uint32_t qkey_or_psn = 0;
  uint8_t rnr_timer = 0;
  uint8_t has_grh = 0;
  uint8_t hop_limit = 0;
  uint8_t traffic_class = 0;
  uint32_t flow_label = 0;
  Gid source_gid{};
  Gid destination_gid{};
};

// With the four bytes that a lane puts before each frame, a payload starts on a cache line.
static_assert(sizeof(FrameHeader) == 60);

inline Grh grh_of(const FrameHeader& header) {
  return {header.source_gid, header.destination_gid, header.flow_label & 0xfffffU,
          header.traffic_class, header.hop_limit};
}

}  // namespace ipoib::soft
