// Frames between the processes of a shared-memory fabric, and the memory that they take.
#include "tests/unit/soft/shared_fabric.h"

#include <bit>
#include <deque>
#include <set>

#include "datapath/hca/soft/shm/lane.h"

namespace ipoib::testing {
namespace {

TEST_F(SharedFabric, ThreeHundredPortsExchangeUnicastAndABroadcast) {
  constexpr uint32_t kPorts = 300;
  // A port takes four descriptors, and one for each peer.
  const DescriptorLimit limit(4000);
  ASSERT_TRUE(limit.is_set()) << "this test needs a hard limit of 4000 open files";
  const Gid group = mgid_for(kIpv4Broadcast, kDefaultPkey);
  std::deque<Station> stations;
  std::set<Lid> lids;
  for (uint64_t guid = 1; guid <= kPorts; ++guid) {
    stations.emplace_back(fabric_.attach(Guid{guid})).join(group);
    lids.insert(stations.back().lid());
  }
  EXPECT_EQ(lids.size(), kPorts);

  for (uint32_t index = 0; index < kPorts; ++index)
    stations[index].send(stations[(index + 1) % kPorts], index);
  for (uint32_t index = 0; index < kPorts; ++index) {
    ASSERT_EQ(stations[(index + 1) % kPorts].turn(), Numbers{index});
  }
  stations[0].send(group, 1000, 2048);
  for (uint32_t index = 0; index < kPorts; ++index) {
    ASSERT_EQ(stations[index].turn(), Numbers{1000});
  }
  // More peers ring at once than one reading of the doorbell takes.
  ASSERT_EQ(stations[0].adapter->prepare_to_sleep(), kNever);
  for (uint32_t index = 0; index < kPorts; ++index) stations[index].send(stations[0], index);
  Numbers answers;
  for (int turn = 0; turn < 10; ++turn)
    std::ranges::copy(stations[0].turn(), std::back_inserter(answers));
  EXPECT_EQ(std::set(answers.begin(), answers.end()).size(), answers.size());
  // They overrun its ring.
  EXPECT_EQ(answers.size() + stations[0].medium.discards().counts[raw(soft::Discard::kNoBuffer)],
            kPorts);
}

TEST_F(SharedFabric, TwoProcessesWakeEachOtherForEveryFrame) {
  constexpr uint32_t kRounds = 50000;
  const auto medium = fabric_.attach(Guid{1});
  Child child([this] {
    const auto own = fabric_.attach(Guid{2});
    for (uint32_t number = 0; number < kRounds; ++number) {
      send(*own, kFirstSeat, number);
      if (wait_for_frame(*own) != number) return false;
    }
    return true;
  });
  for (uint32_t number = 0; number < kRounds; ++number) {
    ASSERT_EQ(wait_for_frame(*medium), number);
    send(*medium, kSecondSeat, number);
  }
  EXPECT_TRUE(child.succeeds());
}

TEST_F(SharedFabric, ASenderIsWokenEachTimeItsLaneHasRoom) {
  const auto medium = fabric_.attach(Guid{1});
  const Child child(streamer());
  for (uint32_t number = 0; number < 20000; ++number) ASSERT_EQ(wait_for_frame(*medium), number);
}

TEST_F(SharedFabric, AStoppedPeerHoldsUpNobodyAndLosesNothing) {
  const auto medium = fabric_.attach(Guid{1});
  Child child(streamer());
  uint32_t expected = 0;
  for (uint32_t round = 0; round < 30; ++round) {
    for (uint32_t count = 0; count <= round; ++count)
      ASSERT_EQ(wait_for_frame(*medium), expected++);
    child.stop();
    for (const uint32_t number : take_all(*medium)) ASSERT_EQ(number, expected++);

    // It even shares the stopped process's port.
    const auto newcomer = fabric_.attach(Guid{2});
    EXPECT_FALSE(newcomer->claim_cm());
    send(*newcomer, kFirstSeat, round);
    ASSERT_EQ(take_all(*medium), Numbers{round});
    child.resume();
  }
  child.stop();
  fill_lane(*medium, kSecondSeat);
  EXPECT_EQ(put(*medium, kSecondSeat, 0), Passage::kFull) << "it is not taken for dead";
}

TEST_F(SharedFabric, AKilledPeerLeavesWholeFramesAndGivesUpAllThatItHeld) {
  const auto medium = fabric_.attach(Guid{1});
  for (uint32_t round = 0; round < 30; ++round) {
    Child child(streamer());
    uint32_t expected = 0;
    while (expected <= 3 * round) ASSERT_EQ(wait_for_frame(*medium), expected++);
    child.kill();
    for (const uint32_t number : take_all(*medium)) ASSERT_EQ(number, expected++);
    EXPECT_FALSE(medium->is_in_use(medium->subnet().find_port(Guid{2}).value()));
    fill_lane(*medium, kSecondSeat);
    EXPECT_EQ(put(*medium, kSecondSeat, 0), Passage::kNobodyThere);

    const auto heir = fabric_.attach(Guid{2});
    ASSERT_EQ(heir->seat().index, kSecondSeat);
    EXPECT_TRUE(heir->claim_cm());
    EXPECT_TRUE(heir->release(7));
    send(*medium, kSecondSeat, round);
    ASSERT_EQ(take_all(*heir), Numbers{round});
  }
}

// Its peer is a process that has read one frame, and has then been stopped.
class StoppedReader : public SharedFabric {
 protected:
  void SetUp() override {
    ASSERT_EQ(wait_for_frame(*medium_), 0U);
    send(*medium_, kSecondSeat, 0);
    child_.wait_until_stopped();
  }

