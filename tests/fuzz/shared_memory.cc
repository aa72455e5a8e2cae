// All that another process can write: a lane, the frames in it, and the subnet's tables.
#include "datapath/hca/soft/shm/lane.h"
#include "tests/fuzz/packets.h"
#include "tests/fuzz/rig.h"

namespace ipoib::fuzz {
namespace {

using soft::FrameHeader;
using soft::Opcode;
using soft::Subnet;

enum Action : uint8_t { kReadLane, kWriteLane, kFrame, kScribble, kHostSends, kPause, kActions };

constexpr size_t kRingSize = 1024;

bool lies_within(Bytes part, Bytes whole) {
  return part.data() >= whole.data() && part.data() + part.size() <= whole.data() + whole.size();
}

void read_to_end(Bytes ring, uint64_t head, uint64_t origin) {
  soft::LaneReader reader(ring);
  size_t taken = 0;
  for (Bytes frame; !(frame = reader.peek(head, origin)).empty(); reader.consume()) {
    taken += frame.size();
    require(lies_within(frame, ring) && taken < ring.size(), "a reader stays within its ring");
  }
  require(reader.tail() == head, "a reader gets past whatever is in its lane");
}

// The step has a head and an origin, and then the size field of each place where a record can
// start, since a reader looks at nothing else. It is also read as a full ring from each place.
void read_lane(const Step& step) {
  constexpr size_t kPositions = 16;
  constexpr size_t kCacheLine = 64;
  constexpr size_t kPlaces = kRingSize / kCacheLine;
  const Buffer bytes = step.sized(kPositions + 4 * kPlaces);
  Buffer ring(kRingSize);
  for (size_t place = 0; place < kPlaces; ++place) {
    store32(ring, place * kCacheLine, load32(bytes, kPositions + 4 * place));
  }
  read_to_end(ring, load64(bytes, 0), load64(bytes, 8));
  for (size_t place = 0; place < kPlaces; ++place) read_to_end(ring, kRingSize, place * kCacheLine);
}

// Each byte of the step writes a frame, reads one, or gives the writer a false tail.
void write_lane(const Step& step) {
  Buffer ring(kRingSize);
  soft::LaneWriter writer(ring);
  soft::LaneReader reader(ring);
  std::deque<Buffer> unread;
  bool was_lied_to = false;
  for (const uint8_t byte : step.bytes) {
    if (byte < 64) {
      const Bytes frame = reader.peek(writer.head(), writer.origin());
      require(
          was_lied_to || testing::copy_of(frame) == (unread.empty() ? Buffer() : unread.front()),
          "frames leave a lane as they entered it");
      if (!frame.empty()) reader.consume();
      if (!unread.empty()) unread.pop_front();
      continue;
    }
    const uint64_t error = byte < 240 ? 0 : (byte - uint64_t{248}) << (step.options % 64U);
    was_lied_to |= error != 0;
    const Buffer frame(byte * 3U - 191, byte);
    const auto space = writer.reserve(frame.size(), reader.tail() + error);
    if (!space) continue;
    require(
        space->extent <= ring.size() && lies_within(space->room, Bytes(ring).first(space->extent)),
        "a writer stays within the part of its ring that is backed");
    store_bytes(space->room, 0, frame);
    writer.commit();
    unread.push_back(frame);
  }
}

// The step's bytes are added to a header that the adapter accepts, so most frames get some way.
void send_frame(Rig& rig, const Step& step) {
  Peer& peer = rig.peer;
  FrameHeader acknowledgement = peer.header(Opcode::kAck);
  acknowledgement.source_qpn = peer.last_send.destination_qpn;
  acknowledgement.destination_qpn = peer.last_send.source_qpn;
  acknowledgement.qkey_or_psn = peer.last_send.qkey_or_psn;
  const std::array sound{peer.header(Opcode::kDatagram), peer.header(Opcode::kManagement),
                         peer.broadcast_header(), peer.connected_header().value_or(FrameHeader{}),
                         acknowledgement};

  Buffer bytes = step.sized(std::max(step.bytes.size(), sizeof(FrameHeader)));
  auto header = std::bit_cast<std::array<uint8_t, sizeof(FrameHeader)>>(
      sound.at(step.options % 8U % sound.size()));
  for (size_t at = 0; at < header.size(); ++at) header[at] += bytes[at];
  if (step.has(0x80)) bytes.resize(bytes.size() * 1021 % soft::kLargestFrame + header.size());
  bytes.resize(std::min(bytes.size(), soft::kLargestFrame));
  peer.send(std::bit_cast<FrameHeader>(header), Bytes(bytes).subspan(header.size()));
}

// The step has an offset into one of the parts that are in use, and then what to put there.
void scribble(Subnet& subnet, const Step& step) {
  constexpr size_t kRow = sizeof(Subnet::memberships[0]);
  constexpr std::array<size_t, 7> kParts{0,
                                         offsetof(Subnet, exclusions),
                                         offsetof(Subnet, faults),
                                         offsetof(Subnet, ports),
                                         offsetof(Subnet, seats),
                                         offsetof(Subnet, memberships),
                                         offsetof(Subnet, memberships) + kRow};
  if (step.bytes.empty()) return;
  const MutableBytes memory(reinterpret_cast<uint8_t*>(&subnet), sizeof subnet);
  store_bytes(memory, kParts.at(step.options % kParts.size()) + step.bytes[0],
              Bytes(step.bytes).subspan(1));
  ++subnet.seat_changes;
  ++subnet.exclusion_changes;
  ++subnet.faults.changes;
  require(subnet.list_exclusions().size() <= soft::kMaxExclusions, "exclusions can be listed");
}

// A subnet full of noise may well keep a link from its carrier, and from its sleep. So the link
// gets a fixed number of turns, and has only to keep its books.
void run(Rig& rig, TimePoint& now, Duration time) {
  const sim::Node& node = rig.node;
  const TimePoint end = now + time;
  for (int turn = 0; turn < 24; ++turn) {
    node.hca.management->clear_descriptor();
    for (const auto& adapter : node.hca.adapters) adapter->clear_descriptor();
    if (node.poll(now) || rig.peer.listen()) continue;
    TimePoint wake_at = node.interface().prepare_to_sleep(now);
    for (Queue& queue : node.link->queues())
      wake_at = std::min(wake_at, queue.prepare_to_sleep(now));
    if (wake_at > end) break;
    now = std::max(now, wake_at);
  }
  now = end;
  sim::check_books(rig.node);
}

void play_on_link(const Script& script) {
  Rig rig(Mode::kConnected, script.size());
  rig.introduce();
  rig.connect();
  rig.peer.acknowledges = false;
  TimePoint now = rig.world.now();
  for (const Step& step : script) {
    const auto action = step.action % kActions;
    if (action == kFrame) send_frame(rig, step);
    if (action == kScribble) scribble(rig.world.fabric().subnet(), step);
    if (action == kHostSends) rig.send_to_peer(step.options);
    run(rig, now, action == kPause ? pause_of(step) : 0s);
  }
}

}  // namespace

void play(const Script& script) {
  Script for_link;
  for (const Step& step : script) {
    switch (step.action % kActions) {
      case kReadLane: read_lane(step); break;
      case kWriteLane: write_lane(step); break;
      default: for_link.push_back(step);
    }
  }
  if (!for_link.empty()) play_on_link(for_link);
}

std::vector<Script> seeds() {
  using testing::hex;
  using testing::joined;
  const Step packet{kHostSends, 80};
  const Step pause{kPause, 11};
  const Buffer no_change(sizeof(FrameHeader));
  const Buffer segment = with_ipoib_header(EtherType::kIpv4, tcp_segment(false, 1, 8).packet);
  std::vector<Script> scripts{
      {{kReadLane, 0, joined({hex("0000000000000080", 16), hex("00000008 00000010")})}},
      {{kReadLane, 0, joined({hex("0000000000000400", 16), hex("00000008 ffffffff")})}},
      {{kWriteLane, 6, hex("c0 c0 00 c0 00 40 00 00 00 e0 f2 00")}},
      {{kFrame, 1, joined({no_change, Rig(Mode::kConnected).peer.request().encode()})}, pause}};
  for (const uint8_t kind : hex("00 02 03 83")) {
    scripts.push_back({{kFrame, kind, joined({no_change, segment})}});
  }
  const std::array<soft::Message, 2> twins{{{{Bytes(segment)}}, {{Bytes(segment)}}}};
  Buffer train(soft::body_size(twins));
  soft::write_body(train, twins);
  for (const auto& [kind, single] :
       {std::pair(0, Opcode::kDatagram), std::pair(2, Opcode::kDatagram),
        std::pair(3, Opcode::kSend)}) {
    Buffer change = no_change;
    change[offsetof(FrameHeader, opcode)] = raw(soft::train_of(single)) - raw(single);
    scripts.push_back({{kFrame, static_cast<uint8_t>(kind), joined({change, train})}});
  }
  for (const uint8_t nak : hex("00 01 02 03"))
    scripts.push_back({packet, {kFrame, 4, {nak}}, pause});
  for (uint8_t part = 0; part < 7; ++part) {
    scripts.push_back({{kScribble, part, testing::noise(64, part)}, packet, pause});
    scripts.push_back({packet, {kScribble, part, hex("14 01000000")}, packet, pause});
  }
  return scripts;
}

}  // namespace ipoib::fuzz
