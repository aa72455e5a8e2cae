// The parts of the rdma-core back end that need no adapter. tests/rigs runs the rest.
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/resource.h>

#include <future>

#include "datapath/base/error.h"
#include "datapath/base/sanitizer.h"
#include "datapath/hca/verbs/failed_calls.h"
#include "datapath/hca/verbs/kernel_interfaces.h"
#include "datapath/hca/verbs/ports.h"
#include "datapath/hca/verbs/roce_addresses.h"
#include "datapath/os/thread_worker.h"

namespace ipoib::verbs {
namespace {

Gid gid(const char* text) { return gid_of(IpAddress::parse(text).value()); }

PortDescription port(const char* device, uint8_t number, const char* state,
                     const char* link_layer = "InfiniBand") {
  PortDescription description;
  description.link_layer = link_layer;
  description.device = device;
  description.number = number;
  description.state = state;
  return description;
}

std::string choice_among(const std::vector<PortDescription>& ports, std::string_view wanted) {
  try {
    return choose_port(ports, wanted).name();
  } catch (const Error& error) {
    return std::to_string(error.exit_status()) + " " + error.what();
  }
}

TEST(Ports, AnActivePortIsPreferredAndANamedOneIsWaitedFor) {
  const std::vector ports{port("mlx4_0", 1, "Down"), port("mlx4_0", 2, "Active"),
                          port("mlx5_0", 1, "Initializing"), port("mlx5_1", 1, "Active")};
  EXPECT_EQ(choice_among(ports, ""), "mlx4_0/2");
  EXPECT_EQ(choice_among(ports, "mlx4_0"), "mlx4_0/2");
  EXPECT_EQ(choice_among(ports, "mlx4_0/1"), "mlx4_0/1");
  EXPECT_EQ(choice_among(ports, "mlx5_0"), "mlx5_0/1");
  for (const char* wrong : {"mlx5", "mlx5_0/2", "mlx5_0/", "/1", "mlx5_0/1/1"}) {
    EXPECT_TRUE(choice_among(ports, wrong).starts_with("2 there is no RDMA port")) << wrong;
  }
}

TEST(Ports, WithNoneActiveEachStateIsNamed) {
  EXPECT_EQ(choice_among({port("a", 1, "Down"), port("b", 1, "Initializing")}, ""),
            "2 no RDMA port is active (a/1 is Down, b/1 is Initializing); name one with --hca to "
            "wait for it, or use --hca soft:NAME for a fabric inside this machine");
}

TEST(Ports, RoceIsTheDefaultOnlyOnAMachineWithNoInfiniband) {
  const PortDescription roce = port("mlx5_0", 1, "Active", "Ethernet");
  EXPECT_EQ(choice_among({roce}, ""), "mlx5_0/1");
  EXPECT_EQ(choice_among({roce, port("mlx5_1", 1, "Active")}, ""), "mlx5_1/1");
  for (const char* state : {"Down", "Initializing"}) {
    const std::vector ports{roce, port("mlx5_1", 1, state)};
    EXPECT_TRUE(choice_among(ports, "").starts_with("2 no InfiniBand port is active"));
    EXPECT_EQ(choice_among(ports, "mlx5_0"), "mlx5_0/1");
  }
}

TEST(Ports, AGuidNamesAPortWhateverUdevCallsIt) {
  std::vector ports{port("ibp1s0", 1, "Active"), port("ibp1s0", 2, "Down")};
  ports[1].guid = Guid{0x0002c90300001895};
  EXPECT_EQ(choice_among(ports, "0x0002c90300001895"), "ibp1s0/2");
  EXPECT_EQ(choice_among(ports, "0002:c903:0000:1895"), "ibp1s0/2");
  EXPECT_NE(choice_among(ports, "mlx4_0").find("udev may have renamed it"), std::string::npos);
}

TEST(FailedCalls, EachIsCountedAndGivesAnErrnoHoweverItsProviderReportsIt) {
  const uint64_t before = failed_calls();
  EXPECT_EQ(checked("call", 0), 0);
  EXPECT_EQ(checked("call", EINVAL), EINVAL);
  EXPECT_EQ(checked("call", -ENOMEM), ENOMEM);
  errno = EIO;
  EXPECT_EQ(checked("call", -1), EIO);
  EXPECT_EQ(failed_calls() - before, 3U);
}

TEST(Roce, V1IsUsedOnlyByAPortWithNoV2AndOnlyOverIpv6) {
  const GidCandidate v1{gid("fe80::1"), 0, 7, true, false};
  const GidCandidate v1_ipv4{gid("192.0.2.1"), 2, 7, true, false};
  const GidCandidate v2{gid("fe80::1"), 1, 7, true, true};
  EXPECT_EQ(choose_gid(usable_gids({v1, v1_ipv4}), std::nullopt, {}).value().index, 0);
  EXPECT_EQ(choose_gid(usable_gids({v1, v2, v1_ipv4}), std::nullopt, {}).value().index, 1);
  EXPECT_FALSE(choose_gid(usable_gids({v1, v2}), 0, {}));
}

TEST(Roce, TheServiceLevelFollowsTheDscpUnlessItIsGiven) {
  EXPECT_EQ(RoceClass({}).service_level, 0);
  EXPECT_EQ(RoceClass({.traffic_class = 106}).service_level, 3);
  EXPECT_EQ(RoceClass({.traffic_class = 106, .service_level = 0}).service_level, 0);
}

TEST(Roce, AFlowLabelHasTwentyBitsAndIsNeverZero) {
  for (const uint64_t hash : {uint64_t{0}, uint64_t{0xffffe}, uint64_t{0xfffff}, UINT64_MAX}) {
    EXPECT_NE(flow_label_between(0, hash), 0U);
    EXPECT_LE(flow_label_between(0, hash), 0xfffffU);
  }
}

// Instances of every release must agree on these.
TEST(Roce, APartitionHasAFixedGroupAndKey) {
  EXPECT_EQ(to_string(underlay_group(kDefaultPkey, true)), "::ffff:239.195.127.255");
  EXPECT_EQ(to_string(underlay_group(Pkey{0x0102}, true)), "::ffff:239.195.1.2");
  EXPECT_EQ(to_string(underlay_group(Pkey{0x0102}, false)), "ff12:401b:8102::ffff:ffff");
  EXPECT_EQ(qkey_of(Pkey{0x0102}), 0x0b1b8102U);
}

TEST(Roce, GidIsTheOneAskedForOrIpv4OrTheOneInUse) {
  const std::vector<GidCandidate> table{{gid("fe80::1"), 1, 7, false},
                                        {gid("2001:db8::1"), 3, 7, true},
                                        {gid("192.0.2.1"), 5, 7, true},
                                        {gid("192.0.2.2"), 6, 7, true}};
  EXPECT_EQ(choose_gid(table, std::nullopt, {})->index, 5);
  EXPECT_EQ(choose_gid(table, std::nullopt, gid("2001:db8::1"))->index, 5);
  EXPECT_EQ(choose_gid(table, std::nullopt, gid("192.0.2.2"))->index, 6);
  EXPECT_EQ(choose_gid(table, 1, gid("192.0.2.1"))->index, 1);
  EXPECT_FALSE(choose_gid(table, 0, {}));
  EXPECT_EQ(choose_gid({table[0], table[1]}, std::nullopt, {})->index, 3);
  EXPECT_FALSE(choose_gid({table[0]}, std::nullopt, {}));
}

TEST(Roce, Ipv4HeaderIsReadFromTheEndOfTheSlot) {
  std::array<uint8_t, kGrhSize> slot{};
  slot.fill(0x33);
  EXPECT_FALSE(parse_ip_header(slot, true));
  const std::array<uint8_t, 20> header{0x45, 8, 0,   60, 0, 0, 0x40, 0,   63, 17,
                                       0,    0, 192, 0,  2, 1, 239,  195, 0,  1};
  store_bytes(slot, 20, header);
  EXPECT_EQ(parse_ip_header(slot, true)->source, gid("192.0.2.1"));
  EXPECT_EQ(parse_ip_header(slot, true)->destination, gid("239.195.0.1"));
  EXPECT_FALSE(parse_ip_header(slot, false));
}

TEST(Roce, PeersKeepLidsOfTheirOwnAndAFloodStaysInRange) {
  LidTable table;
  std::map<Lid, Gid> given;
  for (uint64_t number = 1; number <= 4096; ++number) {
    const Gid peer = Gid::of_port(Guid{number});
    ASSERT_TRUE(given.emplace(table.lid_of(peer, {}), peer).second);
  }
  for (const auto& [lid, peer] : given) ASSERT_EQ(table.lid_of(peer, {}), lid);
  for (uint64_t number = 5000; number < 50000; ++number) {
    const Lid lid = table.lid_of(Gid::of_port(Guid{number}), {});
    ASSERT_TRUE(is_unicast(lid) && lid > LidTable::kOwnLid);
  }
}

TEST(Roce, ThreadsThatShareATableAgreeOnEveryLid) {
  LidTable table;
  const auto give_lids = [&table] {
    std::vector<Lid> lids(4096);
    for (uint64_t index = 0; index < lids.size(); ++index) {
      lids[index] = table.lid_of(Gid::of_port(Guid{index}), Gid::of_port(Guid{7}));
    }
    return lids;
  };
  auto theirs = std::async(std::launch::async, give_lids);
  const std::vector<Lid> ours = give_lids();
  EXPECT_EQ(ours, theirs.get());
  EXPECT_EQ(ours[7], LidTable::kOwnLid);
}

TEST(KernelInterfaces, OnlyOneInTheSamePartitionHoldsUsBack) {
  const std::vector<KernelInterface> child{{mgid_for(kIpv4Broadcast, Pkey{0x8001})}};
  EXPECT_TRUE(may_need(child, mgid_for(kAllNodes, Pkey{0x0001})));
  EXPECT_FALSE(may_need(child, mgid_for(kAllNodes, kDefaultPkey)));
  EXPECT_TRUE(may_need({KernelInterface{}}, mgid_for(kAllNodes, Pkey{0x8001})));
  EXPECT_FALSE(may_need({{.is_up = false}}, mgid_for(kAllNodes, Pkey{0x8001})));
  EXPECT_FALSE(may_need({}, mgid_for(kAllNodes, Pkey{0x8001})));
}

class WithNoDescriptors : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &before_), 0);
    if (kHasSanitizer) GTEST_SKIP() << "a sanitizer needs descriptors of its own";
    const rlimit none{0, before_.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &none), 0);
  }
  void TearDown() override { setrlimit(RLIMIT_NOFILE, &before_); }

 private:
  rlimit before_{};
};

