// The facts. "user" cites the provider in rdma-core 44, and "kernel" the driver in Linux 6.1.
// "firmware" marks a value that the driver reads from the board, so that no source has it: the one
// here is our assumption, and the function named is where it is read.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

#include "tests/rigs/profiles/family.h"

namespace ipoib::profile {
namespace {

constexpr Family mlx4() {
  Family family{"mlx4", "mlx4_core"};
  family.vendor_id = 0x02c9;       // firmware: mlx4_ib_query_device
  family.max_qp_wr = 16351;        // firmware: mlx4_ib_query_device
  family.max_cqe = 0x3fffff;       // user: create_cq
  family.max_srq_wr = 16383;       // firmware: mlx4_ib_query_device
  family.max_inline = 1024;        // user: create_qp_ex
  family.completion_vectors = 16;  // firmware, and the number of processors: mlx4_ib_alloc_eqs
  // An FDR link. user: mlx4_create_ah adds 5 to any rate code. kernel: create_ib_ah shows that the
  // adapter knows only some sums. What it does with the others is not in the source.
  family.gbps = 56;
  family.path_rate = IBV_RATE_56_GBPS;
  family.checksums = Checksums::kComputed;  // user: mlx4_modify_qp, mlx4_post_send
  family.full_srq_gives_minus_one = true;   // user: mlx4_post_srq_recv
  // kernel: mlx4_ib_mcg_attach names the queue pair's port, which is 0 until INIT. firmware: that
  // this is refused.
  family.attaches_in_reset = false;
  return family;
}

// A ConnectX-3 that is not a Pro, on Ethernet.
constexpr Family connectx3() {
  Family family = mlx4();
  family.name = "connectx3";
  family.gids = Gids::kRoceV1;  // kernel: mlx4_port_immutable
  family.gbps = family.path_rate = 0;
  // user: mlx4_modify_qp allows the flag on InfiniBand only, and mlx4_post_send refuses it here.
  family.checksums = Checksums::kOfferedButIgnored;
  family.resolves_in_user_space = true;  // user: mlx4_create_ah
  return family;
}

constexpr Family mlx5() {
  Family family{"mlx5", "mlx5_core"};
  family.vendor_id = 0x02c9;  // firmware: mlx5_ib_query_device
  family.max_qp_wr = 32768;   // firmware: mlx5_ib_query_device
  family.max_cqe = 0x3fffff;  // firmware: mlx5_ib_query_device
  family.max_srq_wr = 32767;  // firmware: mlx5_ib_query_device
  family.max_inline = 828;    // user: mlx5_calc_send_wqe. firmware: entries of 1024 bytes
  family.completion_vectors =
      63;             // firmware, and the number of processors: mlx5_ib_stage_init_init
  family.gbps = 100;  // An EDR link.
  family.path_rate = IBV_RATE_100_GBPS;
  // kernel: mlx5_ib_query_device offers it. user: _mlx5_post_send reads the flag only for an
  // underlay or a raw queue pair.
  family.checksums = Checksums::kOfferedButIgnored;
  family.has_mlx5_rings = true;  // See mlx5_memory.cc.
  return family;
}

constexpr Family mlx5_vf() {
  Family family = mlx5();
  family.name = "mlx5_vf";
  // kernel: get_core_cap_flags, rdma_check_ah_attr. user: mlx5_create_ah.
  family.requires_grh = true;
  return family;
}

constexpr Family mlx5_roce() {
  Family family = mlx5();
  family.name = "mlx5_roce";
  family.gids = Gids::kRoceV1AndV2;  // kernel: get_core_cap_flags, update_gid
  family.path_rate = 0;
  return family;
}

constexpr Family hfi1() {
  Family family{"hfi1", "hfi1"};
  // firmware: hfi1_fill_device_attr takes it from the board's GUID. This is not Intel's 0x001175,
  // which qib_fill_device_attr gives too, so that nothing can depend on it.
  family.vendor_id = 0xd0066a;
  family.max_qp_wr = 0x3fff;      // kernel: hfi1_fill_device_attr
  family.max_cqe = 0x2fffff;      // kernel: hfi1_fill_device_attr
  family.max_srq_wr = 0x1ffff;    // kernel: hfi1_fill_device_attr
  family.ignores_inline = true;   // kernel: rvt_create_qp
  family.completion_vectors = 8;  // The number of processors: hfi1_register_ib_device
  family.gbps = 100;
  family.path_rate = IBV_RATE_100_GBPS;
  // 10240 bytes, while the port says 4096. kernel: query_port, get_pmtu_from_attr.
  family.path_mtu = 7;
  family.attaches_in_reset = false;  // kernel: rvt_attach_mcast
  return family;
}

// An E810 in RoCE mode.
constexpr Family irdma() {
  Family family{"irdma", "ice"};
  family.vendor_id = 0x8086;      // kernel: irdma_query_device
  family.gids = Gids::kRoceV2;    // kernel: irdma_roce_port_immutable
  family.max_qp_wr = 4063;        // kernel: irdma_sc_dev_init
  family.max_cqe = 1048574;       // kernel: irdma_sc_dev_init, irdma_query_device
  family.max_srq_wr = 0;          // kernel: irdma_query_device
  family.max_inline = 101;        // kernel: irdma_sc_dev_init. user: irdma_ucreate_qp
  family.completion_vectors = 4;  // The number of processors: irdma_init_rdma_device
  family.reset_is_final = true;   // kernel: irdma_modify_qp_roce
  return family;
}

constexpr Family irdma_iwarp() {
  Family family = irdma();
  family.name = "irdma_iwarp";
  family.transport = IBV_TRANSPORT_IWARP;  // kernel: irdma_init_iw_device
  return family;
}

constexpr Family bnxt_re() {
  Family family{"bnxt_re", "bnxt_en"};
  family.vendor_id = 0x14e4;         // kernel: bnxt_re_query_device
  family.gids = Gids::kRoceV1AndV2;  // kernel: bnxt_re_get_port_immutable
  family.max_qp_wr = 65406;          // firmware: bnxt_qplib_get_dev_attr
  family.max_cqe = 1048575;          // firmware: bnxt_qplib_get_dev_attr
  family.max_srq_wr = 65534;         // firmware: bnxt_qplib_get_dev_attr
  family.max_inline = 96;            // user: bnxt_re_check_qp_limits
  family.completion_vectors = 8;     // firmware: bnxt_re_register_ib
  // user: bnxt_re_cntx_ops has no attach_mcast, and libibverbs' default gives EOPNOTSUPP.
  family.has_multicast = false;
  return family;
}

constexpr Family kFamilies[] = {mlx4(), connectx3(), mlx5(),        mlx5_vf(), mlx5_roce(),
                                hfi1(), irdma(),     irdma_iwarp(), bnxt_re()};

const Family& named(const char* name) {
  for (const Family& family : kFamilies) {
    if (name != nullptr && std::strcmp(name, family.name) == 0) return family;
  }
  std::fputs("IPOIB_PROFILE must be one of:", stderr);
  for (const Family& family : kFamilies) std::fprintf(stderr, " %s", family.name);
  std::fputs("\n", stderr);
  std::_Exit(EXIT_FAILURE);
}

}  // namespace

const Family& default_family() {
  static const Family& family = named(std::getenv("IPOIB_PROFILE"));
  return family;
}

const Family& family_of(const ibv_device& device) {
  const char* name = std::getenv((std::string("IPOIB_PROFILE_") + device.name).c_str());
  return name != nullptr ? named(name) : default_family();
}

}  // namespace ipoib::profile
