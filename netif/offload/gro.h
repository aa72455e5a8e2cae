// Joins the TCP segments or UDP datagrams of one batch into frames of up to 64 KiB, without copying
// them, so that the host's stack runs once for each. It joins only what the host could cut into the
// same segments again, and only what Linux's GRO would join under the same GroPolicy. It keeps each
// flow's order. TCP inside a tunnel is a flow like any other, whose outer headers must match too.
#pragma once

#include "datapath/datapath.h"
#include "netif/host/gro_policy.h"
#include "netif/host/host_queue.h"

namespace ipoib {

class GroTable {
 public:
  static constexpr size_t kMaxFrames = Datapath::kReceiveBudget;
  // A further flow flushes the oldest.
  static constexpr size_t kMaxOpenFlows = 8;

  // Linux takes no more in one frame.
  static constexpr size_t kMaxDatagrams = 64;

  // On Ethernet only GRO makes a longer TCP packet, and it leaves the checksum partial. So one that
  // is longer gets the same, which spares the host a slower sum than ours.
  static constexpr size_t kLargestJumboPacket = 9216;

  explicit GroTable(Counters& counters) : counters_(counters) {}

  void set_policy(const GroPolicy& policy) { policy_ = policy; }
  const GroPolicy& policy() const { return policy_; }

  // Takes an Ethernet frame with no padding, and may rewrite its headers until finish(). An
  // adapter's word on its checksum is taken for IPv4.
  void add(MutableBytes frame, const std::optional<IpHeader>& ip, bool is_verified = false);
  // The batch, valid until the next add().
  std::span<const HostFrame> finish();

 private:
  static constexpr uint8_t kLast = 0xff;
  static_assert(kMaxFrames < kLast);

  struct Piece {
    Bytes bytes;
    uint8_t next;
  };

  // One frame for the host, with the segments that were merged into it.
  struct Entry {
    MutableBytes first;
    // Empty for a frame that passes as it came. Its length is that of the merged packet. In a
    // tunnel, this and the two sizes are about the inner packet.
    std::optional<IpHeader> ip{};
    uint16_t header_size = 0;
    uint16_t segment_size = 0;
    // From the outer IP header to the inner one, or 0 with no tunnel.
    uint16_t outer_size = 0;
    uint8_t first_piece = 0;
    uint8_t last_piece = 0;
    uint8_t segments = 1;
    // Whether its checksums are known to be right. They are summed only when that matters.
    bool is_verified = false;
    // Whether all its IPv4 IDs are the first one's. Otherwise they count up.
    bool has_fixed_id = false;
    bool has_fixed_outer_id = false;

    MutableBytes outer_packet() const { return first.subspan(EthernetHeader::kSize); }
    MutableBytes packet() const { return first.subspan(EthernetHeader::kSize + outer_size); }
  };

  uint8_t add_piece(Bytes bytes);
  Entry& start_entry(MutableBytes frame);
  void add_tunnelled(MutableBytes frame, const IpHeader& outer, const TunnelSocket& tunnel);
  void add_segment(MutableBytes frame, size_t outer_size, const IpHeader& ip, size_t header_size,
                   bool is_verified);
  void flush_flow(size_t position);
  bool continues(const Entry& entry, Bytes frame, const IpHeader& ip, size_t header_size) const;
  static bool tunnel_continues(const Entry& entry, Bytes outer_packet);
  bool passes_as_it_came(const Entry& entry) const;
  Offload seal(const Entry& entry) const;

  Counters& counters_;
  GroPolicy policy_;
  std::array<Piece, kMaxFrames> pieces_{};
  size_t piece_count_ = 0;
  std::array<Entry, kMaxFrames> entries_{};
  size_t entry_count_ = 0;
  // Oldest first.
  std::array<Entry*, kMaxOpenFlows> open_{};
  size_t open_count_ = 0;

  std::array<Bytes, kMaxFrames> ordered_pieces_{};
  std::array<HostFrame, kMaxFrames> frames_{};
};

}  // namespace ipoib
