#include "datapath/dimensions.h"

#include <fmt/format.h>

#include "datapath/base/error.h"

namespace ipoib {
namespace {

// Adapters add one entry and round up to a power of two. This leaves about 8,000 entries to be
// borrowed: more than the 4,352 send buffers need, unless many of them are cut into segments.
constexpr size_t kUsualSendCqDepth = 16383;

}  // namespace

Dimensions::Dimensions(const DatapathConfig& config, const AdapterLimits& limits,
                       std::string_view adapter)
    : datagram_buffer_size(kGrhSize + limits.largest_datagram) {
  const size_t largest_cq = limits.completion_queue_depth;
  const uint32_t deepest =
      std::max({config.send_depth, config.datagram_receive_depth, config.connected_receive_depth});
  if (deepest > limits.queue_depth || 2 * size_t{deepest} > largest_cq) {
    throw Error(fmt::format("{} has no queues of {} entries; lower --send-queue or --recv-queue",
                            adapter, deepest));
  }

  // Guests may have an eighth of the adapter's largest CQ.
  const size_t own = std::min(config.send_depth, kOwnCqEntries);
  const size_t guest_receive_depth = guest_depth(config.receive_depth_for_guests());
  guest_limit = limits.has_srq ? std::min(kMaxGuestChannels, largest_cq / 8 / own)
                               : std::min(kMaxGuestChannelsWithoutSrq,
                                          largest_cq / 8 / std::max(own, guest_receive_depth));
  if (config.connected_receive_depth != 0) {
    receiver_limit = limits.has_srq ? kMaxConnections : kMaxConnectionsWithoutSrq;
  }

  const size_t for_datagrams = config.send_depth + guest_limit * own;
  // Half of the rest stays to be borrowed.
  sender_limit = std::min(receiver_limit, (largest_cq - for_datagrams) / 2 / own);
  const size_t reserved = for_datagrams + sender_limit * own;
  const size_t every_ring_full =
      (sender_limit + 1) * config.send_depth + guest_limit * guest_depth(config.send_depth);
  const size_t enough = std::max(kUsualSendCqDepth, reserved + 2 * size_t{config.send_depth});
  send_cq_depth = static_cast<uint32_t>(std::min({every_ring_full, enough, largest_cq}));
  shared_cq_entries = static_cast<uint32_t>(send_cq_depth - reserved);

  // With no SRQ, a UD ring that starts anew may find its old completions still waiting.
  const size_t guest_receives = guest_limit * guest_receive_depth;
  receive_cq_depth = static_cast<uint32_t>(
      limits.has_srq ? config.datagram_receive_depth + config.guest_receive_depth +
                           config.connected_receive_depth
                     : 2 * (config.datagram_receive_depth + guest_receives) +
                           receiver_limit * (kReceiverDepth + kSenderDepth));
}

}  // namespace ipoib
