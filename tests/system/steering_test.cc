// The steering program, in the running kernel, against the hash that the daemon computes.
#include "datapath/base/hash.h"
#include "datapath/base/mapping.h"
#include "netif/host/tap/helper/steering_programs.h"
#include "netif/host/tap/network_namespace.h"
#include "tests/system/fixture.h"

namespace ipoib::lab {
namespace {

// Noise, but for the fields that decide how far the hash looks.
std::vector<uint8_t> random_frame(Random& random) {
  const auto one_of = [&](std::initializer_list<uint16_t> values) {
    return std::data(values)[random.next() % values.size()];
  };
  const auto seed = random.next();
  const std::string noise = pattern(EthernetHeader::kSize + random.next() % 100, seed);
  std::vector<uint8_t> frame(noise.begin(), noise.end());
  frame.resize(200);
  const MutableBytes ip = MutableBytes(frame).subspan(EthernetHeader::kSize);
  const auto protocol = static_cast<uint8_t>(one_of({1, 6, 17, 17}));
  const uint16_t type = one_of({0x0800, 0x0800, 0x86dd, 0x86dd, 0x0806});
  store16(frame, 2 * Mac::kSize, type);
  if (type == 0x0800) {
    ip[ipv4::kProtocolAt] = protocol;
    store16(ip, ipv4::kFragmentAt, one_of({0, 0x4000, 0x2000, 0x2010, 0x0010}));
  } else if (type == 0x86dd) {
    ip[ipv6::kNextHeaderAt] = static_cast<uint8_t>(one_of({protocol, raw(IpProtocol::kFragment)}));
    ip[ipv6::kHeaderSize] = protocol;
    store16(ip, ipv6::kHeaderSize + 2, one_of({0, 1, 0x81, 0x80}));
  }
  frame.resize(noise.size());
  return frame;
}

TEST_F(SystemTest, TheKernelPutsEachFrameOnTheRingThatTheDaemonExpects) {
  constexpr size_t kQueues = 3;
  constexpr size_t kRings = 4;
  a.set("ipv6/conf/default/disable_ipv6", 1);
  const NamespaceVisit visit(NetworkNamespace::named(a.name()));
  const std::vector<TapDevice> queues = TapDevice::create("tap0", kQueues, kRings);
  const FileDescriptor file = helper::SteeringPrograms(kQueues, kRings).attach(queues.front());
  const Mapping mapping =
      Mapping::of_file(file.get(), 0, sizeof(SteeringTable), Mapping::Access::kReadWrite);
  auto& table = *reinterpret_cast<SteeringTable*>(mapping.data());
  queues.front().set_carrier(true);
  a.ip("link set tap0 up");
  const Socket sender = packet_socket(a.name(), "tap0");

  Random random(1);
  FlowHasher hasher;
  for (int count = 0; count < 5000; ++count) {
    const std::vector<uint8_t> frame = random_frame(random);
    const size_t bucket = SteeringTable::bucket_of(hasher.hash(frame));
    const size_t queue = SteeringTable::queue_of(bucket, kQueues);
    const uint64_t ring = bucket % 7 % kRings;
    table.buckets[bucket] = ring << SteeringTable::kRingShift;
    const uint64_t arrived = table.rings[queue * kRings + ring].arrived;

    ASSERT_EQ(sender.send(std::string(frame.begin(), frame.end())), 0);
    SCOPED_TRACE(testing::PrintToString(frame));
    std::array<char, 512> buffer{};
    ASSERT_GT(::read(queues[queue].descriptor(ring), buffer.data(), buffer.size()), 0);
    ASSERT_EQ(table.rings[queue * kRings + ring].arrived, arrived + cost_of(frame.size()));
    if (bucket != 0) {
      ASSERT_EQ(static_cast<uint32_t>(table.buckets[bucket]), frame.size());
    }
  }
}

}  // namespace
}  // namespace ipoib::lab
