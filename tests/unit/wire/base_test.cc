// The small tools that every layer uses.
#include <fcntl.h>
#include <gtest/gtest.h>

#include <deque>

#include "datapath/base/agenda.h"
#include "datapath/base/error.h"
#include "datapath/base/file_descriptor.h"
#include "datapath/base/hash.h"
#include "datapath/base/mapping.h"
#include "datapath/base/ring.h"
#include "datapath/base/time.h"

namespace ipoib {
namespace {

TEST(Ring, BehavesAsABoundedQueue) {
  Ring<uint64_t> ring(5);
  std::deque<uint64_t> model;
  Random random(1);
  for (uint64_t step = 0; step < 2000; ++step) {
    ASSERT_EQ(ring.full(), model.size() == 5);
    if (!ring.full() && random.next() % 2 == 0) {
      model.push_back(ring.push(step));
    } else if (!ring.empty()) {
      ASSERT_EQ(ring.front(), model.front());
      ring.pop();
      model.pop_front();
    }
    ASSERT_EQ(ring.size(), model.size());
    for (size_t index = 0; index < model.size(); ++index) ASSERT_EQ(ring[index], model[index]);
  }
}

// Peers' MAC addresses depend on it. This is SplitMix64's first output from a zero seed.
TEST(Hash, NeverChanges) {
  EXPECT_EQ(hash_combine(0, 0), 0xe220a8397b1dcdafU);
  const std::array<uint8_t, 10> bytes = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10};
  EXPECT_EQ(hash_bytes(bytes, 7), hash_combine(hash_combine(7, 0x0102030405060708), 0x090a));
}

TEST(Time, BackoffDoublesUpToItsLimit) {
  EXPECT_EQ(backoff(1, 1s, 10s), 1s);
  EXPECT_EQ(backoff(4, 1s, 10s), 8s);
  EXPECT_EQ(backoff(5, 1s, 10s), 10s);
  EXPECT_EQ(backoff(~0U, 1s, 10s), 10s);
  EXPECT_EQ(decode_timeout(20), 4294967296ns);
}

TEST(Time, ATimerFiresOnceAtItsEarliestSetting) {
  Timer timer;
  for (const auto when : {3s, 2s, 4s}) timer.schedule(TimePoint{when});
  EXPECT_FALSE(timer.fire(TimePoint{2s - 1ns}));
  EXPECT_TRUE(timer.fire(TimePoint{2s}));
  EXPECT_FALSE(timer.fire(TimePoint{5s}));
}

TEST(Time, AnAgendaGivesOnlyTheKeysThatAreDueEachOnceAndInOrder) {
  Agenda<char> agenda;
  for (const auto when : {3s, 2s, 9s}) agenda.schedule('b', TimePoint{when});
  agenda.schedule('c', TimePoint{1s});
  agenda.schedule('a', TimePoint{6s});
  agenda.schedule('x', TimePoint{0s});
  agenda.forget('x');
  EXPECT_EQ(agenda.deadline(), TimePoint{1s});
  EXPECT_EQ(agenda.take_due(TimePoint{1s - 1ns}), std::nullopt);
  EXPECT_EQ(agenda.take_due(TimePoint{2s}), 'c');
  EXPECT_EQ(agenda.take_due(TimePoint{2s}), 'b');
  EXPECT_EQ(agenda.take_due(TimePoint{5s}), std::nullopt);

  agenda.schedule('b', TimePoint{7s});
  EXPECT_EQ(agenda.take_due(TimePoint{9s}), 'a');
  EXPECT_EQ(agenda.take_due(TimePoint{9s}), 'b');
  EXPECT_EQ(agenda.deadline(), kNever);
}

TEST(Error, TextFromOutsideCannotSteerATerminal) {
  EXPECT_EQ(printable("a \x1b[2J\n\x7f\xff~"), "a \\x1b[2J\\x0a\\x7f\\xff~");
}

TEST(Owners, ADescriptorIsClosedWhenItsOwnerTakesAnother) {
  FileDescriptor owner(::dup(STDERR_FILENO));
  const int first = owner.get();
  owner = FileDescriptor(::dup(STDERR_FILENO));
  EXPECT_EQ(::fcntl(first, F_GETFD), -1);
  EXPECT_NE(::fcntl(owner.get(), F_GETFD), -1);
}

TEST(Owners, AFailedMappingSaysSo) {
  EXPECT_FALSE(Mapping::of_file(-1, 0, 4096, Mapping::Access::kRead));
  EXPECT_THROW(Mapping::anonymous(size_t{1} << 62U), Error);
}

}  // namespace
}  // namespace ipoib
