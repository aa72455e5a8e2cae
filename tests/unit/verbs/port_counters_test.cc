#include "datapath/hca/verbs/port_counters.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <map>

namespace ipoib::verbs {
namespace {

namespace fs = std::filesystem;
using Values = std::map<std::string_view, uint64_t>;

class PortCountersInSysfs : public testing::Test {
 protected:
  ~PortCountersInSysfs() override { fs::remove_all(sysfs_); }

  void write(const std::string& file, const char* text) const {
    fs::create_directories((sysfs_ / file).parent_path());
    std::ofstream(sysfs_ / file) << text;
  }

  static Values values_of(const PortCounters& counters) {
    Values values;
    for (const auto& [key, value] : counters.read()) values[key] = value;
    return values;
  }

  const fs::path sysfs_ = fs::temp_directory_path() / ("ipoib-sysfs-" + std::to_string(getpid()));
};

TEST_F(PortCountersInSysfs, AreThoseThatOurPortOrItsDeviceHasAndCanRead) {
  write("mlx4_0/ports/1/counters/link_downed", "9\n");
  write("mlx4_0/ports/2/counters/symbol_error", "65535\n");
  write("mlx4_0/ports/2/counters/port_rcv_errors", "N/A (no PMA)\n");
  write("mlx4_0/ports/2/hw_counters/rq_num_rnr", "18446744073709551615\n");
  write("mlx4_0/hw_counters/rq_num_rnr", "1\n");
  write("mlx4_0/hw_counters/rq_num_udsdprd", "0\n");
  EXPECT_EQ(values_of(PortCounters("mlx4_0/2", sysfs_)), (Values{{"port_symbol_error", 65535},
                                                                 {"port_rq_num_rnr", UINT64_MAX},
                                                                 {"port_rq_num_udsdprd", 0}}));
  EXPECT_EQ(values_of(PortCounters("soft:lab", sysfs_)), Values{});
}

TEST_F(PortCountersInSysfs, AreReadAfreshAndOutlastARename) {
  write("mlx5_0/ports/1/hw_counters/out_of_buffer", "1\n");
  const PortCounters counters("mlx5_0/1", sysfs_);
  fs::rename(sysfs_ / "mlx5_0", sysfs_ / "ibp1s0");
  write("ibp1s0/ports/1/hw_counters/out_of_buffer", "2\n");
  EXPECT_EQ(values_of(counters), (Values{{"port_out_of_buffer", 2}}));
}

}  // namespace
}  // namespace ipoib::verbs
