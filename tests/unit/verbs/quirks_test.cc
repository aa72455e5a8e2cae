// The engine on adapters with the traits of real ones.
#include <gtest/gtest.h>

#include "tests/sim/world.h"
#include "tests/support/quirky_adapter.h"

namespace ipoib::sim {
namespace {

using testing::Quirks;
using testing::QuirkyAdapter;

class RealTraits : public ::testing::Test {
 protected:
  Node& add(Mode mode, const Quirks& quirks = {}, uint32_t datagram_receives = 256) {
    Node& node = world.add(
        {.link = {.mode = mode, .datapath = {.datagram_receive_depth = datagram_receives}},
         .quirks = quirks});
    // Start-up may block.
    adapter(node).blocking_calls = 0;
    EXPECT_TRUE(world.run_until([&] { return node.host.has_carrier; }, 10s));
    world.run_for(1s);
    return node;
  }

  static QuirkyAdapter& adapter(Node& node) {
    return dynamic_cast<QuirkyAdapter&>(*node.hca.adapters[0]);
  }

  MessageId send(Node& from, Node& to, Message message = {}, bool v6 = false) {
    message.to = to.host.address(v6);
    if (!from.host.neighbours.contains(message.to)) {
      EXPECT_TRUE(world.resolve(from, message.to));
    }
    return from.host.send(message);
  }

  bool arrives(MessageId id, Node& at, Duration limit = 2s) {
    return world.run_until([&] { return world.ledger().has_arrived(id, at.id); }, limit);
  }

  void fail_one_send(Node& from, Node& to) {
    world.set_fault(soft::Fault::kSendError, 1'000'000);
    send(from, to);
    world.settle();
    world.set_fault(soft::Fault::kSendError, 0);
    world.run_for(2s);
  }

