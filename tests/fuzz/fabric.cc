// Packets from the fabric into a live link: by UD, to a group, and on a connection.
#include "datapath/wire/arp.h"
#include "tests/fuzz/packets.h"
#include "tests/fuzz/rig.h"

namespace ipoib::fuzz {
namespace {

enum Action : uint8_t { kUnicast, kBroadcast, kConnected, kHostSends, kPause, kSetHost, kActions };

// Without it, the link finds this packet in one batch with the next.
constexpr uint8_t kSettle = 0x04;
constexpr uint8_t kWithGrh = 0x08;
constexpr uint8_t kFromElsewhere = 0x10;
// Pads the packet to a size that only a connection carries.
constexpr uint8_t kStretch = 0x20;

void send_packet(Rig& rig, const Step& step) {
  const auto action = step.action % kActions;
  const bool stretches = action == kConnected && step.has(kStretch);
  Buffer packet = stretches ? step.sized(step.bytes.size() * 257 % 66000) : step.bytes;
  mend(packet, kIpoibHeaderSize, step);
  if (action == kConnected) {
    if (!rig.peer.connected_header()) rig.connect();
    return rig.peer.send_connected(packet);
  }
  soft::FrameHeader header =
      action == kBroadcast ? rig.peer.broadcast_header() : rig.peer.header(soft::Opcode::kDatagram);
  if (step.has(kWithGrh)) header.has_grh = 1;
  if (step.has(kFromElsewhere)) header.source_lid = Lid{step.options};
  rig.peer.send(header, packet);
}

// As a DPDK port with a short MTU is, or a TAP of a new kernel.
void set_host(Rig& rig, const Step& step) {
  HostState state = rig.node.host.state;
  state.takes_offloads = !step.has(1);
  state.gro.merges_udp = state.takes_offloads;
  open_tunnels(state.gro, state.mac);
  state.receive_mtu = step.has(2) ? 576 : kConnectedMtu;
  rig.node.host.set_state(state);
}

Step carrying(Action action, const Sample& sample, uint8_t options = kMend) {
  return {action, options, with_ipoib_header(sample.type, sample.packet)};
}

}  // namespace

void play(const Script& script) {
  Rig rig(Mode::kConnected, script.size());
  rig.introduce();
  for (const Step& step : script) {
    switch (step.action % kActions) {
      case kHostSends: rig.send_to_peer(step.options); break;
      case kPause: rig.run_for(pause_of(step)); break;
      case kSetHost: set_host(rig, step); break;
      default: send_packet(rig, step);
    }
    if (step.has(kSettle)) rig.settle();
  }
  rig.finish();
}

std::vector<Script> seeds() {
  const Rig rig(Mode::kConnected);
  const LinkAddress address = rig.peer.address();
  std::vector<Sample> samples = sample_packets(testing::joined({Buffer(2), address.bytes()}));
  for (const ArpOperation operation : {ArpOperation::kRequest, ArpOperation::kReply}) {
    samples.push_back({EtherType::kArp, Buffer(IpoibArp::kSize)});
    IpoibArp{operation, address, Rig::kPeerIp, rig.node.interface().address(),
             rig.node.host.address()}
        .write(samples.back().packet);
  }
  samples.push_back(
      {EtherType::kConnectionManagement, testing::copy_of(rig.peer.request().encode())});

  std::vector<Script> scripts;
  for (const Sample& sample : samples) {
    scripts.push_back({carrying(kUnicast, sample, kMend | kSettle), {kHostSends, 100}});
    scripts.push_back({carrying(kBroadcast, sample), carrying(kConnected, sample)});
    scripts.push_back(
        {{kSetHost, kSettle}, carrying(kUnicast, sample), carrying(kUnicast, sample)});
    scripts.push_back({{kSetHost, 3 | kSettle}, carrying(kConnected, sample, kMend | kStretch)});
  }
  for (const bool is_v6 : {false, true}) {
    Script& segments = scripts.emplace_back();
    Script long_run;
    for (uint32_t index = 0; index < 4; ++index) {
      segments.push_back(carrying(kUnicast, tcp_segment(is_v6, 8 * index, 8)));
      const size_t headers = kIpoibHeaderSize + tcp_segment(is_v6, 0, 0).packet.size();
      const auto stretched = static_cast<uint32_t>((headers + 8) * 257 - headers);
      long_run.push_back(
          carrying(kConnected, tcp_segment(is_v6, stretched * index, 8), kMend | kStretch));
    }
    scripts.push_back(long_run);
  }
  Script& tunnelled = scripts.emplace_back(Script{{kSetHost, kSettle}});
  for (const Sample& sample : tunnelled_segments())
    tunnelled.push_back(carrying(kUnicast, sample, 0));
  return scripts;
}

}  // namespace ipoib::fuzz
