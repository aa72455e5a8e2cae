// The fabric's rate, on virtual time.
#include <gtest/gtest.h>

#include <deque>

#include "tests/support/memory_fabric.h"
#include "tests/unit/soft/station.h"

namespace ipoib::testing {
namespace {

constexpr uint32_t kMbit = 1'000;
constexpr uint32_t kGbit = 1'000'000;
constexpr Duration kNoTick = 1ns;

// A station that keeps its send rings full, and sleeps as a daemon does.
struct Host : Station {
  using Station::Station;

  // Zero for a queue pair that is idle.
  size_t datagram_size = 0;
  size_t message_size = 0;
  Host* peer = nullptr;
  // Each sleep is a whole number of these.
  Duration tick = kNoTick;
  bool is_frozen = false;

  TimePoint wake_at = kAtOnce;
  size_t turns = 0;
  size_t datagrams_received = 0;
  size_t messages_received = 0;
  uint32_t datagrams_posted = 0;
  uint32_t messages_posted = 0;
};

class Rate : public ::testing::Test {
 protected:
  // A datagram's number has this bit.
  static constexpr uint32_t kDatagram = 1U << 30U;

  Rate() {
    alice_.peer = &bob_;
    alice_.connect(bob_);
  }
  ~Rate() override {
    for (const auto& count : fabric_.discards().counts) EXPECT_EQ(count, 0U);
  }

  Host& add(uint64_t guid) { return hosts_.emplace_back(fabric_.attach(Guid{guid})); }
  // Another seat of Alice's port, with a receiver of its own.
  Host& add_mate() {
    Host& mate = add(1);
    mate.peer = &add(hosts_.size() + 1);
    mate.connect(*mate.peer);
    return mate;
  }

  void set_rate(uint32_t kbits) {
    fabric_.subnet().set_rate(kbits);
    for (Host& host : hosts_) take_turn(host);
  }

  void take_turn(Host& host) {
    ++host.turns;
    for (const uint32_t number : host.turn(now_)) {
      size_t& received =
          (number & kDatagram) != 0 ? host.datagrams_received : host.messages_received;
      EXPECT_EQ(number & ~kDatagram, received++);
    }
    while (host.datagram_size != 0 &&
           host.send(*host.peer, kDatagram | host.datagrams_posted, host.datagram_size)) {
      ++host.datagrams_posted;
    }
    while (host.message_size != 0 && host.send_connected(host.messages_posted, host.message_size)) {
      ++host.messages_posted;
    }
    while (host.adapter->next_event()) {
    }
    host.wake_at = host.adapter->prepare_to_sleep();
    if (host.wake_at > now_ && host.wake_at != kNever) {
      host.wake_at = now_ + (host.wake_at - now_ + host.tick - 1ns) / host.tick * host.tick;
    }
  }

  void run_for(Duration time) {
    const TimePoint end = now_ + time;
    for (Host& host : hosts_) host.wake_at = kAtOnce;
    for (size_t rounds = 0; rounds < 1000; ++rounds) {
      TimePoint next = kNever;
      for (Host& host : hosts_) {
        if (host.is_frozen) continue;
        if (host.wake_at <= now_ || fabric_.is_readable(host.adapter->descriptor())) {
          take_turn(host);
          next = now_;
        }
        next = std::min(next, host.wake_at);
      }
      if (next <= now_) continue;
      if (now_ == end) return;
      now_ = std::min(next, end);
      rounds = 0;
    }
    FAIL() << "an adapter spins";
  }

  // What the sender's peer has got, as a rate in Mbit/s over that time.
  static double mbits(const Host& sender, Duration time) {
    const size_t bytes = sender.peer->datagrams_received * sender.datagram_size +
                         sender.peer->messages_received * sender.message_size;
    return static_cast<double>(bytes) * 8e3 / static_cast<double>(time.count());
  }

