// Receive rings that overrun, the send CQ that all queue pairs share, and the memory that they pin.
#include <fmt/format.h>

#include <fstream>
#include <sstream>

#include "datapath/base/error.h"
#include "datapath/pinned_memory.h"
#include "tests/engine/scene.h"

namespace ipoib::sim {
namespace {

using testing::Quirks;
using testing::QuirkyAdapter;

constexpr size_t kMiB = size_t{1024} * 1024;

// Its requests are those of Linux, which cannot wait for one peer without holding up the others.
struct PortOfAnotherStack : ForwardingManagementPort {
  using ForwardingManagementPort::ForwardingManagementPort;

  void send_mad(const MadPacket& packet) override {
    MadPacket plain = packet;
    if (auto message = CmMessage::parse(packet.bytes())) {
      message->can_wait = false;
      plain.mad = message->encode();
    }
    ForwardingManagementPort::send_mad(plain);
  }
};

class Overrun : public Scene {
 protected:
  Node& add_sender(bool is_ours) {
    NodeConfig config = in_mode(Mode::kConnected);
    config.wrap = [is_ours](Port& port) {
      if (!is_ours)
        port.management = std::make_unique<PortOfAnotherStack>(std::move(port.management));
    };
    Node& sender = add(config);
    warm_up(sender, receiver);
    return sender;
  }

  Ids send_to_full_ring(Node& sender, Duration time) {
    world.set_fault(Fault::kNotReady, kCertain);
    Ids ids = burst(sender, {.to = receiver.host.address(), .size = 9000}, 3);
    world.run_for(time);
    EXPECT_EQ(arrived(ids, receiver), 0U);
    world.set_fault(Fault::kNotReady, 0);
    return ids;
  }

  // As by SIGSTOP. The receiver's rings have their default depths.
  Ids send_to_paused_receiver(Node& sender, size_t count, size_t size = 100) {
    receiver.is_frozen = true;
    Ids ids = burst(sender, {.to = receiver.host.address(), .size = size}, count);
    world.settle();
    return ids;
  }

  void resume_receiver() {
    receiver.is_frozen = false;
    world.settle();
  }

  const std::vector<uint8_t>& timers() const {
    return dynamic_cast<QuirkyAdapter&>(*receiver.hca.adapters[0]).rnr_timers;
  }