  // As a daemon does, it wakes only at its deadlines.
  void sleep_for(Duration time) {
    const TimePoint end = now_ + time;
    while (now_ < end) {
      medium_->maintain(now_);
      ASSERT_TRUE(medium_->prepare_to_wait(true));
      ASSERT_GT(medium_->maintenance_deadline(), now_);
      now_ = std::min(medium_->maintenance_deadline(), end);
    }
  }

  void send_three() {
    for (const uint32_t number : {1U, 2U, 3U}) send(*medium_, kSecondSeat, number);
  }

  static uint64_t unrouted(soft::Medium& medium) {
    return medium.discards().counts[raw(soft::Discard::kNoRoute)];
  }

  TimePoint now_{1s};
  std::unique_ptr<soft::Medium> medium_ = fabric_.attach(Guid{1});
  Child child_{[this] {
    const auto medium = fabric_.attach(Guid{2});
    send(*medium, kFirstSeat, 0);
    return wait_for_frame(*medium) == 0U && ::raise(SIGSTOP) == 0;
  }};
};

TEST_F(StoppedReader, WhatIsSentAfterItIsKilledIsCountedWithinASecond) {
  child_.kill();
  sleep_for(1s);
  EXPECT_EQ(medium_->maintenance_deadline(), kNever) << "all was read";
  send_three();
  sleep_for(1s);
  EXPECT_EQ(unrouted(*medium_), 3U);
  EXPECT_EQ(medium_->maintenance_deadline(), kNever);
  EXPECT_EQ(put(*medium_, kSecondSeat, 0), Passage::kNobodyThere);

  const auto heir = fabric_.attach(Guid{2});
  send(*medium_, kSecondSeat, 4);
  EXPECT_EQ(take_all(*heir), Numbers{4});
  EXPECT_EQ(unrouted(*medium_), 3U) << "each counts once";
}

TEST_F(StoppedReader, AFullLaneIsCountedOnlyOnceItIsKilled) {
  const uint32_t sent = fill_lane(*medium_, kSecondSeat);
  sleep_for(5s);
  EXPECT_EQ(unrouted(*medium_), 0U);
  child_.kill();
  sleep_for(1s);
  EXPECT_EQ(unrouted(*medium_), sent);
}

TEST_F(StoppedReader, ItsRingsCountOnlyWhileItLives) {
  constexpr soft::RingTerms kTerms{1, 1};
  overwrite(soft::FabricDirectory::lanes_file(kSecondSeat), sizeof(uint64_t),
            std::bit_cast<std::array<uint8_t, sizeof kTerms>>(kTerms));
  EXPECT_EQ(medium_->ring_of(kSecondSeat, soft::kDatagramRings), kTerms);
  child_.kill();
  EXPECT_EQ(medium_->ring_of(kSecondSeat, soft::kDatagramRings), soft::RingTerms{});
}

TEST_F(StoppedReader, ASenderThatLeavesJustAfterItIsKilledCountsWhatItSent) {
  const auto witness = fabric_.attach(Guid{3});
  child_.kill();
  send_three();
  medium_.reset();
  EXPECT_EQ(unrouted(*witness), 3U);
}

class LaneMemory : public SharedFabric {
 protected:
  size_t held() const {
    struct stat status{};
    const fs::path file = fabric_.path() / soft::FabricDirectory::lanes_file(kFirstSeat);
    IPOIB_CHECK(::stat(file.c_str(), &status) == 0);
    return static_cast<size_t>(status.st_blocks) * 512;
  }

