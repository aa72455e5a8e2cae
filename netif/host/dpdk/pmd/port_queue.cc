#include "netif/host/dpdk/pmd/port_queue.h"

#include "datapath/wire/checksum.h"

namespace ipoib::dpdk {
namespace {

uint32_t packet_type_of(const IpHeader& ip) {
  const bool is_plain = ip.transport_at == (ip.is_v6 ? ipv6::kHeaderSize : ipv4::kHeaderSize);
  const uint32_t below =
      RTE_PTYPE_L2_ETHER |
      (ip.is_v6 ? (is_plain && !ip.is_fragment ? RTE_PTYPE_L3_IPV6 : RTE_PTYPE_L3_IPV6_EXT)
                : (is_plain ? RTE_PTYPE_L3_IPV4 : RTE_PTYPE_L3_IPV4_EXT));
  if (ip.is_fragment) return below | RTE_PTYPE_L4_FRAG;
  switch (ip.protocol) {
    case IpProtocol::kTcp: return below | RTE_PTYPE_L4_TCP;
    case IpProtocol::kUdp: return below | RTE_PTYPE_L4_UDP;
    case IpProtocol::kIcmp:
    case IpProtocol::kIcmpv6: return below | RTE_PTYPE_L4_ICMP;
    default: return below | RTE_PTYPE_L4_NONFRAG;
  }
}

// No flag means "unknown", as for a fragment or a datagram that has no checksum.
uint64_t verify_checksums(Bytes packet, const IpHeader& ip, uint64_t offloads) {
  uint64_t flags = 0;
  if (!ip.is_v6 && (offloads & RTE_ETH_RX_OFFLOAD_IPV4_CKSUM) != 0) {
    flags = sum_is_valid(ipv4_header_sum(packet)) ? RTE_MBUF_F_RX_IP_CKSUM_GOOD
                                                  : RTE_MBUF_F_RX_IP_CKSUM_BAD;
  }
  const Bytes transport = ip.transport(packet);
  const bool is_wanted =
      ip.carries(IpProtocol::kUdp)
          ? (offloads & RTE_ETH_RX_OFFLOAD_UDP_CKSUM) != 0 &&
                transport.size() >= udp::kHeaderSize && load16(transport, udp::kChecksumAt) != 0 &&
                load16(transport, udp::kLengthAt) == transport.size()
          : (offloads & RTE_ETH_RX_OFFLOAD_TCP_CKSUM) != 0 && ip.tcp_header_size(packet) != 0;
  if (!is_wanted || ip.is_source_routed) return flags;
  return flags | (ip.transport_checksum_is_valid(packet) ? RTE_MBUF_F_RX_L4_CKSUM_GOOD
                                                         : RTE_MBUF_F_RX_L4_CKSUM_BAD);
}

}  // namespace

void PortQueue::connect(Wiring wiring, HostMemory& memory) {
  wiring_ = std::move(wiring);
  memory_ = &memory;
}

// With one queue, what the program does not take is best left in the adapter's buffers. With more,
// that would hold up the other receive queues.
void PortQueue::begin_rx_burst(Mbufs room, TimePoint now) {
  room_ = room;
  if (is_alone_) receive_room_ = room.size();
  receiver_is_due_until_ = now + kReceiversLead;
}

void PortQueue::begin_tx_burst(TimePoint now) {
  if (now < receiver_is_due_until_) receive_room_ = 0;
}

size_t PortQueue::end_burst() {
  receive_room_ = SIZE_MAX;
  room_ = {};
  return std::exchange(filled_, 0);
}

bool PortQueue::read_frames(size_t /*ring*/, size_t /*bytes*/, PacketPool& pool, PacketList& frames,
                            Counters& counters) {
  return wiring_.tx != nullptr && wiring_.tx->read_frames(pool, *memory_, frames, counters);
}

// None while earlier frames wait, since these would pass them.
Mbufs PortQueue::allocate_for(size_t frames) {
  const Mbufs mbufs = room_.subspan(filled_).first(std::min(frames, room_.size() - filled_));
  if (mbufs.empty()) return mbufs;
  RxQueue& own = *wiring_.rx[index_];
  return own.is_empty() && own.allocate(mbufs) ? mbufs : Mbufs();
}

size_t PortQueue::write_frames(std::span<const HostFrame> frames) {
  if (wiring_.rx.empty()) return frames.size();
  const Mbufs mbufs = allocate_for(frames.size());
  size_t used = 0;
  size_t usable = mbufs.size();
  size_t refused = 0;
  TimePoint stamp{};
  for (const HostFrame& frame : frames) {
    // It is the program's own TSO frame, for another of its MACs.
    if (frame.offload.segment_size != 0) {
      ++refused;
      continue;
    }
    const Bytes bytes = frame.pieces.size() == 1 ? frame.pieces.front() : join(frame.pieces);
    const RxMeta meta = describe(bytes);
    const unsigned target =
        (meta.flags & RTE_MBUF_F_RX_RSS_HASH) != 0 ? wiring_.rss->queue_of(meta.hash) : 0;
    RxQueue& queue = *wiring_.rx[target];
    if (target == index_ && used < usable) {
      if (queue.fill(*mbufs[used], bytes, meta)) {
        ++used;
        continue;
      }
      usable = used;
    }
    if (stamp == TimePoint{}) stamp = clock_now();
    if (!queue.push(index_, bytes, meta, stamp)) ++refused;
  }
  if (used < mbufs.size()) wiring_.rx[index_]->put_back(mbufs.subspan(used));
  filled_ += used;
  return refused;
}

Bytes PortQueue::join(std::span<const Bytes> pieces) {
  size_t size = 0;
  for (const Bytes piece : pieces) {
    store_bytes(joined_, size, piece);
    size += piece.size();
  }
  return Bytes(joined_).first(size);
}

RxMeta PortQueue::describe(Bytes frame) const {
  const EtherType type{load16(frame, 2 * Mac::kSize)};
  const Bytes packet = frame.subspan(EthernetHeader::kSize);
  std::optional<IpHeader> ip;
  IpHeader::parse_into(ip, packet, type);
  if (!ip)
    return {.packet_type =
                type == EtherType::kArp ? uint32_t{RTE_PTYPE_L2_ETHER_ARP} : RTE_PTYPE_L2_ETHER};

  RxMeta meta{.packet_type = packet_type_of(*ip)};
  if ((wiring_.rx_offloads & RTE_ETH_RX_OFFLOAD_CHECKSUM) != 0)
    meta.flags = verify_checksums(packet, *ip, wiring_.rx_offloads);
  if (const auto hash = wiring_.rss ? wiring_.rss->hash(packet, *ip) : std::nullopt) {
    meta.flags |= RTE_MBUF_F_RX_RSS_HASH;
    meta.hash = *hash;
  }
  return meta;
}

}  // namespace ipoib::dpdk
