#include "tools/ipoibctl/text.h"

#include <fmt/format.h>

#include <map>
#include <vector>

#include "datapath/base/error.h"

namespace ipoib {
namespace {

// As ibstat and the kernel print them.
const std::map<std::string_view, int> kHexDigits = {{"qpn", 6}, {"rc_qpn", 6}, {"mlid", 4}};

const std::map<std::string_view, Row> kColumns = {
    {"guests", {"mac", "addresses", "mtu", "idle_seconds", "hwaddr"}},
    {"queues", {"queue", "cpu", "tx_packets", "tx_bytes", "rx_packets", "rx_bytes", "drops"}},
    {"child list", {"name", "parent", "pkey", "mode", "mtu", "carrier", "netns"}},
    {"neigh show", {"addresses", "mac", "lid", "hwaddr"}},
    {"peers",
     {"address", "mac", "frames", "bytes", "drops", "marks", "backlog", "backlog_bytes",
      "mean_delay_us"}},
    {"ports",
     {"hca", "state", "physical_state", "rate_gbps", "base_lid", "sm_lid", "port_guid",
      "link_layer", "mtu"}},
    {"paths", {"gid", "state", "lid", "sl", "mtu", "rate_gbps", "reason"}},
    {"groups", {"address", "mgid", "state", "membership", "mlid", "mtu", "reason"}},
    {"conns", {"address", "gid", "qpn", "direction", "state", "cm", "mtu", "packets", "reason"}}};

std::string scalar_text(const Json& value) {
  if (value.is_null()) return "-";
  if (value.is_number_float()) return fmt::format("{:g}", value.get<double>());
  return printable(value.is_string() ? value.get<std::string>() : value.dump());
}

std::string table(const Row& keys, const Json& report) {
  std::vector<Row> rows = {keys};
  for (std::string& heading : rows.front()) {
    for (char& letter : heading) letter = static_cast<char>(std::toupper(letter));
    heading = paint(Style::kBold, heading);
  }
  for (const Json& entry : report) {
    Row& row = rows.emplace_back();
    for (const std::string& key : keys) row.push_back(cell(entry, key));
  }
  return align(rows);
}

std::string counters(const Json& report) {
  std::vector<Row> rows;
  for (const auto& item : report.items()) {
    rows.push_back({printable(item.key()), scalar_text(item.value())});
  }
  return align(rows);
}

bool is_elsewhere(const Json& row) { return row.contains("netns") && !cell(row, "netns").empty(); }

std::string interface(const Json& report) {
  const auto field = [&](const std::string& key) { return cell(report, key); };
  const bool has_carrier = report.value("carrier", false);
  std::string text = fmt::format(
      "{}: {} mode, mtu {}, {}\n", paint(Style::kBold, field("name")), field("mode"), field("mtu"),
      has_carrier ? paint(Style::kGreen, "carrier") : paint(Style::kRed, "NO CARRIER"));
  if (is_elsewhere(report)) text += fmt::format("    netns {}\n", field("netns"));
  if (!has_carrier) text += fmt::format("    reason {}\n", field("reason"));
  text += fmt::format("    hwaddr {}\n", field("hwaddr"));
  text += fmt::format("    hca {} guid {} lid {} pkey {} qpn {}\n", field("hca"), field("guid"),
                      field("lid"), field("pkey"), field("qpn"));
  text += fmt::format("    cm {}: {}\n", field("cm"), field("cm_reason"));
  text += fmt::format("    mac {} poll {} queues {} send-queue {} recv-queue {} pid {}\n",
                      field("mac"), field("poll"), field("queues"), field("send_queue"),
                      field("recv_queue"), field("pid"));
  if (report.contains("host_rings")) {
    text += fmt::format("    host-rings {} back-pressure {}\n", field("host_rings"),
                        report.value("back_pressure", false) ? "on" : "off");
  }
  return text;
}

}  // namespace

std::string cell(const Json& object, const std::string& key) {
  const Json value = object.value(key, Json());
  if (value.is_number_unsigned() && kHexDigits.contains(key)) {
    return fmt::format("0x{:0{}x}", value.get<uint64_t>(), kHexDigits.at(key));
  }
  if (!value.is_array()) return scalar_text(value);
  std::string list;
  for (const Json& item : value) list += (list.empty() ? "" : ",") + scalar_text(item);
  return list.empty() ? "-" : list;
}

std::string title_of(const Json& row) {
  return (is_elsewhere(row) ? cell(row, "netns") + '/' : "") + cell(row, "name");
}

std::string to_json_line(const Json& report) {
  return report.dump(-1, ' ', true, Json::error_handler_t::replace) + '\n';
}

std::string to_text(std::string_view command, const Json& report) {
  if (command == "stats") return counters(report);
  if (command == "ports" && report.empty()) return "This machine has no RDMA adapter.\n";
  if (command != "show") return table(kColumns.at(command), report);
  std::string text;
  for (const Json& entry : report) text += interface(entry);
  return text;
}

}  // namespace ipoib
