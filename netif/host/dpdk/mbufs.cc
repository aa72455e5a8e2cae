#include "netif/host/dpdk/mbufs.h"

#include <rte_mbuf.h>

namespace ipoib::dpdk {
namespace {

// False unless the segments add up to the frame's length.
bool gather(const rte_mbuf& mbuf, MutableBytes frame) {
  for (const rte_mbuf* segment = &mbuf; segment != nullptr; segment = segment->next) {
    if (segment->data_len > frame.size()) return false;
    store_bytes(frame, 0, {data_of(*segment), segment->data_len});
    frame = frame.subspan(segment->data_len);
  }
  return frame.empty();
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

Packet copy_from(const rte_mbuf& mbuf, PacketPool& pool) {
  Packet frame = mbuf.pkt_len <= PacketPool::kLargeFrame ? pool.take(mbuf.pkt_len) : Packet();
  return frame && gather(mbuf, frame.bytes()) ? std::move(frame) : Packet();
}

bool append_to(rte_mbuf& mbuf, Bytes bytes) { return ChainWriter(mbuf).append(bytes); }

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
