#include "tools/ipoibd/reports.h"

#include <unistd.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "datapath/base/error.h"
#include "datapath/hca/verbs/failed_calls.h"
#include "tools/ipoibd/config_file.h"
#include "tools/ipoibd/live_settings.h"
#include "tools/ipoibd/table_use.h"

namespace ipoib {
namespace {

using Json = nlohmann::ordered_json;
using ipoib::name_of;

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

std::string_view name_of(Reachability path) {
  if (path == Reachability::kReady) return "ready";
  return path == Reachability::kResolving ? "resolving" : "failed";
}

std::string_view state_of(const Group& group) {
  if (!group.is_wanted && !group.sent_at) return "leaving";
  if (group.progress() == Reachability::kReady) return "joined";
  return group.progress() == Reachability::kResolving ? "joining" : "failed";
}

// A key is always there, and null while its value is not known.
Json when(bool is_known, Json value) { return is_known ? std::move(value) : Json(); }

// What `copy` makes of each of the entries.
template <typename Entries, typename Copy>
auto copy_each(const Entries& entries, Copy copy) {
  std::vector<decltype(copy(*entries.begin()))> copies;
  copies.reserve(entries.size());
  std::ranges::transform(entries, std::back_inserter(copies), copy);
  return copies;
}

Json to_json(const std::vector<IpAddress>& addresses) {
  return copy_each(addresses, [](const IpAddress& ip) { return to_string(ip); });
}

std::optional<IpAddress> address_of(const Interface& interface, const Mac& peer) {
  const Neighbour* neighbour = interface.neighbours().find(peer);
  if (neighbour == nullptr || neighbour->ips.empty()) return std::nullopt;
  return std::ranges::min(neighbour->ips);
}

// What `show`, `health` and a child need of the Interface.
struct Summary {
  Mode mode;
  bool is_up;
  Mac mac;
  size_t mtu;
  LinkAddress address;
  std::string hca;
  PortInfo port;
  Pkey pkey;
  bool has_pkey;
  // Empty with carrier.
  std::string reason;
  bool is_joining;
  size_t group_mtu;
  std::string_view cm;
  std::string cm_reason;
};

Summary summarize(const Subject& subject) {
  return subject.driver.with_interface([&](const Interface& interface) {
    const ControlPlane& control = interface.control();
    const Group* group = control.groups().broadcast();
    const MemberRecord* joined = control.broadcast();
    const CmAgent& cm = interface.cm();
    return Summary{.mode = interface.mode(),
                   .is_up = interface.host().is_up,
                   .mac = interface.host().mac,
                   .mtu = interface.host().mtu,
                   .address = interface.address(),
                   .hca = interface.adapter_name(),
                   .port = control.port().info,
                   .pkey = control.pkey(),
                   .has_pkey = control.has_pkey(),
                   .reason = subject.is_programs_port && !interface.host().is_up
                                 ? "its program has set the link down"
                                 : control.why_no_carrier(),
                   .is_joining = group != nullptr && joined == nullptr && group->problem.empty(),
                   .group_mtu = joined != nullptr ? decode_mtu(joined->mtu.code) : 0,
                   .cm = cm.supports_connections() ? name_of(cm.standard_transport()) : "none",
                   .cm_reason = cm.explain_reach()};
  });
}

Json show(const Subject& subject) {
  const Summary link = summarize(subject);
  // A script that reads of carrier here must find it on the interface too.
  subject.front.catch_up();
  Json report;
  report["name"] = subject.status.place.name;
  report["mode"] = name_of(link.mode);
  report["mtu"] = link.mtu;
  report["carrier"] = link.reason.empty();
  report["reason"] = link.reason;
  report["hwaddr"] = to_string(link.address);
  report["guid"] = to_string(link.port.gid.guid());
  report["lid"] = raw(link.port.lid);
  report["pkey"] = to_string(link.pkey);
  report["up"] = link.is_up;
  report["mac"] = to_string(link.mac);
  report["hca"] = link.hca;
  report["gid"] = to_string(link.port.gid);
  report["qpn"] = raw(link.address.id.qpn);
  report["sm_lid"] = raw(link.port.sm_lid);
  report["cm"] = link.cm;
  report["cm_reason"] = link.cm_reason;
  report["poll"] = name_of(subject.options.poll);
  report["send_queue"] = subject.config.datapath.send_depth;
  report["recv_queue"] = subject.config.datapath.datagram_receive_depth;
  report["queues"] = subject.options.queues;
  report["pinned_bytes"] = subject.options.soft_fabric() ? 0 : subject.driver.pinned().at_start;
  const HostQueue::Rings rings =
      subject.driver.with_queue(0, [](Queue& /*queue*/, FrontQueue& host) { return host.rings(); });
  report["host_rings"] = rings.count;
  report["back_pressure"] = rings.push_back;
  const uint32_t speed = subject.driver.with_interface([](Interface& it) { return it.speed(); });
  report["speed_mbps"] = when(speed != 0, speed);
  report["pid"] = ::getpid();
  return report;
}

Json stats(const Subject& subject) {
  size_t backlog = 0;
  size_t buffers = 0;
  uint64_t host_drops = subject.front.host_queue_drops();
  Counters counters = subject.driver.with_interface(
      [](const Interface& interface) { return interface.counters(); });
  for (unsigned index = 0; index < subject.driver.queue_count(); ++index) {
    subject.driver.with_queue(index, [&](Queue& queue, FrontQueue& host) {
      backlog += queue.backlog();
      buffers += queue.datapath().pool().in_use();
      counters += queue.counters();
      host_drops += host.missed_frames();
    });
  }
  counters.add(Count::kFailedAdapterCalls, verbs::failed_calls());
  Json report;
  report["tx_backlog"] = backlog;
  report["tx_buffers_in_use"] = buffers;
  for (const auto& [name, value] : counters.list()) report[std::string(name)] = value;
  report["tx_drop_host_queue"] = host_drops;
  for (const auto& [key, value] : subject.port_counters.read()) report[key] = value;
  return report;
}

Json queues(const Subject& subject) {
  Json rows = Json::array();
  for (unsigned index = 0; index < subject.driver.queue_count(); ++index) {
    const auto [counters, cpu, thread] =
        subject.driver.with_queue(index, [](Queue& queue, FrontQueue& /*host*/) {
          return std::tuple(queue.counters(), ::sched_getcpu(), ::gettid());
        });
    Json& row = rows.emplace_back();
    row["queue"] = index;
    row["cpu"] = cpu;
    row["thread"] = thread;
    for (const Count count :
         {Count::kTxPackets, Count::kTxBytes, Count::kRxPackets, Count::kRxBytes}) {
      row[std::string(name_of(count))] = counters[count];
    }
    row["drops"] = counters.total_drops();
  }
  return rows;
}

Json guests(const Subject& subject) {
  Json rows = Json::array();
  for (const Endpoint& guest : subject.driver.with_interface(
           [](const Interface& interface) { return interface.endpoints().guests(); })) {
    if (!guest.has_queue_pair()) continue;
    Json& row = rows.emplace_back();
    row["mac"] = to_string(guest.mac);
    row["addresses"] = to_json(guest.addresses.confirmed);
    row["mtu"] = std::min(guest.mtu, subject.status.mtu);
    row["idle_seconds"] = (clock_now() - guest.heard_at) / 1s;
    row["hwaddr"] = to_string(guest.address);
    row["qpn"] = raw(guest.address.id.qpn);
    row["queue"] = guest.queue;
  }
  return rows;
}

Json neigh(const Subject& subject) {
  const auto neighbours = subject.driver.with_interface([](const Interface& interface) {
    return copy_each(interface.neighbours().entries(), [](const Neighbour* neighbour) {
      return std::tuple(neighbour->mac, neighbour->address, neighbour->lid, neighbour->ips);
    });
  });
  Json rows = Json::array();
  for (const auto& [mac, address, lid, ips] : neighbours) {
    Json& row = rows.emplace_back();
    row["addresses"] = to_json(ips);
    row["mac"] = to_string(mac);
    row["hwaddr"] = to_string(address);
    row["gid"] = to_string(address.id.gid);
    row["qpn"] = raw(address.id.qpn);
    row["lid"] = when(lid.has_value(), raw(lid.value_or(Lid{})));
    row["accepts_rc"] = address.accepts_rc;
  }
  return rows;
}

struct PeerRow {
  Hop::Totals totals{};
  size_t backlog = 0;
  size_t backlog_bytes = 0;
  // Empty for a peer that the link knows only by its MAC.
  std::optional<IpAddress> address{};
};

// By MAC and, where that says too little, address. Each is of all queues and endpoints together.
std::map<std::pair<Mac, IpAddress>, PeerRow> copy_peers(const Subject& subject) {
  std::map<std::pair<Mac, IpAddress>, PeerRow> rows;
  for (unsigned index = 0; index < subject.driver.queue_count(); ++index) {
    const auto hops = subject.driver.with_queue(index, [](Queue& queue, FrontQueue& /*host*/) {
      return copy_each(queue.hops().entries(), [](const auto& entry) {
        const auto& [key, hop] = entry;
        return std::pair(key, PeerRow{hop.totals, hop.backlog.packets, hop.backlog.bytes});
      });
    });
    for (const auto& [key, hop] : hops) {
      if (hop.totals.frames + hop.totals.drops + hop.backlog == 0) continue;
      PeerRow& row = rows[{key.mac, key.ip}];
      row.totals += hop.totals;
      row.backlog += hop.backlog;
      row.backlog_bytes += hop.backlog_bytes;
    }
  }
  subject.driver.with_interface([&](const Interface& interface) {
    for (auto& [key, row] : rows) {
      row.address = NextHop::is_named_by(key.first) ? address_of(interface, key.first) : key.second;
    }
  });
  return rows;
}

Json peers(const Subject& subject) {
  Json rows = Json::array();
  for (const auto& [key, peer] : copy_peers(subject)) {
    Json& row = rows.emplace_back();
    row["address"] = peer.address ? Json(to_string(*peer.address)) : Json();
    row["mac"] = to_string(key.first);
    row["frames"] = peer.totals.frames;
    row["bytes"] = peer.totals.bytes;
    row["drops"] = peer.totals.drops;
    row["marks"] = peer.totals.marks;
    row["backlog"] = peer.backlog;
    row["backlog_bytes"] = peer.backlog_bytes;
    row["delay_us"] = peer.totals.delay / 1us;
    row["mean_delay_us"] = peer.totals.delay / 1us / std::max<uint64_t>(peer.totals.frames, 1);
  }
  return rows;
}

Json paths(const Subject& subject) {
  const auto paths = subject.driver.with_interface([](const Interface& interface) {
    return copy_each(interface.control().paths().entries(), [](const auto& entry) {
      const auto& [gid, path] = entry;
      return std::tuple(gid, path.state, path.record, path.problem);
    });
  });
  Json rows = Json::array();
  for (const auto& [gid, state, record, problem] : paths) {
    const bool is_ready = state == Reachability::kReady;
    Json& row = rows.emplace_back();
    row["gid"] = to_string(gid);
    row["state"] = name_of(state);
    row["lid"] = when(is_ready, raw(record.destination_lid));
    row["sl"] = when(is_ready, record.service_level);
    row["mtu"] = when(is_ready, decode_mtu(record.mtu.code));
    row["rate_gbps"] = when(is_ready, decode_rate(record.rate.code));
    row["reason"] = problem;
    row["queue"] = 0;
  }
  return rows;
}

Json groups(const Subject& subject) {
  const auto groups = subject.driver.with_interface([](const Interface& interface) {
    return copy_each(interface.control().groups().entries(), [](const auto& entry) {
      const auto& [mgid, group] = entry;
      const bool is_joined = group.state() == Reachability::kReady;
      return std::tuple(mgid, group.address, state_of(group), is_joined, group.is_wanted,
                        group.record, group.problem);
    });
  });
  Json rows = Json::array();
  for (const auto& [mgid, address, state, is_joined, is_wanted, record, problem] : groups) {
    Json& row = rows.emplace_back();
    row["address"] = to_string(address);
    row["mgid"] = to_string(mgid);
    row["state"] = state;
    row["membership"] = is_wanted ? "full" : "send-only";
    row["mlid"] = when(is_joined, raw(record.mlid));
    row["mtu"] = when(is_joined, decode_mtu(record.mtu.code));
    row["reason"] = problem;
  }
  return rows;
}

struct ConnectionRow {
  uint32_t id;
  unsigned queue;
  PeerId peer;
  bool is_outbound;
  Connection::State state;
  CmTransport transport;
  size_t mtu;
  std::optional<Qpn> qpn;
  uint64_t packets;
  std::string problem;
  std::optional<IpAddress> address{};
};

std::vector<ConnectionRow> copy_connections(const Subject& subject) {
  std::vector<ConnectionRow> rows;
  for (unsigned index = 0; index < subject.driver.queue_count(); ++index) {
    subject.driver.with_queue(index, [&](Queue& queue, FrontQueue& /*host*/) {
      for (const auto& [id, each] : queue.connections().entries()) {
        const RcChannel* channel = each.channel;
        rows.push_back({id, index, each.peer, each.is_outbound, each.state, each.cm_peer.transport,
                        each.mtu, channel != nullptr ? std::optional(channel->qpn()) : std::nullopt,
                        channel != nullptr ? channel->sent() + channel->received() : 0,
                        each.problem});
      }
    });
  }
  std::ranges::sort(rows, {},
                    [](const ConnectionRow& row) { return std::pair(row.queue, row.id); });
  subject.driver.with_interface([&](const Interface& interface) {
    for (ConnectionRow& row : rows) row.address = address_of(interface, peer_mac(row.peer));
  });
  return rows;
}

Json conns(const Subject& subject) {
  Json rows = Json::array();
  for (const ConnectionRow& connection : copy_connections(subject)) {
    Json& row = rows.emplace_back();
    row["address"] = connection.address ? Json(to_string(*connection.address)) : Json();
    row["gid"] = to_string(connection.peer.gid);
    row["qpn"] = raw(connection.peer.qpn);
    row["direction"] = connection.is_outbound ? "out" : "in";
    row["state"] = name_of(connection.state);
    row["cm"] = name_of(connection.transport);
    row["mtu"] = when(connection.mtu != 0, connection.mtu);
    row["rc_qpn"] = connection.qpn ? Json(raw(*connection.qpn)) : Json();
    row["packets"] = connection.packets;
    row["reason"] = connection.problem;
    row["queue"] = connection.queue;
  }
  return rows;
}

Json showconf(const Subject& subject) {
  Json report;
  std::istringstream text(to_config_text(live_options(subject)));
  for (std::string line; std::getline(text, line);) report["lines"].push_back(line);
  return report;
}

// What `doctor` needs beyond `show`.
Json health(const Subject& subject) {
  const Summary link = summarize(subject);
  Json report;
  report["has_tap"] = subject.options.front == FrontKind::kTap;
  report["port_active"] = link.port.active;
  report["port_remedy"] = link.port.remedy;
  report["has_pkey"] = link.has_pkey;
  report["is_joining"] = link.is_joining;
  report["group_mtu"] = link.group_mtu;
  report["tables"] = copy_each(read_table_use(subject.driver), [](const TableUse& use) {
    return Json{{"table", use.table}, {"used", use.used}, {"limit", use.limit}};
  });
  return report;
}

// Whether a probe for the peer has a source address. The host does not answer for a bridge port's
// own addresses, unless the bridge has them too.
bool has_source_for(const Interface& interface, const IpAddress& peer) {
  const HostState& host = interface.host();
  return !peer.is_v6() || closest_to(peer, interface.endpoints().host().addresses.confirmed) ||
         (!host.is_bridge_port && closest_to(peer, host.addresses));
}

constexpr std::array<std::pair<std::string_view, Json (*)(const Subject&)>, 11> kReports = {
    {{"show", show},
     {"stats", stats},
     {"guests", guests},
     {"neigh", neigh},
     {"peers", peers},
     {"queues", queues},
     {"paths", paths},
     {"groups", groups},
     {"conns", conns},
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
  const Summary link = summarize(subject);
  // A flag has no value. The mode comes before the MTU, which depends on it.
  Json inherited;
  inherited["--hca"] = link.hca;
  inherited["--mode"] = name_of(link.mode);
  if (options.soft_fabric()) inherited["--guid"] = to_string(link.port.gid.guid());
  if (options.gid_index) inherited["--gid-index"] = std::to_string(*options.gid_index);
  if (options.refuses_connections) inherited["--datagram-only"] = nullptr;
  if (options.traffic_class) inherited["--traffic-class"] = std::to_string(*options.traffic_class);
  if (options.service_level) inherited["--service-level"] = std::to_string(*options.service_level);
  if (options.avoids_srq) inherited["--no-srq"] = nullptr;
  if (const auto mtu = live_options(subject).mtu) inherited["--mtu"] = std::to_string(*mtu);
  if (options.send_queue) inherited["--send-queue"] = std::to_string(*options.send_queue);
  if (options.receive_queue) inherited["--recv-queue"] = std::to_string(*options.receive_queue);
  inherited["--log-level"] = name_of(options.log_level);
  return encode({{"family", family}, {"options", inherited}});
}

std::string make_sm_report(SaProbe::Result probe) {
  return encode(
      {{"pending", probe.is_pending},
       {"microseconds", when(probe.round_trip.has_value(), probe.round_trip.value_or(0s) / 1us)}});
}

std::string reach_peer(const Subject& subject, const IpAddress& peer, TimePoint now) {
  const Summary link = summarize(subject);
  if (!link.reason.empty()) throw Error(link.reason);
  Json report = {{"now", now.time_since_epoch().count()}, {"heard_at", 0}};
  report["has_source"] = subject.driver.with_interface(
      [&](const Interface& interface) { return has_source_for(interface, peer); });
  std::optional<Neighbour> neighbour;
  const auto [state, path, problem] = subject.driver.with_interface([&](Interface& interface) {
    const Neighbour* known = interface.neighbours().find(peer);
    if (known == nullptr) return std::tuple<Reachability, PathRecord, std::string>();
    neighbour = *known;
    const Path& found = interface.control().paths().resolve(known->address.id.gid, now);
    return std::tuple(found.state, found.record, found.problem);
  });
  if (!neighbour) return encode(report);
  report["heard_at"] = neighbour->heard_at.time_since_epoch().count();
  report["gid"] = to_string(neighbour->address.id.gid);
  report["path"] = name_of(state);
  report["reason"] = problem;
  if (state != Reachability::kReady) return encode(report);
  report["lid"] = raw(path.destination_lid);
  report["mtu"] = std::min(decode_mtu(path.mtu.code), link.group_mtu) - kIpoibHeaderSize;
  if (link.mode != Mode::kConnected) return encode(report);

  const auto connection =
      subject.driver.with_queue(0, [&, &record = path](Queue& queue, FrontQueue& /*host*/) {
        uint32_t id = 0;
        const Connection* opened =
            queue.connections().connect(id, link.address.id.qpn, neighbour->address, record, now);
        return opened != nullptr ? std::optional(*opened) : std::nullopt;
      });
  report["connection"] = connection ? name_of(connection->state) : "failed";
  report["reason"] = connection ? connection->problem : "we have all that we can hold";
  if (connection) report["mtu"] = connection->mtu;
  return encode(report);
}

}  // namespace ipoib
