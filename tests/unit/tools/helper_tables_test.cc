#include <gtest/gtest.h>

#include "netif/host/tap/helper/heartbeat_watch.h"
#include "netif/host/tap/helper/host_tables.h"

namespace ipoib::helper {
namespace {

class MacsBehind : public testing::Test {
 protected:
  using Changes = std::map<Mac, std::optional<uint32_t>>;
  static constexpr int kBridge = 9;
  static constexpr int kPort = 3;
  static constexpr int kOurPort = 4;

  void SetUp() override { macs.set_port(kPort, 1500); }

  static NeighbourEntry entry(const Mac& mac, int port, bool is_deleted = false) {
    return {.index = port, .mac = mac, .is_deleted = is_deleted, .master = kBridge};
  }

  Changes sent() {
    Changes all;
    for (auto changes = macs.changes(); !changes.empty(); changes = macs.changes()) {
      for (const auto& [mac, mtu] : changes) all[mac] = mtu;
      macs.note_sent(changes);
    }
    return all;
  }

  LocalMacs macs;
  const Mac one = mac_from_hash(0x42, 1);
  const Mac two = mac_from_hash(0x42, 2);
};

TEST_F(MacsBehind, ASilentOneStaysUntilItsPortGoes) {
  macs.apply(entry(one, kPort));
  EXPECT_EQ(sent(), (Changes{{one, 1500}}));
  macs.apply(entry(one, kPort, true));
  macs.replace_bridge({{kPort, 1500}}, {});
  EXPECT_EQ(sent(), Changes{});
  macs.set_port(kPort, std::nullopt);
  EXPECT_EQ(sent(), (Changes{{one, std::nullopt}}));
}

TEST_F(MacsBehind, OneHasGoneIfItsPortWentUnnoticedOrItIsOnTheFabric) {
  for (const Mac& mac : {one, two}) macs.apply(entry(mac, kPort));
  sent();
  macs.apply(entry(one, kOurPort));
  EXPECT_EQ(sent(), (Changes{{one, std::nullopt}}));
  macs.replace_bridge({}, {});
  EXPECT_EQ(sent(), (Changes{{two, std::nullopt}}));
}

TEST_F(MacsBehind, AtTheLimitOnlyTheForgottenMakeWay) {
  for (size_t number = 1; number <= kMaxLocalMacs; ++number)
    macs.apply(entry(mac_from_hash(0x42, number), kPort));
  ASSERT_EQ(sent().size(), kMaxLocalMacs);
  const Mac late = mac_from_hash(0x46, 1);
  macs.apply(entry(late, kPort));
  EXPECT_EQ(sent(), Changes{});
  macs.apply(entry(two, kPort, true));
  macs.apply(entry(late, kPort));
  EXPECT_EQ(sent(), (Changes{{two, std::nullopt}, {late, 1500}}));
}

TEST_F(MacsBehind, AMacvlanLastsForAsLongAsItIsListed) {
  macs.replace_macvlans({two, one});
  EXPECT_EQ(sent(), (Changes{{one, kConnectedMtu}, {two, kConnectedMtu}}));
  macs.replace_macvlans({two});
  EXPECT_EQ(sent(), (Changes{{one, std::nullopt}}));
}

TEST(Heartbeats, AreMissedByLooksAndNotByTime) {
  HeartbeatWatch watch;
  TimePoint now{1h};
  EXPECT_EQ(watch.next_deadline(), kNever);
  watch.set_enabled(true, now);
  EXPECT_FALSE(watch.poll(now += 1h));
  watch.note_heartbeat();
  for (unsigned look = 1; look <= 2 * HeartbeatWatch::kMostMissed; ++look) {
    EXPECT_EQ(watch.poll(watch.next_deadline()), look == HeartbeatWatch::kMostMissed);
    EXPECT_EQ(watch.is_silent(), look >= HeartbeatWatch::kMostMissed);
  }
  watch.note_heartbeat();
  EXPECT_FALSE(watch.is_silent());
}

}  // namespace
}  // namespace ipoib::helper
