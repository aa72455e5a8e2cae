#include "tests/fuzz/rig.h"

#include "datapath/wire/arp.h"
#include "datapath/wire/neighbour_discovery.h"
#include "netif/offload/gso.h"
#include "netif/offload/virtio_header.h"

namespace ipoib::fuzz {
namespace {

void check_frame(const HostFrame& frame) {
  Buffer whole;
  for (const Bytes piece : frame.pieces) whole.insert(whole.end(), piece.begin(), piece.end());
  const auto ethernet = EthernetHeader::parse(whole);
  require(ethernet && !ethernet->source.is_multicast(), "a frame comes from one interface");
  const Bytes packet = Bytes(whole).subspan(EthernetHeader::kSize);
  if (ethernet->type == EtherType::kArp) {
    return require(EthernetArp::parse(packet).has_value(), "ARP arrives in Ethernet's form");
  }

  const auto header = IpHeader::parse(packet, ethernet->type);
  require(header && header->length == packet.size(), "only whole IP packets arrive");
  require(header->is_v6 || testing::plain_sum(packet.first(header->transport_at)) == 0xffff,
          "an IPv4 header arrives with a right checksum");
  require(!is_neighbour_discovery(packet, *header) || NdMessage<Mac>::parse(packet, *header),
          "neighbour discovery arrives in Ethernet's form");
  // The host never hands us such a packet, so offload_suits() knows of none.
  if (frame.offload.segment_size != 0 && header->carries(IpProtocol::kUdp)) {
    const Bytes datagram = header->transport(packet);
    return require(load16(datagram, udp::kLengthAt) == datagram.size() &&
                       datagram.size() - udp::kHeaderSize > frame.offload.segment_size,
                   "a merged UDP packet has its whole length, and more than one datagram");
  }
  const auto offload = VirtioHeader::describing(frame).offload();
  require(offload && offload_suits(*offload, packet, *header),
          "the virtio-net header suits its frame");
}

sim::Node& start(sim::World& world, Mode mode, const std::function<void(Port&)>& wrap) {
  world.shuffle_threads();
  // Short rings are quick to set up, and fill within one input.
  sim::Node& node = world.add({.link = {.mode = mode,
                                        .datapath = {.send_depth = 16,
                                                     .datagram_receive_depth = 32,
                                                     .connected_receive_depth = 16}},
                               .queues = 2,
                               .wrap = wrap});
  // The simulator's own host insists on packets that were sent.
  node.host.intercept = check_frame;
  world.settle();
  return node;
}

}  // namespace

Rig::Rig(Mode mode, uint64_t seed, const std::function<void(Port&)>& wrap)
    : world(seed), node(start(world, mode, wrap)), peer(world, node) {}

void Rig::introduce() {
  peer.announce(kPeerIp);
  node.host.neighbours[kPeerIp] = peer_mac(peer.address().id);
  settle();
}

void Rig::connect() {
  peer.send_cm(peer.request().encode(), false);
  settle();
  peer.send_cm(peer.answer(CmKind::kReadyToUse).encode(), false);
  settle();
}

void Rig::send_to_peer(uint8_t scale) {
  node.host.send(
      {.to = kPeerIp, .size = size_t{100} + scale * scale, .dont_fragment = scale % 2 == 0});
}

void Rig::run_for(Duration time) {
  world.run_until(
      [this] {
        while (peer.listen()) world.settle();
        return false;
      },
      time);
  sim::check_books(node);
}

void Rig::finish() {
  peer.acknowledges = true;
  const auto is_at_rest = [this] {
    return node.host.has_carrier && node.buffers_in_use() == 0 && node.host.queued() == 0;
  };
  settle();
  for (Duration pause = 1s; !is_at_rest() && pause < 5min; pause *= 2) run_for(pause);
  require(node.host.has_carrier, "the carrier comes back");
  sim::check_at_rest(node);
  world.stop(node);
}

}  // namespace ipoib::fuzz
