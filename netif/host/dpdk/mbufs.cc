#include "netif/host/dpdk/mbufs.h"

#include <rte_mbuf.h>

#include "datapath/wire/checksum.h"

namespace ipoib::dpdk {
namespace {

// Little enough to be still in cache when it is sent.
constexpr size_t kBytesPerBatch = size_t{128} * 1024;
constexpr uint16_t kUdpChecksumAt = 6;

// A port reports open checksums with receive flags. A program, or vhost in its legacy mode, asks
// for them with transmit flags.
constexpr uint64_t kSegmentFlags = RTE_MBUF_F_RX_LRO | RTE_MBUF_F_TX_TCP_SEG;
constexpr uint64_t kChecksumFlags = kSegmentFlags | RTE_MBUF_F_TX_L4_MASK;

bool leaves_checksum(const rte_mbuf& mbuf) {
  return (mbuf.ol_flags & kChecksumFlags) != 0 ||
         (mbuf.ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK) == RTE_MBUF_F_RX_L4_CKSUM_NONE;
}

uint8_t* data_of(const rte_mbuf& mbuf) {
  return static_cast<uint8_t*>(mbuf.buf_addr) + mbuf.data_off;
}

// False unless the segments add up to the frame's length.
bool gather(const rte_mbuf& mbuf, MutableBytes frame) {
  for (const rte_mbuf* segment = &mbuf; segment != nullptr; segment = segment->next) {
    if (segment->data_len > frame.size()) return false;
    store_bytes(frame, 0, {data_of(*segment), segment->data_len});
    frame = frame.subspan(segment->data_len);
  }
  return frame.empty();
}

// The lengths in an mbuf are not to be relied on, so the headers are read. The link drops what is
// not sound.
Offload take_offload(const rte_mbuf& mbuf, MutableBytes frame) {
  const auto ethernet = EthernetHeader::parse(frame);
  if (!ethernet) return {};
  const MutableBytes packet = frame.subspan(EthernetHeader::kSize);
  const auto ip = IpHeader::parse(packet, ethernet->type);
  if (!ip) return {};
  if ((mbuf.ol_flags & RTE_MBUF_F_TX_IP_CKSUM) != 0) set_ip_length(packet, ip->length);

  const bool is_tcp = ip->carries(IpProtocol::kTcp);
  const uint16_t checksum_at = is_tcp ? tcp::kChecksumAt : kUdpChecksumAt;
  const size_t size = ip->transport(packet).size();
  if (!leaves_checksum(mbuf) || !(is_tcp || ip->carries(IpProtocol::kUdp)) ||
      size < checksum_at + sizeof(uint16_t)) {
    return {};
  }
  // DPDK promises nothing about the field. Under a source route, only the sender knows the sum.
  if (!ip->is_source_routed) {
    store16(packet, ip->transport_at + checksum_at, fold(ip->pseudo_header_sum(packet) + size));
  }
  const bool is_gso = is_tcp && (mbuf.ol_flags & kSegmentFlags) != 0;
  return {.needs_checksum = true,
          .checksum_start = static_cast<uint16_t>(ip->transport_at),
          .checksum_offset = checksum_at,
          .segment_size = is_gso ? static_cast<uint16_t>(mbuf.tso_segsz) : uint16_t{0}};
}

// Fills a chain of mbufs, which it lengthens as need be.
class ChainWriter {
 public:
  explicit ChainWriter(rte_mbuf& head) : head_(head), tail_(&head) {}

  // Both are false if the pool is empty.
  bool start_segment() {
    tail_->next = rte_pktmbuf_alloc(head_.pool);
    if (tail_->next == nullptr) return false;
    tail_ = tail_->next;
    ++head_.nb_segs;
    return true;
  }

  bool append(Bytes bytes) {
    for (;;) {
      const auto size =
          static_cast<uint16_t>(std::min<size_t>(bytes.size(), rte_pktmbuf_tailroom(tail_)));
      std::memcpy(data_of(*tail_) + tail_->data_len, bytes.data(), size);
      tail_->data_len += size;
      head_.pkt_len += size;
      bytes = bytes.subspan(size);
      if (bytes.empty()) return true;
      if (!start_segment()) return false;
    }
  }

