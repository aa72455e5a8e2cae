// What the engine's tests share: a world on virtual time, and short ways to use it.
#pragma once

#include <gtest/gtest.h>

#include "tests/sim/world.h"

namespace ipoib::sim {

using soft::Fault;
using soft::kCertain;

inline constexpr IpAddress kGroupV4 = IpAddress::v4({239, 1, 2, 3});
inline constexpr IpAddress kGroupV6 =
    IpAddress::v6({0xff, 5, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 3});

inline NodeConfig in_mode(Mode mode, uint32_t send_depth = 256) {
  return {.link = {.mode = mode, .datapath = {.send_depth = send_depth}}};
}

inline NodeConfig datagram_only() { return {.link = {.datapath = {.connected_receive_depth = 0}}}; }

// CTest runs each test with one queue, and again with IPOIB_TEST_QUEUES=3.
inline unsigned queues_under_test() {
  const char* text = ::secure_getenv("IPOIB_TEST_QUEUES");
  return text != nullptr ? static_cast<unsigned>(std::stoul(text)) : 1;
}

class Scene : public ::testing::Test {
 protected:
  using Ids = std::vector<MessageId>;

  // With carrier, and its announcements over.
  Node& add(const NodeConfig& config = {}) {
    Node& node = world.add(config);
    world.run_for(1s);
    EXPECT_TRUE(node.host.has_carrier);
    return node;
  }

  void introduce(Node& from, Node& to) {
    ASSERT_TRUE(world.resolve(from, to.host.address()));
    ASSERT_TRUE(world.resolve(from, to.host.address(true)));
  }

  // Also finds the path, and opens the connection if there is to be one.
  void warm_up(Node& from, Node& to) {
    introduce(from, to);
    ASSERT_TRUE(reaches(from, to));
    world.run_for(2s);
  }

  // With a port that makes `from` send it by the same queue as `other`.
  static Message beside(const Node& from, Message message, const Message& other) {
    while (from.host.queue_of(message) != from.host.queue_of(other)) ++message.port;
    return message;
  }

  static Ids burst(Node& from, const Message& message, size_t count) {
    Ids ids(count);
    for (MessageId& id : ids) id = from.host.send(message);
    return ids;
  }

  size_t arrived(const Ids& ids, const Node& at) {
    return static_cast<size_t>(std::ranges::count_if(
        ids, [&](MessageId id) { return world.ledger().has_arrived(id, at.id); }));
  }

  bool all_arrive(const Ids& ids, const Node& at, Duration limit) {
    return world.run_until([&] { return arrived(ids, at) == ids.size(); }, limit);
  }

  // With no timer.
  bool reaches(Node& from, Node& to, const Message& message) {
    return all_arrive(burst(from, message, 1), to, 0s);
  }
  bool reaches(Node& from, Node& to) { return reaches(from, to, {.to = to.host.address()}); }

  // Each queue may have a connection of its own between the same two ends. Those count as one.
  static size_t connections(const Node& node, std::optional<Connection::State> state = {}) {
    std::map<std::tuple<Gid, Qpn, Qpn, bool>, size_t> counts;
    for (const Connection* each : node.connections()) {
      if (each->state != state.value_or(each->state)) continue;
      ++counts[{each->peer.gid, each->peer.qpn, each->cm_peer.local_endpoint, each->is_outbound}];
    }
    size_t total = 0;
    for (const auto& [ends, count] : counts)
      total += (count + node.queues.size() - 1) / node.queues.size();
    return total;
  }

  static const Group* group_of(const Node& node, const IpAddress& address) {
    const auto& groups = node.interface().control().groups().entries();
    const auto found = groups.find(mgid_for(address, node.interface().control().pkey()));
    return found != groups.end() ? &found->second : nullptr;
  }

  void expect_all_at_rest() {
    for (const Node& node : world.nodes()) {
      if (node.link && !node.is_frozen) {
        EXPECT_NO_THROW(check_at_rest(node)) << "host " << node.id;
      }
    }
  }

  World world{0, queues_under_test()};
};

class InBothModes : public Scene, public ::testing::WithParamInterface<Mode> {};

inline const auto kBothModes = ::testing::Values(Mode::kDatagram, Mode::kConnected);
inline std::string mode_name(const ::testing::TestParamInfo<Mode>& info) {
  return info.param == Mode::kConnected ? "Connected" : "Datagram";
}

inline bool mentions(std::string_view text, std::string_view words) {
  return text.find(words) != std::string_view::npos;
}

}  // namespace ipoib::sim