TEST_F(WithNoDescriptors, TheKernelMayNeedAnyGroup) {
  EXPECT_TRUE(may_need(find_kernel_interfaces(Guid{1}), mgid_for(kAllNodes, kDefaultPkey)));
}

TEST_F(WithNoDescriptors, APortIsNotTakenToHaveNoAddress) {
  ibv_context unused{};
  EXPECT_THROW(read_gid_table(unused, 1, 0), Shortage);
}

TEST(Worker, JobsRunInOrderWhileTheOwnerGoesOn) {
  Poller poller;
  ThreadWorker worker(poller, 1);
  std::promise<void> release;
  std::string worked;
  std::string done;
  worker.submit([&] { release.get_future().wait(); }, {});
  for (const char letter : {'a', 'b', 'c'}) {
    worker.submit([&, letter] { worked += letter; }, [&, letter] { done += letter; });
  }
  poller.dispatch();
  EXPECT_EQ(done, "");

  release.set_value();
  while (done.size() < 3) {
    pollfd readable{poller.descriptor(), POLLIN, 0};
    ASSERT_EQ(poll(&readable, 1, 60'000), 1);
    poller.dispatch();
  }
  EXPECT_EQ(worked, "abc");
  EXPECT_EQ(done, "abc");
}

TEST(Worker, FinishIncludesJobsThatOthersStart) {
  Poller poller;
  ThreadWorker worker(poller, 2);
  bool is_done = false;
  worker.submit([] {}, [&] { worker.submit([] {}, [&] { is_done = true; }); });
  worker.finish();
  EXPECT_TRUE(is_done);
}

TEST(Worker, ExceptionReachesTheOwnerInPlaceOfDone) {
  Poller poller;
  ThreadWorker worker(poller, 1);
  worker.submit([] { throw Error("no"); }, [] { FAIL(); });
  EXPECT_THROW(worker.finish(), Error);
}

}  // namespace
}  // namespace ipoib::verbs