  World world;
};

TEST_F(RealTraits, NoCallThatBlocksIsMadeOutsideAJob) {
  Node& a = add(Mode::kConnected, {.job_time = 2ms});
  Node& b = add(Mode::kConnected, {.job_time = 2ms});
  const IpAddress group = IpAddress::v4({239, 1, 2, 3});
  a.host.join(group);
  EXPECT_TRUE(arrives(send(a, b, {.size = 60000}), b));
  EXPECT_TRUE(arrives(send(b, a, {.size = 60000}), a));
  EXPECT_TRUE(arrives(b.host.send({.to = group}), a));
  a.host.leave(group);
  fail_one_send(a, b);
  a.interface().set_mode(Mode::kDatagram);
  fail_one_send(a, b);
  EXPECT_GE(a[Count::kTxQueueResets], 1U);
  EXPECT_GE(a[Count::kConnectionsFailed], 1U);
  world.set_cable(a, false);
  world.run_for(1s);
  world.set_cable(a, true);
  world.run_for(2s);
  EXPECT_TRUE(arrives(send(a, b), b));

  a.interface().shut_down(world.now());
  a.wake();
  ASSERT_TRUE(world.run_until([&] { return a.interface().has_finished(); }, 3s));
  EXPECT_EQ(adapter(a).blocking_calls, 0U);
  EXPECT_EQ(adapter(b).blocking_calls, 0U);
}

TEST_F(RealTraits, PacketsFlowWhileAJobIsStuck) {
  Node& a = add(Mode::kConnected, {.job_time = 1ms});
  Node& known = add(Mode::kConnected);
  Node& stranger = add(Mode::kConnected);
  ASSERT_TRUE(arrives(send(a, known, {.size = 60000}), known));

  adapter(a).quirks.job_time = 50ms;
  const MessageId waiting = send(a, stranger, {.size = 60000});
  EXPECT_TRUE(arrives(send(a, known, {.size = 60000}), known, 0s));
  EXPECT_TRUE(arrives(send(a, stranger, {.protocol = IpProtocol::kTcp}), stranger, 0s));
  EXPECT_FALSE(world.ledger().has_arrived(waiting, stranger.id));
  EXPECT_TRUE(arrives(waiting, stranger));
}

TEST_F(RealTraits, RepeatedRequestWaitsForASlowQueuePair) {
  Node& a = add(Mode::kConnected);
  Node& slow = add(Mode::kConnected, {.job_time = 1ms});
  adapter(slow).quirks.job_time = 300ms;
  EXPECT_TRUE(arrives(send(a, slow, {.size = 60000}), slow, 3s));
  EXPECT_EQ(slow[Count::kConnectionsAccepted], 1U);
  EXPECT_EQ(a[Count::kConnectionsFailed], 0U);
}

TEST_F(RealTraits, DaemonCanGoWithJobsUnderWay) {
  Node& b = add(Mode::kConnected);
  for (Duration time = 0ms; time < 10ms; time += 1ms) {
    Node& a = add(Mode::kConnected, {.job_time = 1ms, .has_srq = false});
    send(a, b, {.size = 60000});
    world.run_for(time);
    world.stop(a);
  }
  world.run_for(10s);
  EXPECT_TRUE(b.connections().empty());
}

TEST_F(RealTraits, WithoutAnSrqEachConnectionRefillsItsOwnRing) {
  Node& server = add(Mode::kConnected, {.has_srq = false});
  std::vector<MessageId> ids;
  for (int client = 0; client < 3; ++client) {
    Node& node = add(Mode::kConnected, {.has_srq = client != 0});
    for (int count = 0; count < 100; ++count) ids.push_back(send(node, server, {.size = 9000}));
  }
  for (const MessageId id : ids) ASSERT_TRUE(arrives(id, server));
  EXPECT_EQ(server[Count::kRxRcPackets], ids.size());

  world.stop(world.nodes()[1]);
  world.run_for(2s);
  EXPECT_EQ(server.counters().total_drops(), 0U) << "empty buffers are no lost packets";
  check_at_rest(server);
}

TEST_F(RealTraits, WithoutAnSrqDatagramsReturnAfterSqeAndAfterErr) {
  Node& a = add(Mode::kDatagram, {.job_time = 1ms, .has_srq = false}, 4);
  Node& b = add(Mode::kDatagram);
  const auto every_buffer_is_reused = [&] {
    for (int count = 0; count < 12; ++count) ASSERT_TRUE(arrives(send(b, a), a));
    EXPECT_TRUE(arrives(send(a, b), b));
  };
  every_buffer_is_reused();
  fail_one_send(a, b);
  EXPECT_EQ(a[Count::kTxQueueResets], 1U);
  every_buffer_is_reused();

  // The watchdog takes the queue pair through ERR and RESET, which empties its ring.
  world.set_fault(soft::Fault::kLostCompletion, 1'000'000);
  send(a, b);
  world.settle();
  world.set_fault(soft::Fault::kLostCompletion, 0);
  world.run_for(10s);
  EXPECT_EQ(a[Count::kTxWatchdogTimeouts], 1U);
  every_buffer_is_reused();
  EXPECT_EQ(a[Count::kRxPostFailures], 0U);
}

TEST_F(RealTraits, AQueuePairThatCannotStartAgainIsReplaced) {
  const IpAddress group = IpAddress::v4({239, 1, 2, 3});
  Node& b = add(Mode::kConnected);
  for (const bool has_srq : {true, false}) {
    Node& a = add(Mode::kDatagram,
                  {.job_time = 1ms, .has_srq = has_srq, .starts_queue_pairs_once = true});
    a.host.join(group);
    std::set<Qpn> numbers{a.interface().address().id.qpn};
    for (size_t round = 1; round <= 3; ++round) {
      ASSERT_TRUE(arrives(send(b, a, {.size = 60000}), a));
      fail_one_send(a, b);
      numbers.insert(a.interface().address().id.qpn);
      ASSERT_EQ(numbers.size(), round + 1);

      const uint64_t echoes = a[Count::kRxOwnEchoes];
      EXPECT_TRUE(arrives(send(a, b), b));
      EXPECT_TRUE(arrives(send(b, a), a));
      EXPECT_TRUE(arrives(b.host.send({.to = group}), a));
      EXPECT_TRUE(arrives(a.host.send({.to = kIpv4Broadcast}), b));
      EXPECT_GT(a[Count::kRxOwnEchoes], echoes);
    }
    a.interface().set_mode(Mode::kConnected);
    EXPECT_TRUE(arrives(send(a, b, {.size = 60000}), b));
    EXPECT_TRUE(std::ranges::any_of(b.connections(), [&](const Connection* each) {
      return !each->is_outbound && each->peer == a.interface().address().id;
    }));
    EXPECT_EQ(adapter(a).blocking_calls, 0U);
    check_books(a);
  }
}

TEST_F(RealTraits, SoIsAGuests) {
  Node& a = add(Mode::kDatagram, {.job_time = 1ms, .starts_queue_pairs_once = true});
  Node& b = add(Mode::kDatagram);
  Host& guest = world.add_guest(a);
  ASSERT_TRUE(world.resolve(guest, b.host.address()));
  ASSERT_TRUE(world.resolve(b, guest.address()));
  const auto guests_qpn = [&] { return a.interface().endpoints().guests().front().address.id.qpn; };
  const Qpn first = guests_qpn();
  const Qpn hosts = a.interface().address().id.qpn;

  world.set_fault(soft::Fault::kSendError, soft::kCertain);
  guest.send({.to = b.host.address()});
  world.settle();
  world.set_fault(soft::Fault::kSendError, 0);
  world.run_for(2s);
  EXPECT_NE(guests_qpn(), first);
  EXPECT_EQ(a.interface().address().id.qpn, hosts);
  const MessageId id = b.host.send({.to = guest.address()});
  EXPECT_TRUE(world.run_until([&] { return world.ledger().has_arrived(id, guest.id()); }, 2s));
  EXPECT_TRUE(arrives(guest.send({.to = b.host.address()}), b));
}

// The simulated host refuses any packet with a wrong checksum.
TEST_F(RealTraits, AdapterMakesTheChecksumsOfIpv4DatagramsAndNoOthers) {
  Node& a = add(Mode::kDatagram, {.checksums_datagrams = true});
  Node& b = add(Mode::kDatagram);
  const Message gso{.size = 5040, .protocol = IpProtocol::kTcp, .segment_size = 1000};
  const auto made_for = [&](const Message& message, bool v6 = false) {
    EXPECT_TRUE(arrives(send(a, b, message, v6), b));
    return std::exchange(adapter(a).checksums_made, 0);
  };
  EXPECT_EQ(made_for({}), 1U);
  EXPECT_EQ(made_for({.protocol = IpProtocol::kTcp}), 1U);
  EXPECT_EQ(made_for(gso), 5U);
  EXPECT_EQ(made_for(gso, true), 0U);
  EXPECT_EQ(made_for({}, true), 0U);
  EXPECT_EQ(made_for({.size = 5000, .dont_fragment = false}), 0U);

  a.interface().set_mode(Mode::kConnected);
  EXPECT_EQ(made_for({.size = 5000}), 0U);
  EXPECT_EQ(made_for(gso), 0U);
}

TEST_F(RealTraits, AdaptersWordOnAChecksumSparesOurOwnCheck) {
  Node& a = add(Mode::kDatagram);
  Node& b = add(Mode::kDatagram, {.checksums_datagrams = true});
  ASSERT_TRUE(arrives(send(a, b, {.protocol = IpProtocol::kTcp}), b));
  // The same segment again, with its checksum spoilt.
  std::vector<uint8_t> frame = b.host.last_frame;
  EthernetHeader{a.host.neighbours.at(b.host.address()), a.host.state.mac, EtherType::kIpv4}.write(
      frame);
  frame.back() ^= 1U;
  b.host.refuses_frames = true;
  for (const bool vouches : {false, true}) {
    adapter(b).vouches_for_checksums = vouches;
    a.host.send_frame(frame);
    world.settle();
    EXPECT_EQ(b[Drop::kRxBadChecksum], 1U);
    EXPECT_EQ(b[Drop::kRxHostRefused], vouches ? 1U : 0U);
  }
}

}  // namespace
}  // namespace ipoib::sim
