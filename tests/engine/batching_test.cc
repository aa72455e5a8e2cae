// Each stage takes a short cut for a packet that is like the one before. None may show.
#include <gtest/gtest.h>

#include "tests/sim/world.h"
#include "tests/unit/offload/segment.h"

namespace ipoib::testing {
namespace {

struct Offered {
  Buffer frame;
  Offload offload{};
};

// The first of three links sends. Their hosts say what they are told to, and answer nothing.
class Trio {
 public:
  explicit Trio(Mode mode) {
    for (uint8_t number = 1; number <= 3; ++number) {
      sim::Host& host = world_.add({.link = {.mode = mode}}).host;
      host.intercept = [this, number](const HostFrame& frame) {
        heard[number - 1].push_back(copy_of(frame.pieces.front()));
      };
      host.set_state({.is_up = true,
                      .mtu = default_mtu(mode),
                      .mac = {{2, 0, 0, 0, 0, number}},
                      .addresses = {IpAddress::v4({10, 0, 0, number})},
                      .are_addresses_declared = true,
                      .takes_offloads = false,
                      .needs_snooping = true});
    }
    world_.run_for(5s);
  }

  sim::Node& operator[](size_t index) { return world_.nodes()[index]; }
  Mac mac_of(size_t index) { return peer_mac((*this)[index].interface().address().id); }

  void send(std::span<const Offered> frames, size_t batch) {
    for (size_t sent = 0; sent < frames.size();) {
      (*this)[0].host.send_frame(frames[sent].frame, frames[sent].offload);
      if (++sent % batch == 0) world_.settle();
    }
    world_.settle();
  }

  void send_and_stop(const std::vector<Offered>& frames) {
    sim::Node& sender = (*this)[0];
    for (const Offered& offered : frames) sender.host.send_frame(offered.frame, offered.offload);
    sender.poll(world_.now());
    sender.interface().shut_down(world_.now());
    sender.wake();
    world_.settle();
  }

  void limit_rate(uint32_t kilobits) { world_.change_subnet().set_rate(kilobits); }
  void wait(Duration time) { world_.run_for(time); }

  std::array<Buffers, 3> heard;

