// What one family of adapters allows and refuses, as far as its provider in rdma-core and its
// kernel driver show. families.cc has the values and their sources. The other files of this library
// apply them to rxe, between a program and libibverbs.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

namespace ipoib::profile {

enum class Gids { kInfiniband, kRoceV1, kRoceV2, kRoceV1AndV2 };
// What becomes of IBV_SEND_IP_CSUM on a UD queue pair.
enum class Checksums { kNotOffered, kOfferedButIgnored, kComputed };

struct Family {
  const char* name = nullptr;
  const char* kernel_driver = nullptr;
  uint32_t vendor_id = 0;
  ibv_transport_type transport = IBV_TRANSPORT_IB;
  Gids gids = Gids::kInfiniband;

  int max_qp_wr = 0;
  int max_cqe = 0;
  // Zero with no SRQs.
  int max_srq_wr = 0;
  uint32_t max_inline = 0;
  // Any request for inline data is accepted, and none is granted.
  bool ignores_inline = false;
  int completion_vectors = 0;

  // What the port's `rate` in sysfs says, and the SA's codes for a path. Zero keeps the rig's own.
  unsigned gbps = 0;
  uint8_t path_rate = 0;
  uint8_t path_mtu = 0;

  Checksums checksums = Checksums::kNotOffered;
  bool requires_grh = false;
  bool has_multicast = true;
  bool attaches_in_reset = true;
  // A queue pair that has left RESET can never start again.
  bool reset_is_final = false;
  bool full_srq_gives_minus_one = false;
  // ibv_create_ah calls ibv_resolve_eth_l2_from_gid, and so runs it inside the caller's sandbox.
  bool resolves_in_user_space = false;
  bool has_mlx5_rings = false;

  bool is_ethernet() const { return gids != Gids::kInfiniband; }
};

// The one that IPOIB_PROFILE names. It also stands for sysfs and for libibumad.
const Family& default_family();
// The one that IPOIB_PROFILE_<device> names, or else the default.
const Family& family_of(const ibv_device& device);
inline const Family& family_of(const ibv_context& context) { return family_of(*context.device); }

}  // namespace ipoib::profile