 private:
  rte_mbuf& head_;
  rte_mbuf* tail_;
};

void mark_offload(rte_mbuf& mbuf, const HostFrame& frame, Segmenter segmenter) {
  const Offload& offload = frame.offload;
  const Bytes headers = frame.pieces.front();
  const bool is_v6 = EthernetHeader::parse(headers)->type == EtherType::kIpv6;
  const bool is_tcp = offload.checksum_offset == tcp::kChecksumAt;
  const size_t transport_at = EthernetHeader::kSize + offload.checksum_start;
  const size_t transport_size = is_tcp ? (headers[transport_at + tcp::kOffsetAt] >> 4U) * 4U : 0;
  mbuf.tx_offload = rte_mbuf_tx_offload(EthernetHeader::kSize, offload.checksum_start,
                                        transport_size, offload.segment_size, 0, 0, 0);
  mbuf.ol_flags = (is_v6 ? RTE_MBUF_F_TX_IPV6 : RTE_MBUF_F_TX_IPV4) |
                  (is_tcp ? RTE_MBUF_F_TX_TCP_CKSUM : RTE_MBUF_F_TX_UDP_CKSUM);
  if (offload.segment_size == 0) return;
  mbuf.ol_flags |= RTE_MBUF_F_TX_TCP_SEG;
  if (!is_v6 && segmenter == Segmenter::kNic) mbuf.ol_flags |= RTE_MBUF_F_TX_IP_CKSUM;
}

bool write_frame(rte_mbuf& mbuf, const HostFrame& frame, Segmenter segmenter) {
  Bytes first = frame.pieces.front();
  if (!frame.offload.needs_checksum && frame.pieces.size() == 1 &&
      first.size() <= rte_pktmbuf_tailroom(&mbuf)) {
    mbuf.pkt_len = mbuf.data_len = static_cast<uint16_t>(first.size());
    std::memcpy(data_of(mbuf), first.data(), first.size());
    return true;
  }
  ChainWriter chain(mbuf);
  if (frame.offload.needs_checksum) mark_offload(mbuf, frame, segmenter);
  if (frame.offload.segment_size != 0 && segmenter == Segmenter::kVhostGuest) {
    // vhost would replace the pseudo-header's sum with one that lacks the length, from which a
    // guest that forwards the packet makes wrong checksums. It leaves divided headers alone.
    if (!chain.append(first.first(EthernetHeader::kSize)) || !chain.start_segment()) return false;
    first = first.subspan(EthernetHeader::kSize);
  }
  return chain.append(first) && std::ranges::all_of(frame.pieces.subspan(1), [&](Bytes piece) {
           return chain.append(piece);
         });
}

}  // namespace

void free_mbufs(Mbufs mbufs) {
  if (!mbufs.empty()) rte_pktmbuf_free_bulk(mbufs.data(), static_cast<unsigned>(mbufs.size()));
}

size_t read_mbufs(Mbufs mbufs, PacketPool& pool, PacketList& frames, Counters& counters) {
  size_t count = 0;
  for (size_t bytes = 0;
       count < std::min(mbufs.size(), kBurst) && bytes < kBytesPerBatch && pool.has_large();
       ++count) {
    const rte_mbuf& mbuf = *mbufs[count];
    Packet frame = mbuf.pkt_len <= PacketPool::kLargeFrame ? pool.take(mbuf.pkt_len) : Packet();
    if (!frame || !gather(mbuf, frame.bytes())) {
      counters.add(Drop::kTxMalformed);
      continue;
    }
    if (leaves_checksum(mbuf) || (mbuf.ol_flags & RTE_MBUF_F_TX_IP_CKSUM) != 0) {
      frame.meta().offload = take_offload(mbuf, frame.bytes());
    }
    bytes += mbuf.pkt_len;
    frames.push(std::move(frame));
  }
  counters.add(Count::kTxHostFrames, count);
  return count;
}

Mbufs write_mbufs(std::span<const HostFrame> frames, rte_mempool& pool, Segmenter segmenter,
                  Mbufs room) {
  const Mbufs mbufs = room.first(frames.size());
  if (rte_pktmbuf_alloc_bulk(&pool, mbufs.data(), static_cast<unsigned>(mbufs.size())) != 0) {
    return {};
  }
  size_t count = 0;
  while (count < frames.size() && write_frame(*mbufs[count], frames[count], segmenter)) ++count;
  free_mbufs(mbufs.subspan(count));
  return mbufs.first(count);
}

}  // namespace ipoib::dpdk