  // Returns how often its deadline woke the sender.
  unsigned sleep_for(Duration time) {
    unsigned wakes = 0;
    for (const TimePoint end = now_ + time;; ++wakes) {
      sender_->maintain(now_);
      while (!sender_->prepare_to_wait(true)) {
      }
      now_ = std::min(sender_->maintenance_deadline(), end);
      if (now_ == end) return wakes;
    }
  }

  void SetUp() override {
    send(*sender_, kSecondSeat, 0);
    ASSERT_EQ(take_all(*receiver_), Numbers{0});
    ASSERT_EQ(sleep_for(1h), 0U) << "a lane of one page sets no timer";
    least_ = held();
    sent_ = fill_lane(*sender_, kSecondSeat);
    ASSERT_GT(held(), soft::kLaneCapacity);
  }

  TimePoint now_{1s};
  std::unique_ptr<soft::Medium> sender_ = fabric_.attach(Guid{1});
  std::unique_ptr<soft::Medium> receiver_ = fabric_.attach(Guid{2});
  size_t least_ = 0;
  uint32_t sent_ = 0;
};

TEST_F(LaneMemory, GoesBackWithinTenIdleSecondsAndThenNothingWakesTheSender) {
  for (int round = 0; round < 2; ++round) {
    ASSERT_EQ(take_all(*receiver_), counting_to(sent_));
    EXPECT_LE(sleep_for(10s + 1ns), 2U);
    EXPECT_EQ(held(), least_);
    EXPECT_EQ(sleep_for(24h), 0U);
    sent_ = fill_lane(*sender_, kSecondSeat);
  }
}

TEST_F(LaneMemory, StaysWhileItHoldsUnreadFrames) {
  sleep_for(1min);
  EXPECT_EQ(take_all(*receiver_), counting_to(sent_));
}

TEST_F(LaneMemory, ShrinksToWhatLightTrafficNeeds) {
  take_all(*receiver_);
  for (uint32_t second = 0; second < 12; ++second) {
    send(*sender_, kSecondSeat, second, 100);
    ASSERT_EQ(take_all(*receiver_), Numbers{second});
    sleep_for(1s);
  }
  EXPECT_EQ(held(), least_);
}

TEST_F(LaneMemory, GoesBackAtOnceWhenTheReceiverLeaves) {
  receiver_.reset();
  sender_->maintain(now_);
  EXPECT_EQ(held(), least_);
}

}  // namespace
}  // namespace ipoib::testing
