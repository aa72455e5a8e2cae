// Traffic on subnets whose ports and SA are not those of a default OpenSM.
#include <set>

#include "datapath/hca/forwarding.h"
#include "datapath/hca/soft/train.h"
#include "tests/engine/scene.h"

namespace ipoib::sim {
namespace {

using soft::Discard;
using soft::FrameHeader;
using soft::Opcode;
using From = soft::Exclusion::From;

constexpr uint8_t kFdr = 12;
constexpr uint8_t kXdr = 23;

struct RateRecorder : ForwardingAdapter {
  RateRecorder(std::unique_ptr<Adapter> inner, std::set<uint8_t>& seen)
      : ForwardingAdapter(std::move(inner)), rates(seen) {}

  std::unique_ptr<AddressHandle> create_address_handle(const AddressVector& vector) override {
    rates.insert(vector.rate);
    return ForwardingAdapter::create_address_handle(vector);
  }

  std::set<uint8_t>& rates;
};

class SubnetAnswers : public InBothModes {
 protected:
  SubnetAnswers() {
    world.fabric().watch([this](Bytes frame) { note(frame); });
  }
  ~SubnetAnswers() override { world.fabric().watch({}); }

  soft::Subnet& subnet() { return world.change_subnet(); }
  bool is_connected() const { return GetParam() == Mode::kConnected; }
  uint64_t discards(Discard cause) { return world.fabric().discards().counts[raw(cause)]; }

  void exclude(std::optional<Guid> guid, From from) {
    const auto port = guid ? subnet().claim_port(*guid) : std::nullopt;
    ASSERT_TRUE(subnet().exclude({kDefaultPkey, port, from}));
  }

  Node& add_on(Guid guid) {
    NodeConfig config = in_mode(GetParam());
    config.guid = guid;
    config.wrap = [this](Port& port) {
      for (auto& adapter : port.adapters) {
        adapter = std::make_unique<RateRecorder>(std::move(adapter), static_rates);
      }
    };
    Node& node = add(config);
    node.host.join(kGroupV4);
    return node;
  }

  void expect_traffic(Node& from, Node& to) {
    introduce(from, to);
    const size_t size = is_connected() ? 60'000 : 2044;
    for (const Message& message : {Message{.to = to.host.address(), .size = size},
                                   Message{.to = to.host.address(true), .size = size},
                                   Message{.to = kGroupV4}, Message{.to = kIpv4Broadcast}}) {
      EXPECT_TRUE(reaches(from, to, message))
          << "from host " << from.id << " to " << to_string(message.to);
    }
  }

  // The second interface of a port does not hear QP1, and so brings in the other CM transport.
  void expect_traffic_between_two_ports() {
    Node& a = add_on(kFirst);
    for (int count = 0; count < 2; ++count) {
      Node& b = add_on(kSecond);
      expect_traffic(a, b);
      expect_traffic(b, a);
    }
    world.run_for(10s);
    for (const Node& node : world.nodes()) {
      EXPECT_EQ(node[Count::kConnectionsFailed] + node[Count::kSaRetries], 0U) << node.id;
    }
    EXPECT_EQ(discards(Discard::kNoGrh) + discards(Discard::kNoRoute), 0U);
    EXPECT_EQ(requests.empty(), !is_connected());
    expect_all_at_rest();
  }

  void expect_hop_limit(uint8_t hop_limit) {
    ASSERT_FALSE(unicast.empty());
    for (const FrameHeader& header : unicast) {
      ASSERT_TRUE(header.has_grh);
      // An answer to a CM message has the largest.
      ASSERT_TRUE(header.hop_limit == hop_limit || header.hop_limit == UINT8_MAX);
    }
  }

  static constexpr Guid kFirst{0xa};
  static constexpr Guid kSecond{0xb};

  std::vector<FrameHeader> unicast;
  // Those on QP1.
  std::vector<CmMessage> requests;
  std::set<uint8_t> static_rates;

