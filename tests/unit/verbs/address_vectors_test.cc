// Address vectors, against what Linux's ib_init_ah_attr_from_path, update_sm_ah and
// cm_process_routed_req make of the same input.
#include "cm/address_vectors.h"

#include <gtest/gtest.h>

namespace ipoib {
namespace {

constexpr uint8_t kQdr = 7;
constexpr uint8_t kFdr = 12;
constexpr uint8_t kXdr = 23;

PortInfo fdr_port() {
  return {.gid = Gid::of_port(Guid{1}), .lid = Lid{8}, .lmc = 2, .sm_lid = Lid{1}, .rate = 56};
}

TEST(AddressVectors, APathHasAGrhIfItHasAHopLimitOrThePortRequiresOne) {
  PortInfo port = fdr_port();
  EXPECT_FALSE(vector_for(PathRecord{}, port).global);
  EXPECT_TRUE(vector_for(PathRecord{.hop_limit = 1}, port).global);
  EXPECT_FALSE(mad_to(vector_to_sa(port), {}, port).grh);

  port.requires_grh = true;
  store64(port.gid.bytes, 0, 0xfec0'0000'0000'0007);
  EXPECT_TRUE(vector_for(PathRecord{}, port).global);
  EXPECT_TRUE(vector_back(CmPath{}, {}, port).global);
  EXPECT_EQ(to_string(mad_to(vector_to_sa(port), {}, port).grh.value().destination),
            "fec0::7:200:0:0:2");
}

TEST(AddressVectors, OnlyAKnownRateBelowThePortsIsNamed) {
  const PortInfo port = fdr_port();
  for (const auto& [code, named] :
       std::map<uint8_t, uint8_t>{{kQdr, kQdr}, {kFdr, 0}, {kXdr, 0}, {63, 0}}) {
    EXPECT_EQ(vector_for(PathRecord{.rate = Selected::exactly(code)}, port).rate, named);
    EXPECT_EQ(vector_for(MemberRecord{.rate = Selected::exactly(code)}, port).rate, named);
    EXPECT_EQ(vector_back(CmPath{.rate = code}, {}, port).rate, named);
  }
}

TEST(AddressVectors, TheSourceLidChoosesThePathBits) {
  PortInfo port = fdr_port();
  EXPECT_EQ(vector_for(PathRecord{.source_lid = Lid{11}}, port).path_bits, 3);
  EXPECT_EQ(vector_back(CmPath{.remote_lid = Lid{10}}, {}, port).path_bits, 2);
  port.lmc = 0;
  EXPECT_EQ(vector_for(PathRecord{.source_lid = Lid{11}}, port).path_bits, 0);
}

TEST(AddressVectors, PermissiveLidsInARoutedRequestStandForThoseThatItCameBy) {
  const AddressVector arrival = vector_back(Lid{77}, 5, 1, std::nullopt);
  CmPath path{.local_lid = kPermissiveLid,
              .remote_lid = kPermissiveLid,
              .local_gid = Gid::of_port(Guid{2}),
              .hop_limit = 2,
              .subnet_local = false};
  EXPECT_EQ(vector_back(path, arrival, fdr_port()), (AddressVector{.lid = Lid{77},
                                                                   .service_level = 5,
                                                                   .path_bits = 1,
                                                                   .global = true,
                                                                   .gid = path.local_gid,
                                                                   .hop_limit = 2}));
  path.subnet_local = true;
  EXPECT_FALSE(is_unicast(vector_back(path, arrival, fdr_port()).lid));
}

}  // namespace
}  // namespace ipoib
