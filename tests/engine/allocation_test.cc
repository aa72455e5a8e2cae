// The packet path allocates nothing.
#include <cstdlib>

#include "tests/engine/scene.h"

namespace {

size_t allocations = 0;

}  // namespace

void* operator new(size_t size) {
  ++allocations;
  if (void* block = std::malloc(size)) return block;
  throw std::bad_alloc();
}

void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*size*/) noexcept { std::free(block); }

namespace ipoib::sim {
namespace {

using Allocation = InBothModes;
INSTANTIATE_TEST_SUITE_P(, Allocation, kBothModes, mode_name);

TEST_P(Allocation, NoneOnceAPeerIsKnown) {
  Node& a = add(in_mode(GetParam(), 8));
  Node& b = add(in_mode(GetParam(), 8));
  warm_up(a, b);
  // The hosts' own stacks do allocate.
  a.host.refuses_frames = b.host.refuses_frames = true;

  const auto allocations_for_a_round = [&] {
    for (const bool v6 : {false, true}) {
      burst(a, {.to = b.host.address(v6)}, 700);
      burst(a, {b.host.address(v6), 60000, IpProtocol::kTcp, true, 1400}, 40);
      burst(a, {.to = b.host.address(v6), .size = 9000, .dont_fragment = false}, 5);
    }
    burst(a, {.to = kIpv4Broadcast, .size = 9000}, 5);
    a.host.ask_for(b.host.address(true));
    const size_t before = allocations;
    world.settle();
    // Long enough for routes to be looked up again.
    world.run_for(2 * ResolvedHop::kLifetime);
    return allocations - before;
  };
  allocations_for_a_round();
  const uint64_t received = b[Count::kRxPackets];
  EXPECT_EQ(allocations_for_a_round(), 0U);
  EXPECT_GT(b[Count::kRxPackets], received + 4000);
  EXPECT_GT(allocations, 0U);
}

}  // namespace
}  // namespace ipoib::sim