 private:
  void note(Bytes frame) {
    soft::FrameReader reader;
    const Bytes first = reader.read(frame).front();
    if (is_multicast(reader.header().destination_lid)) return;
    unicast.push_back(reader.header());
    if (reader.header().opcode != Opcode::kManagement) return;
    const CmMessage message = CmMessage::parse(first).value();
    if (message.kind == CmKind::kRequest) requests.push_back(message);
  }
};
INSTANTIATE_TEST_SUITE_P(, SubnetAnswers, kBothModes, mode_name);

TEST_P(SubnetAnswers, AHopLimitOfOneNeedsAGrhAndStaysLocal) {
  subnet().set_traits({.hop_limit = 1});
  expect_traffic_between_two_ports();
  expect_hop_limit(1);
  for (const CmMessage& request : requests) EXPECT_TRUE(request.path.subnet_local);
}

TEST_P(SubnetAnswers, AHopLimitOfTwoIsRoutedAndItsRequestsHavePermissiveLids) {
  subnet().set_traits({.hop_limit = 2, .lmc = 1});
  expect_traffic_between_two_ports();
  expect_hop_limit(2);
  for (const CmMessage& request : requests) {
    EXPECT_FALSE(request.path.subnet_local);
    EXPECT_EQ(request.path.local_lid, kPermissiveLid);
  }
}

TEST_P(SubnetAnswers, APortThatRequiresAGrhTalksToOneThatDoesNot) {
  exclude(kSecond, From::kLocalHeaders);
  expect_traffic_between_two_ports();
  expect_hop_limit(1);
}

TEST_P(SubnetAnswers, OmniPathHasPathsOf8192Bytes) {
  subnet().set_traits({.path_mtu = 6});
  expect_traffic_between_two_ports();
  for (const CmMessage& request : requests) EXPECT_EQ(request.mtu, 6);
}

TEST_P(SubnetAnswers, OmniPathHasPathsAndGroupsOf10240Bytes) {
  subnet().set_traits({.path_mtu = 7});
  subnet().group_mtu = 7;
  expect_traffic_between_two_ports();
  for (const CmMessage& request : requests) EXPECT_EQ(request.mtu, 7);
}

TEST_P(SubnetAnswers, AnXdrPathAsFastAsThePortNamesNoStaticRate) {
  subnet().set_traits({.port_rate = kXdr});
  expect_traffic_between_two_ports();
  EXPECT_EQ(static_rates, std::set<uint8_t>{0});
}

TEST_P(SubnetAnswers, ASlowerPathNamesItsRate) {
  subnet().set_traits({.port_rate = kXdr, .path_rate = kFdr});
  expect_traffic_between_two_ports();
  EXPECT_TRUE(static_rates.contains(kFdr));
}

// This SA never names a base LID.
TEST_P(SubnetAnswers, WithAnLmcPacketsLeaveFromThePathsLidAndPeersAreKnownByIt) {
  constexpr uint8_t kLmc = 3;
  subnet().set_traits({.lmc = kLmc});
  expect_traffic_between_two_ports();
  for (const FrameHeader& header : unicast) ASSERT_NE(path_bits(header.source_lid, kLmc), 0);

  Node& a = world.nodes()[0];
  Node& b = world.nodes()[1];
  const uint64_t queries = a[Count::kSaRequests] + b[Count::kSaRequests];
  introduce(a, b);
  world.run_for(1s);
  EXPECT_EQ(a[Count::kSaRequests] + b[Count::kSaRequests], queries) << "no path looks stale";
}

TEST_P(SubnetAnswers, RunningInterfacesFollowEachChange) {
  Node& a = add_on(kFirst);
  Node& b = add_on(kSecond);
  for (const soft::Traits& traits :
       {soft::Traits{}, {.lmc = 2}, {.hop_limit = 2, .path_mtu = 7}, {.path_mtu = 4}}) {
    subnet().set_traits(traits);
    world.run_for(2s);
    expect_traffic(a, b);
    expect_traffic(b, a);
  }
}

TEST_P(SubnetAnswers, ALimitedMemberTalksToAFullOne) {
  exclude(kSecond, From::kFullMembership);
  expect_traffic_between_two_ports();
  EXPECT_EQ(world.nodes()[1].interface().control().port().pkey.pkey, Pkey{0x7fff});
  EXPECT_EQ(world.nodes()[0][Count::kRxRcPackets] != 0, is_connected());
}

TEST_P(SubnetAnswers, TwoLimitedMembersHearNothingOfEachOther) {
  Node& a = add_on(kFirst);
  Node& b = add_on(kSecond);
  exclude(std::nullopt, From::kFullMembership);
  world.run_for(5s);
  ASSERT_TRUE(a.host.has_carrier && b.host.has_carrier);

  const uint64_t before = discards(Discard::kWrongKey);
  EXPECT_FALSE(reaches(a, b, {.to = kGroupV4}));
  EXPECT_EQ(discards(Discard::kWrongKey), before + 2) << "the sender's own port gets a copy too";
  EXPECT_FALSE(world.resolve(a, b.host.address()));

  subnet().readmit_all();
  world.run_for(2s);
  expect_traffic(a, b);
}

}  // namespace
}  // namespace ipoib::sim
