#include "datapath/hca/verbs/port_counters.h"

#include <fmt/format.h>

#include <array>

#include "datapath/base/number.h"

namespace ipoib::verbs {
namespace {

std::optional<uint64_t> read_number(const FileDescriptor& directory, const std::string& path) {
  const FileDescriptor file(::openat(directory.get(), path.c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 32> text{};
  if (!file || ::read(file.get(), text.data(), text.size() - 1) <= 0) return std::nullopt;
  const std::string_view line(text.data());
  return parse_number<uint64_t>(line.substr(0, line.find('\n')));
}

}  // namespace

const std::vector<PortCounters::Source>& PortCounters::sources() {
  using enum Kind;
  static const std::vector<Source> kSources = {
      // PortCounters (IBA 16.1.3.5).
      {"port_symbol_error", "counters/symbol_error", kLink},
      {"port_link_error_recovery", "counters/link_error_recovery", kLink},
      {"port_link_downed", "counters/link_downed", kLink},
      {"port_local_link_integrity_errors", "counters/local_link_integrity_errors", kLink},
      {"port_rcv_errors", "counters/port_rcv_errors", kLink},
      {"port_rcv_remote_physical_errors", "counters/port_rcv_remote_physical_errors", kLink},
      {"port_excessive_buffer_overrun_errors", "counters/excessive_buffer_overrun_errors", kLink},
      {"port_xmit_discards", "counters/port_xmit_discards", kOther},
      {"port_xmit_constraint_errors", "counters/port_xmit_constraint_errors", kOther},
      {"port_rcv_constraint_errors", "counters/port_rcv_constraint_errors", kOther},
      // mlx5.
      {"port_out_of_buffer", "hw_counters/out_of_buffer", kNoBuffer},
      {"port_rnr_nak_retry_err", "hw_counters/rnr_nak_retry_err", kNoBuffer},
      {"port_packet_seq_err", "hw_counters/packet_seq_err", kOther},
      {"port_local_ack_timeout_err", "hw_counters/local_ack_timeout_err", kOther},
      // mlx4.
      {"port_rq_num_udsdprd", "hw_counters/rq_num_udsdprd", kNoBuffer},
      {"port_rq_num_rnr", "hw_counters/rq_num_rnr", kNoBuffer},
      {"port_sq_num_rnr", "hw_counters/sq_num_rnr", kNoBuffer},
      {"port_sq_num_to", "hw_counters/sq_num_to", kOther},
      // hfi1.
      {"port_rnrnak", "hw_counters/RnrNak", kNoBuffer},
      {"port_pktdrop", "hw_counters/PktDrop", kOther},
      // irdma.
      {"port_ip4indiscards", "hw_counters/ip4InDiscards", kOther},
      {"port_ip6indiscards", "hw_counters/ip6InDiscards", kOther},
      // rxe.
      {"port_send_rnr_err", "hw_counters/send_rnr_err", kNoBuffer},
      {"port_rcvd_rnr_err", "hw_counters/rcvd_rnr_err", kNoBuffer},
      {"port_rcvd_seq_err", "hw_counters/rcvd_seq_err", kOther}};
  return kSources;
}

PortCounters::PortCounters(std::string_view hca, const std::string& sysfs) {
  const size_t slash = hca.find('/');
  if (slash == std::string_view::npos) return;
  const std::string device = fmt::format("{}/{}", sysfs, hca.substr(0, slash));
  device_ = FileDescriptor(::open(device.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  port_ = hca.substr(slash + 1);
}

std::vector<PortCounters::Reading> PortCounters::read() const {
  std::vector<Reading> readings;
  if (!device_) return readings;
  for (const Source& source : sources()) {
    auto value = read_number(device_, fmt::format("ports/{}/{}", port_, source.file));
    // mlx4 keeps some only for the whole device.
    if (!value) value = read_number(device_, std::string(source.file));
    if (value) readings.push_back({source.key, *value});
  }
  return readings;
}

}  // namespace ipoib::verbs