  MemoryFabric fabric_;
  std::deque<Host> hosts_;
  Host& alice_ = add(1);
  Host& bob_ = add(2);
  TimePoint now_ = TimePoint{} + 1h;
};

TEST_F(Rate, DatagramsReachItWithOneWakeEach) {
  set_rate(kGbit);
  alice_.datagram_size = 2000;
  run_for(160ms);
  EXPECT_EQ(bob_.datagrams_received, 10'000U);
  EXPECT_LT(alice_.turns, 10'010U);
}

TEST_F(Rate, AConnectionReachesIt) {
  set_rate(5 * kGbit);
  alice_.message_size = 62'500;
  run_for(50ms);
  EXPECT_EQ(bob_.messages_received, 500U);
  EXPECT_EQ(alice_.sends_completed, 500U);
}

TEST_F(Rate, ASendLeavesAndCompletesAtItsDeadlineAndThenNoTimerIsLeft) {
  set_rate(100 * kMbit);
  EXPECT_EQ(alice_.adapter->prepare_to_sleep(), kNever);
  ASSERT_TRUE(alice_.send(bob_, kDatagram, 1000));
  EXPECT_EQ(alice_.adapter->prepare_to_sleep(), now_ + 80us);
  run_for(80us - 1ns);
  EXPECT_EQ(alice_.sends_completed + bob_.datagrams_received, 0U);
  run_for(1ns);
  EXPECT_EQ(alice_.sends_completed + bob_.datagrams_received, 2U);
  EXPECT_EQ(alice_.adapter->prepare_to_sleep(), kNever);
}

TEST_F(Rate, QueuePairsGetEqualBytesWhateverTheirMessages) {
  set_rate(kGbit);
  alice_.datagram_size = 500;
  alice_.message_size = 62'500;
  run_for(50ms);
  EXPECT_EQ(bob_.datagrams_received, 6250U);
  EXPECT_EQ(bob_.messages_received, 50U);
}

TEST_F(Rate, AShortMessagePassesAnotherQueuePairsBacklog) {
  set_rate(100 * kMbit);
  alice_.message_size = 65'000;
  run_for(7ms);
  ASSERT_TRUE(alice_.send(bob_, kDatagram, 100));
  run_for(16us);
  EXPECT_EQ(bob_.datagrams_received, 1U);
}

TEST_F(Rate, AcknowledgementsPassABacklog) {
  set_rate(kMbit);
  bob_.message_size = 65'000;
  ASSERT_TRUE(alice_.send_connected(0, 125));
  run_for(1ms);
  EXPECT_EQ(alice_.sends_completed, 1U);
}

TEST_F(Rate, WaitingForTheWireIsNoTimeout) {
  // A timeout of 4 ms with no retry, and messages that take 500 ms.
  ibv_qp_attr reset{};
  ASSERT_EQ(alice_.connection->modify(reset, IBV_QP_STATE), 0);
  const ConnectedSettings settings{.port = 1,
                                   .path = {.lid = bob_.lid()},
                                   .mtu = soft::kPortMtu,
                                   .remote_qpn = bob_.connection->number(),
                                   .ack_timeout = 10};
  ASSERT_EQ(start_queue_pair(*alice_.connection, settings), 0);
  set_rate(kMbit);
  alice_.message_size = 62'500;
  run_for(2s);
  EXPECT_EQ(alice_.sends_completed, 4U);

  bob_.connection.reset();
  bob_.is_frozen = true;
  alice_.message_size = 0;
  run_for(505ms);
  EXPECT_EQ(alice_.connection->state(), IBV_QPS_ERR);
}

TEST_F(Rate, AnIdlePortSavesNothingUp) {
  set_rate(kGbit);
  // It ends a busy spell with time in hand.
  alice_.tick = 5ms;
  ASSERT_TRUE(alice_.send_connected(0, 100));
  run_for(1s);
  alice_.tick = kNoTick;
  alice_.datagram_size = 2000;
  run_for(160us);
  EXPECT_EQ(bob_.datagrams_received, 10U);
}

TEST_F(Rate, AStalledConnectionSavesNothingUp) {
  set_rate(kGbit);
  bob_.is_frozen = true;
  alice_.message_size = 65'000;
  run_for(1s);
  alice_.peer = &add(3);
  alice_.datagram_size = 2000;
  run_for(160us);
  EXPECT_EQ(alice_.peer->datagrams_received, 10U);
}

TEST_F(Rate, ASenderThatOversleepsItsWholeRingStillReachesIt) {
  set_rate(5 * kGbit);
  alice_.tick = 1ms;
  alice_.datagram_size = 2000;
  run_for(100ms);
  EXPECT_LE(mbits(alice_, 100ms), 5000);
  EXPECT_GE(mbits(alice_, 100ms), 4900);
}

TEST_F(Rate, SeatsOfAPortShareItHoweverTheySleep) {
  Host& mate = add_mate();
  Host& sleeper = add_mate();
  set_rate(300 * kMbit);
  alice_.datagram_size = sleeper.datagram_size = 4000;
  mate.message_size = 65'000;
  sleeper.tick = 3ms;
  run_for(500ms);
  for (const Host* seat : {&alice_, &mate, &sleeper}) EXPECT_NEAR(mbits(*seat, 500ms), 100, 3);
}

TEST_F(Rate, ASeatTakesWhatAnotherLeaves) {
  Host& mate = add_mate();
  set_rate(100 * kMbit);
  alice_.datagram_size = 4000;
  alice_.tick = 1ms;
  for (uint32_t number = 0; number < 500; ++number) {
    ASSERT_TRUE(mate.send(*mate.peer, kDatagram | number, 1250));
    run_for(1ms);
  }
  EXPECT_EQ(mate.peer->datagrams_received, 500U);
  EXPECT_NEAR(mbits(alice_, 500ms), 90, 1);
}

TEST_F(Rate, EachPortHasItsOwn) {
  set_rate(100 * kMbit);
  bob_.peer = &alice_;
  alice_.datagram_size = bob_.datagram_size = 2500;
  run_for(100ms);
  EXPECT_EQ(alice_.datagrams_received, 500U);
  EXPECT_EQ(bob_.datagrams_received, 500U);
}

TEST_F(Rate, EndingItReleasesAllThatWaits) {
  // Bob's ring holds what one queue pair has.
  for (size_t* size : {&alice_.datagram_size, &alice_.message_size}) {
    set_rate(kMbit);
    *size = 4000;
    run_for(1ms);
    *size = 0;
    set_rate(0);
    run_for(0s);
  }
  EXPECT_EQ(alice_.sends_completed, alice_.datagrams_posted + alice_.messages_posted);
  EXPECT_GE(alice_.sends_completed, 2 * Station::kDepth);
  EXPECT_EQ(alice_.adapter->prepare_to_sleep(), kNever);
}

}  // namespace
}  // namespace ipoib::testing
