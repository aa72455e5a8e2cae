// How large one queue's rings, CQs and tables are, given what the user asks and the adapter allows.
#pragma once

#include "datapath/hca/adapter.h"

namespace ipoib {

// The adapter places packets while we sleep or write to the host, so the receive rings have what
// the limit on pinned memory leaves. At 25 Gbit/s, full packets fill them in 0.7 and 4 ms.
struct DatapathConfig {
  uint32_t send_depth = 256;
  uint32_t datagram_receive_depth = 1024;
  // Zero for a link that makes and accepts no connections.
  uint32_t connected_receive_depth = 192;
  // If set, guests do not share the host's datagram buffers. They get so many with the first guest.
  uint32_t guest_receive_depth = 0;

  // No peer knows the host's QPN on any queue but the first.
  DatapathConfig for_further_queue() const {
    return {send_depth, 2, connected_receive_depth, datagram_receive_depth};
  }
  uint32_t receive_depth_for_guests() const {
    return guest_receive_depth != 0 ? guest_receive_depth : datagram_receive_depth;
  }
};

// In each direction. The adapter's largest CQ may allow fewer outbound.
inline constexpr size_t kMaxConnections = 1024;
// With no SRQ, each connection has buffers of its own.
inline constexpr size_t kMaxConnectionsWithoutSrq = 128;
// UD channels beyond the first. The adapter's largest CQ may allow fewer.
inline constexpr size_t kMaxGuestChannels = 1024;
// With no SRQ, each guest has buffers of its own.
inline constexpr size_t kMaxGuestChannelsWithoutSrq = 256;

// With no SRQ, how many buffers a connection has. Only other stacks send to the end that opened it.
inline constexpr uint32_t kReceiverDepth = 16;
inline constexpr uint32_t kSenderDepth = 2;
inline constexpr size_t kConnectedBufferSize = kIpoibHeaderSize + kConnectedMtu;

// Every outstanding send needs an entry of the send CQ, in case it fails. The host's UD queue has
// its whole depth. Every other has so many, and borrows the rest.
inline constexpr uint32_t kOwnCqEntries = 4;

// A guest's rings are shorter than the host's, since there may be many.
constexpr uint32_t guest_depth(uint32_t host_depth) { return std::min(host_depth, 64U); }

struct Dimensions {
  // Throws if the adapter has no queues that deep.
  Dimensions(const DatapathConfig& config, const AdapterLimits& limits, std::string_view adapter);

  size_t guest_limit = 0;
  size_t receiver_limit = 0;
  size_t sender_limit = 0;
  uint32_t send_cq_depth = 0;
  // Those of its entries that can be borrowed.
  uint32_t shared_cq_entries = 0;
  uint32_t receive_cq_depth = 0;
  size_t datagram_buffer_size = 0;
};

}  // namespace ipoib