  Node& receiver = add({.quirks = Quirks{}});
};

TEST_F(Overrun, CostsAMillisecondHoweverLongItLasted) {
  Node& sender = add_sender(true);
  for (const Duration time : {Duration{100us}, Duration{500ms}, Duration{3s}}) {
    EXPECT_TRUE(all_arrive(send_to_full_ring(sender, time), receiver, 1ms));
  }
  EXPECT_EQ(sender[Count::kConnectionsFailed], 0U);
}

TEST_F(Overrun, ThatNeverEndsIsLeftToTheSendersWatchdog) {
  Node& sender = add_sender(true);
  send_to_full_ring(sender, 25s);
  EXPECT_EQ(sender[Count::kTxWatchdogTimeouts], 1U);
  EXPECT_EQ(sender.buffers_in_use(), 0U);
}

TEST_F(Overrun, HoldsAnotherStackForHalfASecondAndLetsItGoWithinOne) {
  Node& sender = add_sender(false);
  EXPECT_TRUE(all_arrive(send_to_full_ring(sender, 500ms), receiver, 125ms));
  EXPECT_EQ(sender[Count::kConnectionsFailed], 0U);

  send_to_full_ring(sender, 1s);
  EXPECT_EQ(sender[Count::kConnectionsFailed], 1U);
  EXPECT_EQ(sender[Count::kTxWatchdogTimeouts], 0U);
}

constexpr size_t kConnectedRing = DatapathConfig{}.connected_receive_depth;

TEST_F(Overrun, AfterAPauseOfAnyLengthCostsOneBriefRnrWait) {
  Node& sender = add_sender(true);
  for (const Duration pause : {Duration{100us}, Duration{500ms}, Duration{4500ms}}) {
    const Ids ids = send_to_paused_receiver(sender, kConnectedRing + 50);
    world.run_for(pause);
    resume_receiver();
    world.run_for(30us);
    EXPECT_EQ(arrived(ids, receiver), kConnectedRing);
    EXPECT_TRUE(all_arrive(ids, receiver, 10us));
  }
  EXPECT_EQ(sender[Count::kConnectionsFailed], 0U);
}

TEST_F(Overrun, AfterAPauseOfHalfASecondKeepsAnotherStacksConnection) {
  Node& sender = add_sender(false);
  const Ids ids = send_to_paused_receiver(sender, kConnectedRing + 50);
  world.run_for(500ms);
  resume_receiver();
  EXPECT_EQ(arrived(ids, receiver), kConnectedRing);
  EXPECT_TRUE(all_arrive(ids, receiver, 125ms));
  EXPECT_EQ(sender[Count::kConnectionsFailed], 0U);
}

TEST_F(Overrun, AStoppedDaemonHoldsAnotherStackForItsSixRetriesOnly) {
  for (const size_t count : {size_t{3}, kConnectedRing + 50}) {
    Node& sender = add_sender(false);
    send_to_paused_receiver(sender, count);
    world.run_for(6 * 122ms);
    EXPECT_EQ(sender[Count::kConnectionsFailed], 0U);
    world.run_for(6ms);
    EXPECT_EQ(sender[Count::kConnectionsFailed], 1U);
    EXPECT_EQ(sender[Count::kTxPosted], sender[Count::kTxCompleted]);
    resume_receiver();
  }
}

TEST_F(Overrun, AStoppedDaemonIsLeftToOurOwnSendersWatchdog) {
  Node& sender = add_sender(true);
  send_to_paused_receiver(sender, kConnectedRing + 50);
  world.run_for(7s);
  EXPECT_EQ(sender[Count::kConnectionsFailed], 0U);
  world.run_for(18s);
  EXPECT_EQ(sender[Count::kTxWatchdogTimeouts], 1U);
  EXPECT_EQ(sender.buffers_in_use(), 0U);
}

TEST_F(Overrun, OfDatagramsHoldsNoSenderAndLosesAndCountsAllPastTheRing) {
  constexpr size_t kRing = DatapathConfig{}.datagram_receive_depth;
  Node& sender = add();
  warm_up(sender, receiver);
  // The short ones all fit a lane of the soft fabric, and a ring of the long ones does not.
  for (const size_t size : {100, 2000}) {
    const Ids ids = send_to_paused_receiver(sender, 3000, size);
    EXPECT_EQ(sender.buffers_in_use(), 0U);
    resume_receiver();
    EXPECT_EQ(arrived({ids.begin(), ids.begin() + kRing}, receiver), kRing);
    EXPECT_EQ(arrived(ids, receiver), kRing);
    EXPECT_EQ(world.fabric().discards().counts[raw(soft::Discard::kNoBuffer)].exchange(0),
              ids.size() - kRing);
  }
}

TEST_F(Overrun, AnotherStackKeepsItsConnectionThroughEachPeriodOfACpuQuota) {
  Node& sender = add_sender(false);
  for (int period = 0; period < 3; ++period) {
    const Ids ids = send_to_paused_receiver(sender, kConnectedRing + 50);
    world.run_for(95ms);
    resume_receiver();
    EXPECT_TRUE(all_arrive(ids, receiver, 125ms));
  }
  EXPECT_EQ(sender[Count::kConnectionsFailed], 0U);
}

// The codes are those of IBA table 45: 122.88, 20.48 and 0.04 ms.
TEST_F(Overrun, AnotherStackWaitsLessWhileWeAreMerelyBehind) {
  const auto fall_behind = [&](Node& sender) {
    receiver.is_frozen = true;
    const Ids ids = burst(sender, {.to = receiver.host.address(), .size = 100}, 150);
    world.settle();
    receiver.is_frozen = false;
    EXPECT_TRUE(all_arrive(ids, receiver, 0s));
  };
  Node& other = add_sender(false);
  EXPECT_EQ(timers(), (std::vector<uint8_t>{27}));
  for (int round = 0; round < 3; ++round) {
    fall_behind(other);
    world.run_for(700ms);
    EXPECT_EQ(timers(), (std::vector<uint8_t>{27, 22}));
  }
  world.run_for(400ms);
  EXPECT_EQ(timers(), (std::vector<uint8_t>{27, 22, 27}));

  fall_behind(add_sender(true));
  world.run_for(2s);
  EXPECT_EQ(timers(), (std::vector<uint8_t>{27, 22, 27, 4}));
}

using SendCq = Scene;

TEST_F(SendCq, HoldsEverySendThatFailsAndStalledPeersLeaveOthersTheirOwnEntries) {
  constexpr uint32_t kLargestCq = 1024;
  Node& a = add({.link = {.mode = Mode::kConnected, .datapath = {256, 256, 64}},
                 .quirks = Quirks{.largest_cq = kLargestCq},
                 .queues = 1});
  Node& healthy = add();
  warm_up(a, healthy);
  std::vector<Node*> stalled(8);
  for (Node*& peer : stalled) warm_up(a, *(peer = &add()));
  for (Node* peer : stalled) {
    peer->is_frozen = true;
    burst(a, {.to = peer->host.address(), .size = 100}, 256);
    world.settle();
  }
  const uint64_t outstanding = a[Count::kTxPosted] - a[Count::kTxCompleted];
  EXPECT_GT(outstanding, 256U);
  EXPECT_LE(outstanding, kLargestCq - 256);
  const Message message{.to = healthy.host.address(), .size = 100};
  EXPECT_TRUE(all_arrive(burst(a, message, 500), healthy, 0s));

  for (Node* peer : stalled) World::kill(*peer);
  world.run_for(30s);
  EXPECT_EQ(a[Count::kTxPosted], a[Count::kTxCompleted]);
  // The borrowed entries are back.
  healthy.is_frozen = true;
  burst(a, message, 256);
  world.settle();
  EXPECT_EQ(a[Count::kTxPosted] - a[Count::kTxCompleted], 256U);
}

TEST(Dimensions, OwnAndSharedEntriesFitEveryAdapterThatIsAccepted) {
  size_t accepted = 0;
  for (const uint32_t largest_cq : {64U, 2048U, 4096U, 32767U, 65536U, 4194303U}) {
    for (const uint32_t depth : {2U, 3U, 32U, 256U, 1024U, 8192U}) {
      const DatapathConfig config{depth, depth, depth};
      const AdapterLimits limits{.queue_depth = 16384, .completion_queue_depth = largest_cq};
      if (2 * depth > largest_cq) {
        EXPECT_THROW(Dimensions(config, limits, "it"), Error);
        continue;
      }
      const Dimensions sizes(config, limits, "it");
      const size_t own = (sizes.sender_limit + sizes.guest_limit) * std::min(depth, kOwnCqEntries);
      EXPECT_EQ(depth + own + sizes.shared_cq_entries, sizes.send_cq_depth);
      EXPECT_LE(sizes.send_cq_depth, largest_cq);
      EXPECT_GT(sizes.sender_limit, 0U);
      ++accepted;
    }
  }
  EXPECT_EQ(accepted, 31U);
}

PinnedMemory with_small_pages(const DatapathConfig& config, unsigned queues) {
  return pinned_memory(config, queues, kAmpleLimits, 4096);
}

TEST(PinnedMemory, EachRingAndDoorbellTakesWholePages) {
  // A ring of two pages, a ring of one entry, and a doorbell for each.
  constexpr size_t kPage = size_t{64} * 1024;
  EXPECT_EQ(pinned_memory({}, 1, kAmpleLimits, kPage).per_connection, 5 * kPage);
}

TEST(PinnedMemory, ADefaultInterfaceWithSixteenPeersStaysWithin48MiB) {
  const PinnedMemory pinned = with_small_pages({}, 1);
  EXPECT_LE(pinned.at_start + 16 * pinned.per_connection, 48 * kMiB);
  EXPECT_GT(pinned.at_start, PacketPool::memory_size() + 192 * kConnectedMtu);
}

TEST(PinnedMemory, TheManualGivesTheSameFigures) {
  std::ostringstream page;
  page << std::ifstream(IPOIB_SOURCE_DIR "/docs/adapters.md").rdbuf();
  const auto row = [](const char* name, size_t bytes) {
    return fmt::format("| {} | {:.1f} MiB |", name, static_cast<double>(bytes) / kMiB);
  };
  const PinnedMemory pinned = with_small_pages({}, 1);
  for (const std::string& expected :
       {row("An interface", pinned.at_start),
        row("With `--datagram-only`", with_small_pages({.connected_receive_depth = 0}, 1).at_start),
        row("Each further queue", with_small_pages({}, 2).at_start - pinned.at_start),
        fmt::format("in each queue | {} KiB |", pinned.per_connection / 1024)}) {
    EXPECT_TRUE(mentions(page.str(), expected)) << expected;
  }
}

}  // namespace
}  // namespace ipoib::sim
