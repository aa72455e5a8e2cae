// What both media promise, and lanes whose shared memory holds garbage.
#include <gtest/gtest.h>

#include "datapath/hca/soft/shm/lane.h"
#include "tests/support/memory_fabric.h"
#include "tests/unit/soft/frames.h"
#include "tests/unit/soft/scratch_fabric.h"

namespace ipoib::testing {
namespace {

using soft::Passage;

enum class Backing { kPlainMemory, kSharedMemory };

class EitherMedium : public ::testing::TestWithParam<Backing> {
 protected:
  std::unique_ptr<soft::Medium> attach(uint64_t guid) {
    return GetParam() == Backing::kPlainMemory ? plain_.attach(Guid{guid})
                                               : shared_.attach(Guid{guid});
  }
  bool was_rung(const soft::Medium& medium) const {
    return GetParam() == Backing::kPlainMemory ? plain_.is_readable(medium.descriptor())
                                               : ScratchFabric::is_readable(medium.descriptor());
  }

  MemoryFabric plain_;
  ScratchFabric shared_;
  std::unique_ptr<soft::Medium> sender_ = attach(1);
  std::unique_ptr<soft::Medium> receiver_ = attach(2);
  soft::SeatIndex to_ = receiver_->seat().index;
};

INSTANTIATE_TEST_SUITE_P(, EitherMedium,
                         ::testing::Values(Backing::kPlainMemory, Backing::kSharedMemory),
                         [](const auto& test) {
                           return test.param == Backing::kPlainMemory ? "Plain" : "Shared";
                         });

TEST_P(EitherMedium, FramesShowOnlyOnceCommittedAndFlushed) {
  put(*sender_, to_, 1);
  write_frame(sender_->reserve(to_, 100).room, 2);
  put(*sender_, to_, 3);
  EXPECT_EQ(take_all(*receiver_), Numbers{});
  sender_->flush();
  EXPECT_EQ(take_all(*receiver_), (Numbers{1, 3}));
}

TEST_P(EitherMedium, ASeatCanSendToItself) {
  send(*receiver_, to_, 7);
  EXPECT_EQ(take_all(*receiver_), Numbers{7});
}

TEST_P(EitherMedium, KeepsOrderAndContentsOverManyLaps) {
  Random random(1);
  uint32_t sent = 0;
  uint32_t taken = 0;
  unsigned times_full = 0;
  while (taken < 3000) {
    for (uint64_t burst = random.next() % 30; burst > 0; --burst) {
      const size_t size = (soft::kLargestFrame >> random.next() % 8) - random.next() % 100;
      ++(send(*sender_, to_, sent, size) == Passage::kOpen ? sent : times_full);
    }
    receiver_->clear_descriptor();
    for (uint64_t burst = random.next() % 24; burst > 0 && taken < sent; --burst) {
      ASSERT_FALSE(receiver_->peek().empty());
      ASSERT_EQ(number_of(receiver_->peek()), taken++);
      receiver_->consume();
    }
    receiver_->flush();
  }
  EXPECT_GT(times_full, 0U);
}

TEST_P(EitherMedium, AFullLaneStaysFullUntilTheReceiverFlushesAndHoldsUpNoOther) {
  const uint32_t count = fill_lane(*sender_, to_);
  EXPECT_EQ(count, soft::kLaneCapacity / 4032);
  EXPECT_EQ(put(*sender_, to_, 0), Passage::kFull) << "a small frame must not overtake";
  EXPECT_EQ(put(*sender_, sender_->seat().index, 0), Passage::kOpen);

  receiver_->clear_descriptor();
  ASSERT_FALSE(receiver_->peek().empty());
  receiver_->consume();
  EXPECT_EQ(put(*sender_, to_, 0), Passage::kFull);
  receiver_->flush();
  EXPECT_EQ(send(*sender_, to_, count), Passage::kOpen);
  EXPECT_EQ(take_all(*receiver_).size(), count);
}

TEST_P(EitherMedium, ABusySenderStarvesNoOther) {
  const auto other = attach(3);
  const uint32_t backlog = fill_lane(*sender_, to_);
  send(*other, to_, 5000);
  receiver_->clear_descriptor();
  for (uint32_t taken = 0; number_of(receiver_->peek()) != 5000; ++taken) {
    ASSERT_LT(taken, backlog);
    receiver_->consume();
    receiver_->flush();
    send(*sender_, to_, 0);
  }
}

TEST_P(EitherMedium, AFrameRingsASleeperOnceEachSleep) {
  for (uint32_t round = 0; round < 3; ++round) {
    ASSERT_TRUE(receiver_->prepare_to_wait(true));
    put(*sender_, to_, 1);
    EXPECT_FALSE(was_rung(*receiver_));
    sender_->flush();
    EXPECT_TRUE(was_rung(*receiver_));
    EXPECT_EQ(take_all(*receiver_), Numbers{1});
    // A new pair of lanes may ring once more.
    send(*sender_, to_, 2);
    EXPECT_EQ(take_all(*receiver_), Numbers{2});

    send(*sender_, to_, 3);
    EXPECT_FALSE(was_rung(*receiver_)) << "it is awake";
    EXPECT_FALSE(receiver_->prepare_to_wait(true));
    EXPECT_EQ(take_all(*receiver_), Numbers{3});
  }
}

TEST_P(EitherMedium, RoomRingsOnlyASenderThatLacksIt) {
  send(*sender_, to_, 0);
  ASSERT_TRUE(sender_->prepare_to_wait(true));
  take_all(*receiver_);
  EXPECT_FALSE(was_rung(*sender_));

  const uint32_t count = fill_lane(*sender_, to_);
  ASSERT_TRUE(sender_->prepare_to_wait(true));
  EXPECT_FALSE(was_rung(*sender_));
  EXPECT_EQ(take_all(*receiver_), counting_to(count));
  EXPECT_TRUE(was_rung(*sender_));
}

TEST_P(EitherMedium, RoomThatCameJustBeforeSleepPreventsItOnce) {
  fill_lane(*sender_, to_);
  take_all(*receiver_);
  EXPECT_FALSE(sender_->prepare_to_wait(true));
  EXPECT_TRUE(sender_->prepare_to_wait(true));
}

TEST_P(EitherMedium, ASeatThatWantsNoFramesWaitsForRoomAlone) {
  send(*receiver_, sender_->seat().index, 1);
  sender_->clear_descriptor();
  fill_lane(*sender_, to_);
  ASSERT_TRUE(sender_->prepare_to_wait(false));
  EXPECT_FALSE(was_rung(*sender_));
  take_all(*receiver_);
  EXPECT_TRUE(was_rung(*sender_));
  EXPECT_EQ(take_all(*sender_), Numbers{1});
}

TEST_P(EitherMedium, ASenderSeesAReceiversProgressAndItsRings) {
  const soft::RingIndex ring = soft::ring_index(soft::qpn_at(to_, soft::kQpnsPerSeat - 1));
  receiver_->publish_ring(ring, {192, 27});
  EXPECT_EQ(sender_->ring_of(to_, ring), (soft::RingTerms{192, 27}));
  EXPECT_EQ(sender_->ring_of(to_, soft::kDatagramRings), soft::RingTerms{});

  send(*sender_, to_, 1);
  const soft::Progress before = sender_->progress_of(to_);
  EXPECT_TRUE(before.has_unread);
  take_all(*receiver_);
  EXPECT_FALSE(sender_->progress_of(to_).has_unread);
  EXPECT_NE(sender_->progress_of(to_).position, before.position);
  receiver_.reset();
  EXPECT_EQ(sender_->ring_of(to_, ring), soft::RingTerms{});
}

TEST_P(EitherMedium, ASeatsNextOccupantGetsNothingOfTheLast) {
  const soft::Seat last = receiver_->seat();
  fill_lane(*sender_, to_);
  receiver_.reset();
  EXPECT_EQ(put(*sender_, to_, 0), Passage::kNobodyThere);
  EXPECT_FALSE(sender_->subnet().port_of(to_));
  EXPECT_FALSE(sender_->is_in_use(last.port));

  receiver_ = attach(2);
  ASSERT_EQ(receiver_->seat().index, last.index);
  EXPECT_EQ(receiver_->seat().port, last.port);
  EXPECT_NE(receiver_->seat().incarnation, last.incarnation);
  send(*receiver_, sender_->seat().index, 8);
  EXPECT_EQ(take_all(*receiver_), Numbers{});
  EXPECT_EQ(take_all(*sender_), Numbers{8});
  EXPECT_EQ(send(*sender_, to_, 9), Passage::kOpen);
  EXPECT_EQ(take_all(*receiver_), Numbers{9});
}

TEST_P(EitherMedium, TheLastFramesOfADepartedPeerArrive) {
  send(*sender_, to_, 1);
  take_all(*receiver_);
  ASSERT_TRUE(receiver_->prepare_to_wait(true));
  send(*sender_, to_, 2);
  sender_.reset();
  EXPECT_TRUE(!receiver_->prepare_to_wait(true) || was_rung(*receiver_));
  EXPECT_EQ(take_all(*receiver_), Numbers{2});
  EXPECT_TRUE(receiver_->prepare_to_wait(true));
}

TEST_P(EitherMedium, OneSeatOfAPortHasTheCm) {
  const auto mate = attach(1);
  ASSERT_EQ(mate->seat().port, sender_->seat().port);
  EXPECT_TRUE(sender_->claim_cm());
  EXPECT_TRUE(sender_->claim_cm());
  EXPECT_FALSE(mate->claim_cm());
  EXPECT_TRUE(receiver_->claim_cm());
  sender_.reset();
  EXPECT_TRUE(mate->claim_cm());
}

TEST_P(EitherMedium, OnlyAPortsLastHolderReleasesAKey) {
  const auto mate = attach(1);
  for (soft::Medium* medium : {sender_.get(), mate.get(), receiver_.get()}) medium->hold(7);
  sender_->hold(8);
  EXPECT_FALSE(sender_->release(7));
  EXPECT_TRUE(mate->release(7));
  EXPECT_FALSE(mate->release(8));
  sender_.reset();
  EXPECT_TRUE(mate->release(8));
}

TEST_P(EitherMedium, MembershipsLastAsLongAsThePortIsInUse) {
  const Gid group = mgid_for(kAllHosts, kDefaultPkey);
  const soft::PortIndex port = sender_->seat().port;
  soft::Subnet& subnet = receiver_->subnet();
  subnet.join(port, {.mgid = group, .join_state = join_state::kFull});
  sender_ = attach(1);
  EXPECT_EQ(subnet.join_state(port, group), join_state::kFull);
  sender_.reset();
  sender_ = attach(1);
  EXPECT_EQ(subnet.join_state(port, group), 0);
}

TEST_P(EitherMedium, UnusedPortsAreRecycledOnceEveryLidHasBeenGiven) {
  for (uint64_t guid = 3; guid <= soft::kMaxPorts; ++guid)
    receiver_->subnet().claim_port(Guid{guid});
  const auto late = attach(5000);
  EXPECT_EQ(late->subnet().find_port(Guid{5000}), late->seat().port);
  EXPECT_EQ(late->subnet().find_port(Guid{1}), sender_->seat().port);
  EXPECT_EQ(late->subnet().find_port(Guid{2}), receiver_->seat().port);
}

TEST(MemoryFabric, AThousandSeatsAllReachEachOther) {
  MemoryFabric fabric;
  std::vector<std::unique_ptr<soft::Medium>> media;
  for (uint64_t guid = 1; guid <= 1000; ++guid) media.push_back(fabric.attach(Guid{guid}));
  for (const auto& receiver : media) {
    for (const auto& sender : media)
      send(*sender, receiver->seat().index, raw(sender->seat().index));
    ASSERT_EQ(take_all(*receiver), counting_to(1000));
  }
}

TEST(MemoryFabric, TheNarrowestLaneTakesOneFrameOfAnySize) {
  MemoryFabric fabric(0);
  const auto medium = fabric.attach(Guid{1});
  EXPECT_EQ(send(*medium, medium->seat().index, 1, soft::kLargestFrame), Passage::kOpen);
  EXPECT_EQ(send(*medium, medium->seat().index, 2), Passage::kFull);
  EXPECT_EQ(take_all(*medium), Numbers{1});
}

bool lies_within(Bytes part, Bytes whole) {
  return part.data() >= whole.data() && part.data() + part.size() <= whole.data() + whole.size();
}

// Any number at all, or one that is nearly right.
uint64_t garbage_near(uint64_t position, Random& random) {
  switch (random.next() % 4) {
    case 0: return random.next();
    case 1: return position + random.next() % (2 * soft::kLaneCapacity);
    case 2: return position - random.next() % soft::kLaneCapacity / 64 * 64;
    default: return position + random.next() % soft::kLaneCapacity / 64 * 64;
  }
}

TEST(Lane, AReaderFedGarbageStaysWithinTheRingAndComesToAnEnd) {
  Random random(2);
  std::vector<uint8_t> ring(soft::kLaneCapacity);
  for (size_t at = 0; at < ring.size(); at += 64) {
    const std::array<uint64_t, 6> sizes = {0,
                                           0xffffffff,
                                           0xfffffffe,
                                           random.next(),
                                           random.next() % 300,
                                           random.next() % (2 * soft::kLargestFrame)};
    store32(ring, at, sizes[random.next() % sizes.size()]);
  }
  soft::LaneReader reader(ring);
  size_t frames = 0;
  for (int round = 0; round < 100000; ++round) {
    const uint64_t head = garbage_near(reader.tail(), random);
    const uint64_t origin = garbage_near(reader.tail(), random);
    for (Bytes frame; !(frame = reader.peek(head, origin)).empty(); ++frames) {
      ASSERT_TRUE(lies_within(frame, ring) && frame.size() <= soft::kLargestFrame);
      reader.consume();
      ASSERT_LE(head - reader.tail(), ring.size()) << "it passed the head";
    }
    ASSERT_EQ(reader.tail(), head);
  }
  EXPECT_GT(frames, 1000U);
}

TEST(Lane, AWriterToldAFalseTailStaysWithinTheRing) {
  Random random(3);
  std::vector<uint8_t> ring(soft::kLaneCapacity);
  soft::LaneWriter writer(ring);
  size_t frames = 0;
  for (int round = 0; round < 100000; ++round) {
    const uint64_t tail = garbage_near(writer.head(), random);
    const auto space = writer.reserve(1 + random.next() % soft::kLargestFrame, tail);
    if (!space) continue;
    ASSERT_TRUE(lies_within(space->room, Bytes(ring).first(space->extent)));
    writer.commit();
    ASSERT_LE(writer.head() - tail, ring.size());
    ++frames;
  }
  EXPECT_GT(frames, 1000U);
}

TEST(Lane, GarbageCostsOnlyWhatWasInTheLane) {
  std::vector<uint8_t> ring(soft::kLaneCapacity);
  soft::LaneWriter writer(ring);
  soft::LaneReader reader(ring);
  const auto write = [&](uint32_t number) {
    write_frame(writer.reserve(100, reader.tail()).value().room, number);
    writer.commit();
  };
  write(1);
  write(2);
  store32(ring, 0, 5000);
  EXPECT_TRUE(reader.peek(writer.head(), writer.origin()).empty());
  write(3);
  EXPECT_EQ(number_of(reader.peek(writer.head(), writer.origin())), 3U);
}

}  // namespace
}  // namespace ipoib::testing
