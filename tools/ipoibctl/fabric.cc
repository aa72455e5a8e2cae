#include "tools/ipoibctl/fabric.h"

#include <fmt/format.h>

#include <map>

#include "datapath/base/error.h"
#include "datapath/hca/soft/shm/fabric_directory.h"
#include "tools/ipoibctl/fabric_changes.h"
#include "tools/ipoibctl/text.h"

namespace ipoib {
namespace {

using soft::PortIndex;
using soft::Subnet;
using From = soft::Exclusion::From;

// How many live processes sit at each port that has any.
using Occupancy = std::map<PortIndex, unsigned>;

std::string guid_at(Subnet& subnet, PortIndex port) {
  return to_string(Guid{subnet[port].guid.load()});
}

Json describe_ports(Subnet& subnet, const Occupancy& occupancy) {
  Json ports = Json::array();
  for (uint16_t index = 0; index < soft::kMaxPorts; ++index) {
    const PortIndex port{index};
    const bool is_down = subnet[port].cable_pulled != 0;
    // A port that is down stays so for its next daemon.
    if (!is_down && !occupancy.contains(port)) continue;
    ports.push_back({{"guid", guid_at(subnet, port)},
                     {"lid", raw(subnet.lid(port))},
                     {"state", is_down ? "down" : "up"},
                     {"interfaces", occupancy.contains(port) ? occupancy.at(port) : 0}});
  }
  return ports;
}

Json describe_groups(Subnet& subnet, const Occupancy& occupancy) {
  std::map<Gid, Json> by_mgid;
  for (const auto& [port, count] : occupancy) {
    for (const MemberRecord& record : subnet.list_memberships(port)) {
      Json& group = by_mgid[record.mgid];
      if (group.is_null()) {
        group = {{"mgid", to_string(record.mgid)}, {"mlid", raw(soft::mlid_of(record.mgid))},
                 {"pkey", to_string(record.pkey)}, {"mtu", decode_mtu(record.mtu.code)},
                 {"members", Json::array()},       {"senders", Json::array()}};
      }
      const bool receives = (record.join_state & soft::kReceives) != 0;
      group[receives ? "members" : "senders"].push_back(guid_at(subnet, port));
    }
  }
  Json groups = Json::array();
  for (auto& [mgid, group] : by_mgid) groups.push_back(std::move(group));
  return groups;
}

Json describe_exclusions(Subnet& subnet, From kind) {
  Json exclusions = Json::array();
  for (const auto& [pkey, port, from] : subnet.list_exclusions()) {
    if (from != kind) continue;
    Json& row = exclusions.emplace_back(Json::object());
    if (from != From::kLocalHeaders) row["pkey"] = to_string(pkey);
    row["guid"] = port ? Json(guid_at(subnet, *port)) : Json();
  }
  return exclusions;
}

// Each name and setting is as `fabric set` takes it.
Json describe_traits(const soft::Traits& traits) {
  const auto settings = [](const soft::Traits& each) {
    return std::to_array<std::pair<std::string_view, std::string>>(
        {{"congestion", each.is_congested ? "on" : "off"},
         {"hop-limit", std::to_string(each.hop_limit)},
         {"lmc", std::to_string(each.lmc)},
         {"path-mtu", std::to_string(decode_mtu(each.path_mtu))},
         {"port-speed", speed_text(each.port_rate)},
         {"path-speed", each.path_rate != 0 ? speed_text(each.path_rate) : "off"}});
  };
  const auto defaults = settings({});
  Json rows = Json::array();
  for (const auto& [name, setting] : settings(traits)) {
    rows.push_back(
        {{"name", name}, {"setting", setting}, {"default", defaults.at(rows.size()).second}});
  }
  return rows;
}

Json describe_faults(const soft::FaultSettings& settings) {
  Json faults = Json::array();
  for (const soft::FaultInfo& info : soft::kFaults) {
    faults.push_back({{"name", info.name},
                      {"setting", level_text(info.unit, settings.levels[raw(info.fault)])},
                      {"strikes", settings.strikes[raw(info.fault)].load()}});
  }
  return faults;
}

Json describe_discards(const soft::Discards& discards) {
  Json causes = Json::array();
  for (size_t cause = 0; cause < soft::kDiscardNames.size(); ++cause) {
    causes.push_back(
        {{"name", soft::kDiscardNames[cause]}, {"discards", discards.counts[cause].load()}});
  }
  return causes;
}

Json describe(const std::string& name) {
  const soft::FabricVisit visit(name);
  Subnet& subnet = visit.subnet();
  Occupancy occupancy;
  for (const soft::Seat& seat : visit.seats()) ++occupancy[seat.port];
  const Json causes = describe_discards(visit.health().discards);
  uint64_t discards = 0;
  for (const Json& cause : causes) discards += cause.at("discards").get<uint64_t>();
  return {{"name", name},
          {"sm", subnet.sm_off != 0 ? "off" : "on"},
          {"mtu", decode_mtu(subnet.broadcast_mtu())},
          {"rate", rate_text(subnet.limited_rate())},
          {"ports", describe_ports(subnet, occupancy)},
          {"groups", describe_groups(subnet, occupancy)},
          {"exclusions", describe_exclusions(subnet, From::kPartition)},
          {"limited", describe_exclusions(subnet, From::kFullMembership)},
          {"grh_required", describe_exclusions(subnet, From::kLocalHeaders)},
          {"traits", describe_traits(subnet.traits())},
          {"faults", describe_faults(subnet.faults)},
          {"discards", discards},
          {"discard_causes", causes}};
}

std::string word(const Json& row, const char* key) {
  return row.at(key).is_string() ? row.at(key).get<std::string>() : row.at(key).dump();
}

// Nothing if it has no rows.
std::string section(std::string_view heading, const Json& rows,
                    const std::function<std::string(const Json&)>& line_of) {
  std::string lines;
  for (const Json& row : rows) lines += line_of(row);
  return lines.empty() ? lines : fmt::format("\n{}\n{}", heading, lines);
}

std::string lay_out(const Json& fabric) {
  const auto port = [](const Json& row) {
    return fmt::format("{:20}{:6}{:7}{}\n", word(row, "guid"), word(row, "lid"), word(row, "state"),
                       word(row, "interfaces"));
  };
  const auto group = [](const Json& row) {
    return fmt::format("{:#06x}  {:8}{:6}{:<9}{:<9}{}\n", row.at("mlid").get<unsigned>(),
                       word(row, "pkey"), word(row, "mtu"), row.at("members").size(),
                       row.at("senders").size(), word(row, "mgid"));
  };
  const auto whom = [](const Json& row) {
    return (row.at("guid").is_null() ? "every port" : word(row, "guid")) + '\n';
  };
  const auto exclusion = [&](const Json& row) {
    return fmt::format("{:8}{}", word(row, "pkey"), whom(row));
  };
  const auto trait = [](const Json& row) -> std::string {
    if (row.at("setting") == row.at("default")) return "";
    return fmt::format("{:22}{}\n", word(row, "name"), word(row, "setting"));
  };
  const auto fault = [](const Json& row) -> std::string {
    if (row.at("setting") == "off" && row.at("strikes") == 0) return "";
    return fmt::format("{:22}{:11}{}\n", word(row, "name"), word(row, "setting"),
                       word(row, "strikes"));
  };
  const auto cause = [](const Json& row) -> std::string {
    if (row.at("discards") == 0) return "";
    return fmt::format("{:22}{}\n", word(row, "name"), word(row, "discards"));
  };
  const std::string rate = fabric.at("rate") == "off" ? "" : ", rate " + word(fabric, "rate");
  return fmt::format("soft:{}: sm {}, mtu {}{}, discards {}\n", word(fabric, "name"),
                     word(fabric, "sm"), word(fabric, "mtu"), rate, word(fabric, "discards")) +
         section("GUID                LID   STATE  INTERFACES", fabric.at("ports"), port) +
         section("MLID    PKEY    MTU   MEMBERS  SENDERS  MGID", fabric.at("groups"), group) +
         section("PKEY    OFF FOR", fabric.at("exclusions"), exclusion) +
         section("PKEY    LIMITED FOR", fabric.at("limited"), exclusion) +
         section("GRH REQUIRED BY", fabric.at("grh_required"), whom) +
         section("TRAIT                 SETTING", fabric.at("traits"), trait) +
         section("FAULT                 SETTING    STRIKES", fabric.at("faults"), fault) +
         section("CAUSE                 DISCARDS", fabric.at("discard_causes"), cause);
}

}  // namespace

std::string show_fabric(const std::string& name, bool wants_json) {
  const Json fabric = describe(name);
  return wants_json ? fabric.dump() + '\n' : lay_out(fabric);
}

void set_fabric(const std::string& name, const std::vector<std::string>& change) {
  const FabricChange apply = parse_fabric_change(change);
  const soft::FabricVisit visit(name);
  apply(visit.subnet());
  visit.wake_all();
}

}  // namespace ipoib
