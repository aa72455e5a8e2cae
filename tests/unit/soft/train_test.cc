// A chain of short sends crosses as a train, and each of its messages fares as it would alone.
#include "datapath/hca/soft/train.h"

#include <gtest/gtest.h>

#include "tests/support/memory_fabric.h"
#include "tests/unit/soft/scratch_fabric.h"
#include "tests/unit/soft/station.h"

namespace ipoib::testing {
namespace {

using soft::Fault;

constexpr uint32_t kChain = 40;

class Trains : public ::testing::TestWithParam<ibv_qp_type> {
 protected:
  Trains() { alice_.connect(bob_); }

  bool send(uint32_t first, uint32_t count, size_t size = 8) {
    return alice_.send_chain(GetParam(), bob_, first, count, size);
  }

  // Takes them from under the adapter.
  std::vector<size_t> lengths_on_the_wire() {
    std::vector<size_t> lengths;
    for (Bytes frame; !(frame = bob_.medium.peek()).empty(); bob_.medium.consume()) {
      lengths.push_back(soft::FrameReader().read(frame).size());
    }
    return lengths;
  }

  MemoryFabric fabric_;
  Station alice_{fabric_.attach(Guid{1})};
  Station bob_{fabric_.attach(Guid{2})};
};
INSTANTIATE_TEST_SUITE_P(, Trains, ::testing::Values(IBV_QPT_UD, IBV_QPT_RC),
                         [](const auto& type) { return type.index == 0 ? "UD" : "RC"; });

TEST_P(Trains, AChainTakesAsFewFramesAsItCan) {
  ASSERT_TRUE(send(0, kChain));
  EXPECT_EQ(lengths_on_the_wire(), (std::vector<size_t>{32, 8}));
}

TEST_P(Trains, MessagesOfEverySizeArriveWholeAndComplete) {
  size_t sent = 0;
  for (const size_t size : {8, 63, 64, 65, 2048, 4096}) {
    ASSERT_TRUE(send(0, kChain, size));
    EXPECT_EQ(bob_.turn(), counting_to(kChain)) << size;
    alice_.turn();
    EXPECT_EQ(alice_.sends_completed, sent += kChain);
  }
}

TEST_P(Trains, LossStrikesMessagesAndNotTrains) {
  fabric_.subnet().faults.set(Fault::kLoss, soft::kCertain);
  ASSERT_TRUE(send(0, kChain));
  EXPECT_EQ(bob_.turn(), Numbers{});
  EXPECT_EQ(fabric_.subnet().faults.strikes[raw(Fault::kLoss)], kChain);
}

TEST_P(Trains, DelayKeepsTheirOrder) {
  fabric_.subnet().faults.set(Fault::kDelay, 1000);
  ASSERT_TRUE(send(0, kChain));
  EXPECT_EQ(bob_.turn(), Numbers{});
  EXPECT_EQ(bob_.turn(TimePoint{1ms}), counting_to(kChain));
}

TEST(TrainsInSharedMemory, OneThatOutrunsTheReceiveRingLosesOnlyItsRest) {
  const ScratchFabric fabric;
  Station alice(fabric.attach(Guid{1}));
  Station bob(fabric.attach(Guid{2}));
  for (const uint32_t first : {0U, kChain}) {
    ASSERT_TRUE(alice.send_chain(IBV_QPT_UD, bob, first, kChain, 8));
    alice.turn();
  }
  EXPECT_EQ(bob.turn(), counting_to(Station::kDepth));
  EXPECT_EQ(bob.medium.discards().counts[raw(soft::Discard::kNoBuffer)],
            2 * kChain - Station::kDepth);
}

TEST(FrameReader, ATrainThatIsCutShortHasNoMessages) {
  const std::array<uint8_t, 100> bytes{};
  const std::array messages{soft::Message{{Bytes(bytes)}}, soft::Message{{Bytes(bytes).first(1)}}};
  const soft::FrameHeader header{.opcode = soft::Opcode::kDatagramTrain};
  std::vector<uint8_t> frame(sizeof header + soft::body_size(messages));
  std::memcpy(frame.data(), &header, sizeof header);
  soft::write_body(MutableBytes(frame).subspan(sizeof header), messages);

  soft::FrameReader reader;
  EXPECT_EQ(reader.read(frame).size(), 2U);
  for (size_t size = 0; size < frame.size(); ++size) {
    ASSERT_TRUE(reader.read(Bytes(frame).first(size)).empty()) << size;
  }
}

}  // namespace
}  // namespace ipoib::testing
