#include "netif/offload/udp_gso.h"

#include "datapath/wire/checksum.h"

namespace ipoib {
namespace {

struct GsoPacket {
  IpHeader ip;
  // From Ethernet to the innermost transport.
  Bytes headers;
  Bytes payload;
  std::optional<SegmentPlan> tunnel_plan{};
};

std::optional<GsoPacket> parse_gso(Bytes frame, const Offload& offload) {
  const auto ethernet = EthernetHeader::parse(frame);
  if (!ethernet) return std::nullopt;
  const Bytes packet = frame.subspan(EthernetHeader::kSize);
  const auto ip = IpHeader::parse(packet, ethernet->type);
  if (ip && offload.is_tunnel_gso()) {
    const auto plan = plan_tunnel_segments(packet, *ip, offload);
    if (!plan) return std::nullopt;
    return GsoPacket{*ip, frame.first(EthernetHeader::kSize + plan->header_size),
                     packet.first(ip->length).subspan(plan->header_size), plan};
  }
  if (!ip || !ip->carries(IpProtocol::kUdp) || !offload.needs_checksum ||
      offload.checksum_start != ip->transport_at ||
      ip->transport(packet).size() <= udp::kHeaderSize) {
    return std::nullopt;
  }
  return GsoPacket{*ip, frame.first(EthernetHeader::kSize + ip->transport_at + udp::kHeaderSize),
                   ip->transport(packet).subspan(udp::kHeaderSize)};
}

// `packet` is a copy of the GSO packet's headers, and the payload of datagram `index`.
void patch_datagram(MutableBytes packet, const IpHeader& ip, size_t index) {
  if (!ip.is_v6) store16(packet, ipv4::kIdAt, load16(packet, ipv4::kIdAt) + index);
  set_ip_length(packet, packet.size());

  // The checksum field holds the pseudo-header's sum, which includes the length.
  const MutableBytes datagram = packet.subspan(ip.transport_at);
  const uint64_t without_length = uint64_t{load16(datagram, udp::kChecksumAt)} +
                                  checksum_from(load16(datagram, udp::kLengthAt));
  store16(datagram, udp::kLengthAt, datagram.size());
  store16(datagram, udp::kChecksumAt, fold(without_length + datagram.size()));
}

}  // namespace

bool UdpGso::split_first(PacketList& frames, PacketList& datagrams, size_t limit) {
  const Offload offload = frames.front().meta().offload;
  const auto gso = parse_gso(frames.front().bytes(), offload);
  if (!gso) {
    frames.pop();
    counters_.add(Drop::kTxMalformed);
    return true;
  }

  const size_t made_before = made_;
  for (Bytes rest = gso->payload.subspan(made_ * offload.segment_size); !rest.empty(); ++made_) {
    const Bytes slice = rest.first(std::min<size_t>(rest.size(), offload.segment_size));
    Packet frame;
    if (made_ - made_before < limit) frame = pool_.take(gso->headers.size() + slice.size());
    if (!frame) return made_ != made_before;

    store_bytes(frame.bytes(), 0, gso->headers);
    store_bytes(frame.bytes(), gso->headers.size(), slice);
    const MutableBytes packet = frame.bytes().subspan(EthernetHeader::kSize);
    if (gso->tunnel_plan) {
      build_segment(packet, frames.front().bytes().subspan(EthernetHeader::kSize, gso->ip.length),
                    *gso->tunnel_plan, made_);
    } else {
      patch_datagram(packet, gso->ip, made_);
      frame.meta().offload = {true, offload.checksum_start, offload.checksum_offset};
    }
    datagrams.push(std::move(frame));
    if (made_ > 0) counters_.add(Count::kTxGenerated);
    rest = rest.subspan(slice.size());
  }
  made_ = 0;
  frames.pop();
  counters_.add(Count::kTxSegmented);
  return true;
}

}  // namespace ipoib
