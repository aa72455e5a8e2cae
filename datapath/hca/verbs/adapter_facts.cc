#include "datapath/hca/verbs/adapter_facts.h"

#include <fmt/format.h>

#include <filesystem>
#include <fstream>

#include "datapath/hca/verbs/device.h"

namespace ipoib::verbs {
namespace {

std::string first_line(const std::string& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

}  // namespace

AdapterFacts read_adapter_facts(const PortDescription& port) {
  const Device device(port.device, port.number, 0);
  const ibv_device_attr& most = device.attributes;
  ibv_port_attr link{};
  if (ibv_query_port(device.context.get(), port.number, &link) != 0) device.fail("read the port");
  const std::string sysfs = sysfs_directory(*device.context->device);
  const auto yes_if = [](bool is_true) { return is_true ? "yes" : "no"; };
  return {
      .identity = {{"driver", device.driver},
                   {"hca_type", first_line(sysfs + "/hca_type")},
                   {"board_id", first_line(sysfs + "/board_id")},
                   {"firmware", most.fw_ver},
                   {"vendor_id", fmt::format("{:#06x}", most.vendor_id)},
                   {"vendor_part_id", std::to_string(most.vendor_part_id)},
                   {"device_cap_flags", fmt::format("{:#010x}", most.device_cap_flags)},
                   {"virtual_function", yes_if(std::filesystem::exists(sysfs + "/device/physfn"))},
                   {"grh_required", yes_if((link.flags & IBV_QPF_GRH_REQUIRED) != 0)}},
      .limits = {{"max_qp", most.max_qp},
                 {"max_qp_wr", most.max_qp_wr},
                 {"max_sge", most.max_sge},
                 {"max_cqe", most.max_cqe},
                 {"max_srq", most.max_srq},
                 {"max_srq_wr", most.max_srq_wr},
                 {"max_ah", most.max_ah},
                 {"max_mcast_grp", most.max_mcast_grp},
                 {"max_mcast_qp_attach", most.max_mcast_qp_attach},
                 {"max_msg_sz", link.max_msg_sz},
                 {"pkey_tbl_len", link.pkey_tbl_len},
                 {"num_comp_vectors", device.context->num_comp_vectors}}};
}

}  // namespace ipoib::verbs