 private:
  sim::World world_;
};

Buffer udp_to(std::string_view port, size_t size) {
  Buffer datagram = joined({hex("0044"), hex(port, size - 2)});
  store16(datagram, udp::kLengthAt, size);
  return datagram;
}

// Of each kind that the classifier or GSO tells apart.
std::vector<Offered> kinds_of_packet() {
  const auto v4 = [](const Buffer& packet) { return joined({hex("0800"), packet}); };
  const auto v6 = [](const Buffer& packet) { return joined({hex("86dd"), packet}); };
  const Buffer small = ipv4_packet(17, udp_to("0009", 30));
  const Buffer open = unfinished(Segment{}.packet(), 20);
  const Buffer long_tcp = Segment{.payload = noise(5000)}.packet();
  const Buffer discover =
      joined({hex("0044 0043 00fc 0000 01010600", 8 + 236), hex("63825363 350101 ff")});
  return {{v4(small)},
          {v4(joined({small, Buffer(9)}))},
          {v4(first_bytes(small, 40))},
          {v4(patched(small, 12, "c0000263"))},
          {v4(ipv4_packet(17, discover))},
          {v4(ipv4_packet(17, udp_to("0009", 3000)))},
          {v4(ipv4_packet(17, udp_to("0009", 500))), {true, 20, udp::kChecksumAt, 100}},
          {v4(ipv4_packet(2, hex("1600 f8fa ef010203")))},
          {v4(open), {true, 20, tcp::kChecksumAt}},
          {v4(open), {true, 24, tcp::kChecksumAt}},
          {v4(unfinished(long_tcp, 20)), {true, 20, tcp::kChecksumAt, 1000}},
          {v4(long_tcp)},
          {v6(Segment{.is_v6 = true}.packet())},
          {v6(patched(ipv6_packet(17, udp_to("0009", 30)), 23, "63"))},
          {v6(icmpv6_packet(
              joined({hex("8700", 8), ip("fe80::2").bytes(), hex("0101 020000000001")})))},
          {hex("0806 0001 0800 0604 0001 020000000001 0a000001 000000000000 0a000002")}};
}

// Each frame differs from the last in at most one way.
std::vector<Offered> wandering_frames(Trio& trio, size_t count) {
  const std::array destinations{trio.mac_of(1), trio.mac_of(2), kBroadcastMac, kLinkMac};
  const std::vector<Offered> kinds = kinds_of_packet();
  Random random(1);
  std::array<size_t, 3> choice{};
  std::vector<Offered> frames;
  while (frames.size() < count) {
    if (const size_t which = random.next() % 8; which < 5) {
      choice.at(std::min<size_t>(which, 2)) = random.next();
    }
    const Mac source{{2, 0, 0, 0, static_cast<uint8_t>(choice[1] % 2), 1}};
    const Offered& kind = kinds[choice[2] % kinds.size()];
    frames.push_back(
        {joined({destinations.at(choice[0] % 4).bytes, source.bytes, kind.frame}), kind.offload});
  }
  return frames;
}

class Batching : public ::testing::TestWithParam<Mode> {};
INSTANTIATE_TEST_SUITE_P(, Batching, ::testing::Values(Mode::kDatagram, Mode::kConnected),
                         [](const auto& mode) {
                           return mode.index == 0 ? "datagram" : "connected";
                         });

TEST_P(Batching, FramesFareTheSameInBatchesAsOneByOne) {
  Trio alone(GetParam());
  Trio batched(GetParam());
  const std::vector<Offered> frames = wandering_frames(alone, 4000);
  // Guests, paths and connections form at their own pace.
  for (Trio* trio : {&alone, &batched}) trio->send(std::span(frames).first(400), 1);
  alone.send(frames, 1);
  batched.send(frames, 32);

  const Counters sender = batched[0].counters();
  EXPECT_GT(sender[Count::kTxPackets], frames.size() / 2);
  EXPECT_LT(sender[Count::kTxDoorbells], alone[0].counters()[Count::kTxDoorbells] / 2);
  EXPECT_EQ(batched[0].host.membership_reports, alone[0].host.membership_reports);
  for (size_t index = 0; index < 3; ++index) {
    // Queue pairs take turns by batch, so the order among them differs.
    for (Trio* trio : {&alone, &batched}) std::ranges::sort(trio->heard[index]);
    EXPECT_TRUE(batched.heard[index] == alone.heard[index]) << "at host " << index;
    const auto expected = alone[index].counters().list();
    for (const auto& counter : batched[index].counters().list()) {
      if (counter.first == "tx_doorbells" || counter.first == "sleeps" ||
          counter.first.starts_with("tx_queue_"))
        continue;
      EXPECT_EQ(std::ranges::count(expected, counter), 1) << counter.first << " at " << index;
    }
  }
}

TEST_P(Batching, AGsoPacketThatOutnumbersTheBuffersLeavesInOrderBeforeTheLinkStops) {
  Trio trio(GetParam());
  const Buffer header = joined({trio.mac_of(1).bytes, hex("020000000001 0800")});
  const auto frame_of = [&](const Buffer& payload) {
    Buffer datagram = joined({udp_to("0009", udp::kHeaderSize), payload});
    store16(datagram, udp::kLengthAt, datagram.size());
    return joined({header, ipv4_packet(17, datagram)});
  };
  trio.send(std::array{Offered{frame_of({1})}}, 1);
  trio.heard[1].clear();

  const Buffer payload = noise(3 * PacketPool::kSmallCount);
  trio.send_and_stop({{frame_of(payload), {true, 20, udp::kChecksumAt, 1}}, {frame_of({7})}});
  Buffer arrived;
  for (const Buffer& frame : trio.heard[1]) arrived.push_back(frame.back());
  EXPECT_TRUE(arrived == joined({payload, Buffer{7}})) << arrived.size() << " arrived";
  EXPECT_TRUE(trio[0].interface().has_finished());
}

TEST_P(Batching, ARunStopsAtTheByteLimit) {
  Trio trio(GetParam());
  const Buffer packet = ipv4_packet(17, udp_to("0009", 1900));
  const Offered offered{joined({trio.mac_of(1).bytes, hex("020000000001 0800"), packet})};
  trio.send(std::array{offered}, 1);
  trio.limit_rate(1000);
  trio.send(std::vector(200, offered), 32);

  const Counters sender = trio[0].counters();
  const size_t held = (sender[Count::kTxQueueFrames] - sender[Count::kTxCompleted]) * packet.size();
  EXPECT_GT(held, ByteLimit::kFirst / 2);
  // One packet crosses the limit, and one passes it while its flow still counts as sparse.
  EXPECT_LE(held, ByteLimit::kFirst + 2 * packet.size());
}

TEST(BatchingOfGroups, TwoWithOneMacReachOnlyTheirOwnMembers) {
  Trio trio(Mode::kDatagram);
  const std::array groups{ip("224.1.2.3"), ip("239.1.2.3")};
  for (size_t index = 0; index < 2; ++index) trio[index + 1].host.join(groups[index]);
  trio.wait(5s);

  std::vector<Offered> frames;
  std::array<Buffers, 2> wanted;
  for (const size_t index : {0, 0, 1, 1, 1, 0, 1, 0, 0, 0, 1}) {
    Buffer packet = ipv4_packet(17, udp_to("0009", 30 + frames.size()));
    store_bytes(packet, 16, groups[index].bytes());
    set_ip_length(packet, packet.size());
    frames.push_back({joined({hex("01005e010203 020000000001 0800"), packet})});
    wanted[index].push_back(packet);
  }
  // The first round waits for the sender's joins.
  trio.send(frames, frames.size());
  trio.wait(1s);
  trio.heard = {};
  trio.send(frames, frames.size());
  for (size_t index = 0; index < 2; ++index) {
    for (Buffer& frame : trio.heard[index + 1])
      frame.erase(frame.begin(), frame.begin() + EthernetHeader::kSize);
    EXPECT_TRUE(trio.heard[index + 1] == wanted[index]) << to_string(groups[index]);
  }
}

TEST(BatchingOfSources, EachNewSourceInABatchIsAskedAbout) {
  Trio trio(Mode::kDatagram);
  const Buffer header = joined({trio.mac_of(1).bytes, hex("020000000001 0800")});
  const Buffer packet = ipv4_packet(17, udp_to("0009", 30));
  trio.heard[0].clear();
  std::vector<Offered> frames;
  for (const char* source : {"01", "01", "07", "07", "08"}) {
    frames.push_back({joined({header, patched(packet, 15, source)})});
  }
  trio.send(frames, frames.size());
  std::vector<int> asked_about;
  for (const Buffer& probe : trio.heard[0]) asked_about.push_back(probe.at(41));
  EXPECT_EQ(asked_about, (std::vector{1, 7, 8}));
}

}  // namespace
}  // namespace ipoib::testing
