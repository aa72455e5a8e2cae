// Frames from the host, each after its virtio-net header, through a live link to a peer.
#include "datapath/wire/arp.h"
#include "netif/offload/virtio_header.h"
#include "tests/fuzz/packets.h"
#include "tests/fuzz/rig.h"
#include "tests/unit/offload/tunnel.h"

namespace ipoib::fuzz {
namespace {

enum Action : uint8_t { kFrame, kSetMode, kSetMtu, kPause, kActions };

constexpr uint8_t kSettle = 0x04;
// The top bits say how much to pad the frame: up to the longest that a TAP is read for.
constexpr std::array<size_t, 8> kPadding{0, 0, 1400, 1980, 4000, 9000, 65440, 65600};
constexpr unsigned kPaddingShift = 5;
// So many pieces show all that more would, and take less time.
constexpr size_t kMostPieces = 256;

void mend_tunnel(MutableBytes frame, const VirtioHeader& header, const Step& step) {
  mend(frame, header.inner_ip_at, step);
  if (step.has(kMendLength) && header.outer_udp_at + udp::kHeaderSize <= frame.size()) {
    store16(frame, header.outer_udp_at + udp::kLengthAt, frame.size() - header.outer_udp_at);
  }
}

void send_frame(Rig& rig, const Step& step) {
  VirtioHeader header;
  if (step.bytes.size() < sizeof header) return;
  std::memcpy(&header, step.bytes.data(), sizeof header);
  const auto offload = header.offload();
  if (!offload) return;

  Buffer frame = testing::copy_of(Bytes(step.bytes).subspan(sizeof header));
  size_t padding = kPadding[step.options >> kPaddingShift];
  if (offload->segment_size != 0) padding = std::min(padding, kMostPieces * offload->segment_size);
  frame.resize(std::min(frame.size() + padding, PacketPool::kLargeFrame));
  if (offload->is_tunnel_gso()) mend_tunnel(frame, header, step);
  mend(frame, EthernetHeader::kSize, step);
  rig.node.host.send_frame(std::move(frame), *offload);
}

Step frame_of(const Rig& rig, const Sample& sample, unsigned padding, const VirtioHeader& header) {
  Mac to = peer_mac(rig.peer.address().id);
  if (const auto ip = IpHeader::parse(sample.packet, sample.type)) {
    const IpAddress destination = ip->destination(sample.packet);
    if (destination.is_multicast()) to = multicast_mac(destination);
    if (destination == kIpv4Broadcast) to = kBroadcastMac;
  }
  Buffer headers(sizeof header + EthernetHeader::kSize);
  std::memcpy(headers.data(), &header, sizeof header);
  EthernetHeader{to, rig.node.host.state.mac, sample.type}.write(
      MutableBytes(headers).subspan(sizeof header));
  return {kFrame, static_cast<uint8_t>(kMend | kSettle | padding << kPaddingShift),
          testing::joined({headers, sample.packet})};
}

VirtioHeader leaving_checksum(const Sample& sample) {
  const IpHeader ip = IpHeader::parse(sample.packet, sample.type).value_or(IpHeader{});
  return {.flags = 1,
          .checksum_start = static_cast<uint16_t>(EthernetHeader::kSize + ip.transport_at),
          .checksum_offset = static_cast<uint16_t>(checksum_offset(ip.protocol).value_or(2))};
}

// GSO packets whose segments fit a datagram, and ones whose segments do not.
std::vector<Step> tunnelled_frames(const Rig& rig) {
  using testing::Tunnel;
  std::vector<Step> steps;
  for (const Tunnel& tunnel : {Tunnel{}, Tunnel{.has_checksum = false, .dont_fragment = true},
                               Tunnel{.is_v6 = true}, Tunnel{.header = Buffer(272)}}) {
    for (const Sample& inner : {tcp_segment(false, 1, 8), tcp_segment(true, 1, 8),
                                udp_datagram(false), udp_datagram(true)}) {
      const VirtioHeader plain = leaving_checksum(inner);
      const Buffer packet = tunnel.around_gso(inner.packet);
      const Buffer frame = testing::joined({Buffer(EthernetHeader::kSize), packet});
      const std::array pieces{Bytes(frame)};
      for (const uint16_t size : {uint16_t{1400}, uint16_t{4000}}) {
        Offload offload = *plain.offload();
        offload.segment_size = size;
        steps.push_back(frame_of(rig, {tunnel.is_v6 ? EtherType::kIpv6 : EtherType::kIpv4, packet},
                                 5, VirtioHeader::describing({tunnel.offload(offload), pieces})));
      }
    }
  }
  return steps;
}

}  // namespace

void play(const Script& script) {
  Rig rig(Mode::kDatagram, script.size());
  rig.introduce();
  // A MAC that only the host can explain.
  rig.node.host.neighbours[IpAddress::v4({10, 0, 0, 98})] = Mac{};
  for (const Step& step : script) {
    switch (step.action % kActions) {
      case kFrame: send_frame(rig, step); break;
      case kSetMode:
        rig.node.interface().set_mode(step.has(1) ? Mode::kConnected : Mode::kDatagram);
        rig.node.wake();
        rig.peer.answers_requests = !step.has(2);
        break;
      case kSetMtu: rig.node.host.set_mtu(kSmallestIpv4Mtu + step.options * size_t{256}); break;
      default: rig.run_for(pause_of(step));
    }
    if (step.has(kSettle)) rig.settle();
  }
  rig.finish();
}

std::vector<Script> seeds() {
  const Rig rig(Mode::kDatagram);
  const sim::Host& host = rig.node.host;
  std::vector<Sample> samples = sample_packets(host.state.mac.bytes);
  samples.push_back({EtherType::kArp, Buffer(EthernetArp::kSize)});
  EthernetArp{ArpOperation::kReply, host.state.mac, host.address(), peer_mac(rig.peer.address().id),
              Rig::kPeerIp}
      .write(samples.back().packet);

  const Script connected{{kSetMode, 1}, {kSetMtu, 255}};
  std::vector<Script> scripts;
  for (const Sample& sample : samples) {
    scripts.push_back({frame_of(rig, sample, 0, {})});
    scripts.push_back({frame_of(rig, sample, 0, leaving_checksum(sample))});
    // From a guest.
    scripts.push_back({frame_of(rig, sample, 0, {})});
    scripts.back().front().bytes[sizeof(VirtioHeader) + Mac::kSize + 1] ^= 1U;
    scripts.push_back({frame_of(rig, sample, 4, {})});
    scripts.push_back(connected);
    scripts.back().push_back(frame_of(rig, sample, 5, {}));
  }
  const VirtioHeader tcp_v4{1, 1, 0, 1400, EthernetHeader::kSize + 20, tcp::kChecksumAt};
  const VirtioHeader tcp_v6{1, 4, 0, 9000, EthernetHeader::kSize + 40, tcp::kChecksumAt};
  const VirtioHeader udp_v4{1, 5, 0, 700, EthernetHeader::kSize + 20, udp::kChecksumAt};
  const VirtioHeader udp_v6{1, 5, 0, 3000, EthernetHeader::kSize + 40, udp::kChecksumAt};

  std::vector<Step> gso = tunnelled_frames(rig);
  gso.insert(gso.end(), {frame_of(rig, udp_datagram(false), 6, udp_v4),
                         frame_of(rig, udp_datagram(true), 6, udp_v6),
                         frame_of(rig, tcp_segment(false, 1, 8), 6, tcp_v4),
                         frame_of(rig, tcp_segment(true, 1, 8), 6, tcp_v6)});
  for (const Step& step : gso) {
    scripts.push_back({step});
    scripts.push_back(connected);
    scripts.back().push_back(step);
  }
  return scripts;
}

}  // namespace ipoib::fuzz
