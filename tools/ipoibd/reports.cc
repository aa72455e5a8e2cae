#include "tools/ipoibd/reports.h"

#include <unistd.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "datapath/base/error.h"
#include "datapath/os/poller.h"
#include "tools/ipoibd/config_file.h"
#include "tools/ipoibd/live_settings.h"

namespace ipoib {
namespace {

using Json = nlohmann::ordered_json;

std::string_view name_of(Connection::State state) {
  switch (state) {
    case Connection::State::kConnecting: return "connecting";
    case Connection::State::kAccepting: return "accepting";
    case Connection::State::kEstablished: return "established";
    case Connection::State::kClosing: return "closing";
    case Connection::State::kFailed: break;
  }
  return "failed";
}

std::string_view state_of(const Path& path) {
  if (path.state == Reachability::kReady) return "ready";
  return path.state == Reachability::kResolving ? "resolving" : "failed";
}

std::string_view state_of(const Group& group) {
  if (!group.is_wanted && !group.sent_at) return "leaving";
  if (group.state() == Reachability::kReady) return "joined";
  return group.state() == Reachability::kResolving ? "joining" : "failed";
}

// A key is always there, and null while its value is not known.
Json when(bool is_known, Json value) { return is_known ? std::move(value) : Json(); }

Json show(const Subject& subject) {
  const Link& link = subject.link;
  const LocalPort& port = link.control().port();
  Json report;
  report["name"] = subject.front.place().name;
  report["mode"] = name_of(link.mode());
  report["mtu"] = link.host().mtu;
  report["carrier"] = link.has_carrier();
  report["reason"] = link.control().why_no_carrier();
  report["hwaddr"] = to_string(link.address());
  report["guid"] = to_string(port.info.gid.guid());
  report["lid"] = raw(port.info.lid);
  report["pkey"] = to_string(link.control().pkey());
  report["up"] = link.host().is_up;
  report["mac"] = to_string(link.host().mac);
  report["hca"] = port.adapter.name();
  report["gid"] = to_string(port.info.gid);
  report["qpn"] = raw(link.address().id.qpn);
  report["sm_lid"] = raw(port.info.sm_lid);
  const ConnectionTable& connections = link.control().connections();
  report["cm"] =
      link.datapath().supports_connections() ? name_of(connections.standard_transport()) : "none";
  report["cm_reason"] = connections.explain_reach();
  report["poll"] = name_of(subject.options.poll);
  report["send_queue"] = subject.config.datapath.send_depth;
  report["recv_queue"] = subject.config.datapath.datagram_receive_depth;
  report["queues"] = subject.options.queues;
  report["pid"] = ::getpid();
  return report;
}

Json stats(const Subject& subject) {
  size_t backlog = 0;
  size_t buffers = 0;
  Counters counters;
  subject.visit_each_queue([&](const Link& link) {
    backlog += link.backlog();
    buffers += link.datapath().pool().in_use();
    counters += link.counters();
  });
  Json report;
  report["tx_backlog"] = backlog;
  report["tx_buffers_in_use"] = buffers;
  for (const auto& [name, value] : counters.list()) report[std::string(name)] = value;
  report["tx_drop_host_queue"] = subject.front.host_queue_drops();
  return report;
}

Json queues(const Subject& subject) {
  Json rows = Json::array();
  subject.visit_each_queue([&](const Link& link) {
    const Counters& counters = link.counters();
    Json& row = rows.emplace_back();
    row["queue"] = link.control().port().queue.index;
    row["cpu"] = ::sched_getcpu();
    row["thread"] = ::gettid();
    for (const Count count :
         {Count::kTxPackets, Count::kTxBytes, Count::kRxPackets, Count::kRxBytes}) {
      row[std::string(name_of(count))] = counters[count];
    }
    row["drops"] = counters.total_drops();
  });
  return rows;
}

Json guests(const Subject& subject) {
  Json rows = Json::array();
  for (const Endpoint& guest : subject.link.endpoints().guests()) {
    if (guest.channel == nullptr) continue;
    Json& row = rows.emplace_back();
    row["mac"] = to_string(guest.mac);
    row["addresses"] = Json::array();
    for (const IpAddress& ip : guest.study.confirmed) row["addresses"].push_back(to_string(ip));
    row["mtu"] = std::min(guest.mtu, subject.link.host().mtu);
    row["idle_seconds"] = (clock_now() - guest.heard_at) / 1s;
    row["hwaddr"] = to_string(guest.address);
    row["qpn"] = raw(guest.address.id.qpn);
  }
  return rows;
}

Json neigh(const Subject& subject) {
  Json report = Json::array();
  for (const Neighbour* neighbour : subject.link.neighbours().entries()) {
    Json& row = report.emplace_back();
    row["addresses"] = Json::array();
    for (const IpAddress& ip : neighbour->ips) row["addresses"].push_back(to_string(ip));
    row["mac"] = to_string(neighbour->mac);
    row["hwaddr"] = to_string(neighbour->address);
    row["gid"] = to_string(neighbour->address.id.gid);
    row["qpn"] = raw(neighbour->address.id.qpn);
    row["lid"] = when(neighbour->lid.has_value(), raw(neighbour->lid.value_or(Lid{})));
    row["accepts_rc"] = neighbour->address.accepts_rc;
  }
  return report;
}

// One report from what each queue adds to it.
template <void (*kAddRows)(Json&, const Link&)>
Json of_all_queues(const Subject& subject) {
  Json report = Json::array();
  subject.visit_each_queue([&](const Link& link) { kAddRows(report, link); });
  return report;
}

void add_paths(Json& report, const Link& link) {
  for (const auto& [gid, path] : link.control().paths().entries()) {
    const bool is_ready = path.state == Reachability::kReady;
    Json& row = report.emplace_back();
    row["gid"] = to_string(gid);
    row["state"] = state_of(path);
    row["lid"] = when(is_ready, raw(path.record.destination_lid));
    row["sl"] = when(is_ready, path.record.service_level);
    row["mtu"] = when(is_ready, decode_mtu(path.record.mtu.code));
    row["rate_gbps"] = when(is_ready, decode_rate(path.record.rate.code));
    row["reason"] = path.problem;
    row["queue"] = link.control().port().queue.index;
  }
}

Json groups(const Subject& subject) {
  Json report = Json::array();
  for (const auto& [mgid, group] : subject.link.control().groups().entries()) {
    const bool is_joined = group.state() == Reachability::kReady;
    Json& row = report.emplace_back();
    row["address"] = to_string(group.address);
    row["mgid"] = to_string(mgid);
    row["state"] = state_of(group);
    row["membership"] = group.is_wanted ? "full" : "send-only";
    row["mlid"] = when(is_joined, raw(group.record.mlid));
    row["mtu"] = when(is_joined, decode_mtu(group.record.mtu.code));
    row["reason"] = group.problem;
  }
  return report;
}

void add_connections(Json& report, const Link& link) {
  for (const auto& [id, connection] : link.control().connections().entries()) {
    const RcChannel* channel = connection.channel;
    const Neighbour* neighbour = link.neighbours().find(peer_mac(connection.peer));
    Json& row = report.emplace_back();
    row["address"] = neighbour != nullptr && !neighbour->ips.empty()
                         ? Json(to_string(std::ranges::min(neighbour->ips)))
                         : Json();
    row["gid"] = to_string(connection.peer.gid);
    row["qpn"] = raw(connection.peer.qpn);
    row["direction"] = connection.is_outbound ? "out" : "in";
    row["state"] = name_of(connection.state);
    row["cm"] = name_of(connection.cm_peer.transport);
    row["mtu"] = when(connection.mtu != 0, connection.mtu);
    row["rc_qpn"] = channel != nullptr ? Json(raw(channel->qpn())) : Json();
    row["packets"] = channel != nullptr ? channel->sent() + channel->received() : 0;
    row["reason"] = connection.problem;
    row["queue"] = link.control().port().queue.index;
  }
}

Json showconf(const Subject& subject) {
  Json report;
  std::istringstream text(to_config_text(live_options(subject)));
  for (std::string line; std::getline(text, line);) report["lines"].push_back(line);
  return report;
}

// What `doctor` needs beyond `show`.
Json health(const Subject& subject) {
  const ControlPlane& control = subject.link.control();
  const Group* broadcast = control.groups().broadcast();
  Json report;
  report["has_tap"] = subject.options.front == FrontKind::kTap;
  report["port_active"] = control.port().info.active;
  report["port_remedy"] = control.port().info.remedy;
  report["has_pkey"] = control.has_pkey();
  report["is_joining"] =
      broadcast != nullptr && !broadcast->is_attached && broadcast->problem.empty();
  report["group_mtu"] = control.broadcast() != nullptr ? decode_mtu(broadcast->record.mtu.code) : 0;
  return report;
}

constexpr std::array<std::pair<std::string_view, Json (*)(const Subject&)>, 10> kReports = {
    {{"show", show},
     {"stats", stats},
     {"guests", guests},
     {"neigh", neigh},
     {"queues", queues},
     {"paths", of_all_queues<add_paths>},
     {"groups", groups},
     {"conns", of_all_queues<add_connections>},
     {"showconf", showconf},
     {"health", health}}};

// An interface can be renamed to bytes that are not UTF-8.
std::string encode(const Json& report) {
  return report.dump(-1, ' ', true, Json::error_handler_t::replace);
}

}  // namespace

std::optional<std::string> make_report(std::string_view name, const Subject& subject) {
  for (const auto& [known, make] : kReports) {
    if (known == name) return encode(make(subject));
  }
  return std::nullopt;
}

std::string make_lineage_report(const Subject& subject, std::string_view family) {
  const Options& options = subject.options;
  if (options.front != FrontKind::kTap) {
    throw Error("a link with no TAP has no children; start another with ipoibctl up and --pkey");
  }
  const LocalPort& port = subject.link.control().port();
  // A flag has no value. The mode comes before the MTU, which depends on it.
  Json inherited;
  inherited["--hca"] = port.adapter.name();
  inherited["--mode"] = name_of(subject.link.mode());
  if (options.soft_fabric()) inherited["--guid"] = to_string(port.info.gid.guid());
  if (options.gid_index) inherited["--gid-index"] = std::to_string(*options.gid_index);
  if (options.refuses_connections) inherited["--datagram-only"] = nullptr;
  if (options.avoids_srq) inherited["--no-srq"] = nullptr;
  if (const auto mtu = live_options(subject).mtu) inherited["--mtu"] = std::to_string(*mtu);
  if (options.send_queue) inherited["--send-queue"] = std::to_string(*options.send_queue);
  if (options.receive_queue) inherited["--recv-queue"] = std::to_string(*options.receive_queue);
  inherited["--log-level"] = name_of(options.log_level);
  return encode({{"family", family}, {"options", inherited}});
}

std::string make_sm_report(const SaProbe& probe) {
  const auto round_trip = probe.is_pending() ? std::nullopt : probe.round_trip();
  return encode({{"pending", probe.is_pending()},
                 {"microseconds", when(round_trip.has_value(), round_trip.value_or(0s) / 1us)}});
}

std::string reach_peer(const Subject& subject, const IpAddress& peer, TimePoint now) {
  Link& link = subject.link;
  ControlPlane& control = link.control();
  if (control.broadcast() == nullptr) throw Error(control.why_no_carrier());
  Json report = {{"now", now.time_since_epoch().count()}, {"heard_at", 0}};
  const Neighbour* neighbour = link.neighbours().find(peer);
  if (neighbour == nullptr) return encode(report);
  report["heard_at"] = neighbour->heard_at.time_since_epoch().count();
  const LinkAddress address = neighbour->address;
  report["gid"] = to_string(address.id.gid);

  const Path& path = control.paths().resolve(address.id.gid, now);
  report["path"] = state_of(path);
  report["reason"] = path.problem;
  if (path.state != Reachability::kReady) return encode(report);
  report["lid"] = raw(path.record.destination_lid);
  report["mtu"] =
      decode_mtu(std::min(path.record.mtu.code, control.broadcast()->mtu.code)) - kIpoibHeaderSize;
  if (link.mode() != Mode::kConnected) return encode(report);

  const Connection* connection =
      control.connections().connect(link.address().id.qpn, address, path, now);
  report["connection"] = connection != nullptr ? name_of(connection->state) : "failed";
  report["reason"] = connection != nullptr ? connection->problem : "we have all that we can hold";
  if (connection != nullptr) report["mtu"] = connection->mtu;
  return encode(report);
}

}  // namespace ipoib
