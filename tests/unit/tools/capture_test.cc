// A capture's rings, and several ports that feed one capture from threads of their own.
#include <gtest/gtest.h>

#include <thread>

#include "datapath/base/error.h"
#include "datapath/hca/capture/capturing_port.h"
#include "datapath/hca/soft/soft_port.h"
#include "tests/support/memory_fabric.h"

namespace ipoib::capture {
namespace {

class CaptureRing : public ::testing::Test {
 protected:
  void push(uint64_t number) {
    const std::vector<uint8_t> body(60'001, static_cast<uint8_t>(number));
    ring.push(number, std::array{Bytes(body).first(7), Bytes(body).subspan(7)}, kLongestFrame);
  }

  void expect_next(uint64_t number) {
    const Record record = ring.front().value();
    std::vector<uint8_t> frame(record.kept);
    ring.pop(record, frame);
    ASSERT_EQ(record.nanoseconds, number);
    ASSERT_TRUE(frame == std::vector<uint8_t>(60'001, static_cast<uint8_t>(number)));
  }

  SharedRings buffer = SharedRings::create(1);
  FrameRing& ring = buffer.rings()[0];
};

TEST_F(CaptureRing, CountsWhatDoesNotFitAndKeepsTheRestWholeAcrossItsEnd) {
  constexpr uint64_t kFitting = FrameRing::kCapacity / (60'001 + sizeof(Record));
  for (int round = 1; round <= 2; ++round) {
    for (uint64_t number = 0; number < kFitting + 3; ++number) push(number);
    EXPECT_EQ(ring.lost, 3 * round);
    for (uint64_t number = 0; number < kFitting; ++number) expect_next(number);
    EXPECT_FALSE(ring.front());
  }
}

TEST_F(CaptureRing, NeitherEndBelievesTheOther) {
  ring.read = 1;
  push(1);
  EXPECT_EQ(ring.lost, 1);
  EXPECT_THROW(std::ignore = ring.front(), Error);

  ring.read = 0;
  push(2);
  std::fill_n(ring.memory.begin(), sizeof(Record), 0xff);
  EXPECT_THROW(std::ignore = ring.front(), Error);
  EXPECT_NE(::ftruncate(buffer.descriptor(), 0), 0);
}

TEST(CapturingPort, EachThreadFillsItsOwnRingWhileTheCaptureLasts) {
  constexpr uint16_t kFrames = 1000;
  Recorder recorder;
  std::array<testing::MemoryFabric, 2> fabrics;
  std::vector<Port> ports;
  ports.reserve(fabrics.size());
  for (auto& fabric : fabrics) {
    ports.push_back(make_capturing(soft::open_port(fabric.attach(Guid{1})), recorder));
  }
  const auto send_from_each = [&] {
    std::vector<std::jthread> threads;
    threads.reserve(ports.size());
    for (const auto& port : ports) {
      threads.emplace_back([&port] {
        port.management->advance(kAtOnce);
        for (uint16_t lid = 100; lid < 100 + kFrames; ++lid)
          port.management->send_mad({.peer = Lid{lid}});
      });
    }
  };

  send_from_each();
  Recorder::Session session = recorder.start(kLongestFrame);
  const SharedRings buffer(FileDescriptor(::dup(session.descriptor)));
  send_from_each();
  session.lease.reset();
  send_from_each();

  // Each port's management port has the first of its two rings.
  ASSERT_EQ(buffer.rings().size(), 2 * ports.size());
  std::vector<uint8_t> frame(kLongestFrame);
  for (size_t index = 0; index < buffer.rings().size(); index += 2) {
    FrameRing& ring = buffer.rings()[index];
    EXPECT_FALSE(buffer.rings()[index + 1].front());
    for (uint16_t lid = 100; lid < 100 + kFrames; ++lid) {
      ring.pop(ring.front().value(), frame);
      ASSERT_EQ(load16(frame, 2), lid);
    }
    EXPECT_FALSE(ring.front());
  }
}

}  // namespace
}  // namespace ipoib::capture
