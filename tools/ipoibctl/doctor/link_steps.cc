// The steps about the subnet manager and a peer make the daemon send a new question, since its
// tables remember what worked.
#include "tools/ipoibctl/doctor/link_steps.h"

#include <fmt/format.h>

#include <thread>

#include "datapath/base/error.h"
#include "datapath/hca/soft/shm/fabric_directory.h"
#include "datapath/hca/verbs/ports.h"
#include "datapath/os/poller.h"
#include "tools/control/client.h"
#include "tools/ipoibctl/doctor/drops_step.h"
#include "tools/ipoibctl/doctor/host_reader.h"
#include "tools/ipoibctl/doctor/master_steps.h"
#include "tools/ipoibctl/doctor/tables_step.h"
#include "tools/ipoibctl/fabric_changes.h"
#include "tools/ipoibctl/text.h"

namespace ipoib::doctor {
namespace {

// By then the daemon has given up on a silent subnet manager.
constexpr Duration kSaPatience = 5s;
constexpr Duration kConnectionPatience = 10s;
constexpr int kPeerProbes = 3;
constexpr Duration kPeerPatience = 1s;
constexpr std::string_view kSoftPrefix = "soft:";

bool wait_for(const std::function<bool()>& condition, Duration limit) {
  for (const TimePoint end = clock_now() + limit; !condition();) {
    if (clock_now() >= end) return false;
    std::this_thread::sleep_for(10ms);
  }
  return true;
}

class Examination {
 public:
  Examination(std::string name, const std::optional<IpAddress>& peer)
      : name_(std::move(name)), peer_(peer.value_or(IpAddress())) {}

  Finding daemon() {
    daemon_ = control::Client::connect(name_).daemon();
    show_ = ask(name_, "show");
    health_ = ask(name_, "health");
    return ok(fmt::format("process {} of user {} answers", shown("pid"), daemon_.uid));
  }

  Finding privileges() {
    // Its helper could not have made the TAP without it, and the two end together.
    return has_tap() ? ok("CAP_NET_ADMIN") : skipped("a link with no TAP needs none");
  }

  Finding memlock() {
    return is_soft() ? skipped("a soft fabric pins no memory") : check_memlock(daemon_.pid);
  }

  Finding adapter() {
    if (is_soft()) return ok(shown("hca") + ", a soft fabric");
    if (daemon_.uid != ::geteuid() && ::geteuid() != 0) return skipped(only_for_owner());
    for (const verbs::PortDescription& port : verbs::list_ports()) {
      if (port.name() != shown("hca")) continue;
      awaits_sm_ = port.awaits_sm();
      is_roce_ = port.is_roce();
      return ok(fmt::format("{}, {}", port.name(), port.link_layer));
    }
    return skipped(shown("hca") + " is not visible from this network namespace");
  }

  Finding port() {
    if (awaits_sm_) return ok("it has a link");
    if (health_.at("port_active") != true) {
      return blame_fabric(failed("the port is not active", cell(health_, "port_remedy")));
    }
    return ok(fmt::format("active, with LID {}", shown("lid")));
  }

  Finding sm() {
    const std::string remedy = "check that one is running, with sminfo, or start opensm";
    if (awaits_sm_) return failed("no subnet manager has made the port active", remedy);
    if (is_roce_) return skipped("RoCE has no subnet manager");
    ask(name_, "probe-sm");
    Json probe;
    wait_for([&] { return (probe = ask(name_, "sm")).at("pending") == false; }, kSaPatience);
    if (probe.at("microseconds").is_null()) {
      return blame_fabric(failed("the subnet manager does not answer", remedy));
    }
    return ok(fmt::format("LID {} answered in {:.2f} ms", shown("sm_lid"),
                          probe.at("microseconds").get<double>() / 1000));
  }

  Finding pkey() {
    if (health_.at("has_pkey") == true) return ok("the port is in partition " + shown("pkey"));
    return blame_fabric(
        failed("the port is not in partition " + shown("pkey"),
               fmt::format("add port {} to it in the subnet manager's partitions", shown("guid"))));
  }

  Finding interface() {
    if (show_.at("up") != true) {
      return failed("the interface is down",
                    has_tap() ? fmt::format("ip link set {} up", shell_word(name_))
                              : "have its program call rte_eth_dev_set_link_up()");
    }
    return ok(fmt::format("up, in {} mode", shown("mode")));
  }

  Finding broadcast() {
    wait_for([&] { return (health_ = ask(name_, "health")).at("is_joining") == false; },
             kSaPatience);
    show_ = ask(name_, "show");
    if (show_.at("carrier") != true) {
      return blame_fabric(failed_with(shown("reason"), "read the subnet manager's log"));
    }
    return ok("joined, with an MTU of " + cell(health_, "group_mtu"));
  }

  Finding groups() {
    size_t joined = 0;
    for (const Json& group : ask_rows(name_, "groups")) {
      if (group.at("membership") != "full") continue;
      if (group.at("state") == "joined") ++joined;
      if (group.at("state") != "failed") continue;
      return blame_fabric(failed_with(
          fmt::format("cannot join {}: {}", cell(group, "address"), cell(group, "reason")),
          "read the subnet manager's log"));
    }
    return ok(fmt::format("{} joined", joined));
  }

  Finding master(const std::string& name) { return check_master(links(), find_link(name)); }

  Finding membership() { return check_membership(links(), find_link(name_)); }

  Finding mtu() {
    if (has_tap()) {
      if (const auto mismatch = find_mtu_mismatch(links(), find_link(name_))) return *mismatch;
    }
    const size_t fits = health_.at("group_mtu").get<size_t>() - kIpoibHeaderSize;
    const HostLink* master = top_master();
    const std::string detail =
        std::to_string(host_mtu()) + (master != nullptr ? " on " + master->name : "");
    if (is_connected() || host_mtu() <= fits) return ok(detail);
    std::string remedy =
        fmt::format("lower the DPDK port's MTU to {}, or use connected mode", fits);
    if (has_tap()) remedy = fmt::format("ipoibctl set {} mtu auto", shell_word(name_));
    if (master != nullptr) remedy = set_mtu_command(*master, fits);
    return blame_fabric(failed(
        fmt::format("{} is above the {} that the broadcast group carries", detail, fits), remedy));
  }

  Finding route() {
    if (!has_tap()) return skipped("the link has no TAP");
    const HostLink& link = find_link(name_);
    return check_route(links(), link, peer_,
                       read_route_facts(*links().stack_of(link).back(), peer_));
  }

  // ARP can ask from 0.0.0.0. A neighbour solicitation needs an address that the host answers for.
  Finding neighbour() {
    if (peer_.is_v6() && has_tap() && find_link(name_).is_backup) {
      look_at_peer();
      return skipped("a backup slave has no IPv6 address to ask from; name an IPv4 peer");
    }
    const Json asked_at = ask_about_peer("probe").at("now");
    const auto has_answered = [&] { return look_at_peer().at("heard_at") >= asked_at; };
    const std::string question = peer_.is_v6() ? "neighbour discovery" : "ARP";
    for (int probes = 1; !wait_for(has_answered, kPeerPatience); ++probes) {
      if (probes == kPeerProbes) {
        if (way_.at("has_source") == false)
          return skipped("the daemon knows no IPv6 address to ask from; name an IPv4 peer");
        return blame_fabric(
            failed(fmt::format("{} does not answer {}", to_string(peer_), question),
                   fmt::format("check that it is up in partition {}, with ipoibctl doctor there",
                               shown("pkey"))));
      }
      ask_about_peer("probe");
    }
    return ok(fmt::format("{} answers {} from {}", to_string(peer_), question, cell(way_, "gid")));
  }

  Finding path() {
    if (!knows_peer()) return peer_is_unknown();
    wait_for([&] { return look_at_peer().at("path") != "resolving"; }, kSaPatience);
    if (way_.at("path") == "ready") return ok("to LID " + cell(way_, "lid"));
    return blame_fabric(failed(
        "no path: " + reason_or("the subnet manager does not answer"),
        fmt::format("make one of the two ports a full member of partition {}", shown("pkey"))));
  }

  Finding connection() {
    if (!is_connected()) return skipped("datagram mode needs none");
    if (!knows_peer()) return peer_is_unknown();
    wait_for([&] { return look_at_peer().at("connection") != "connecting"; }, kConnectionPatience);
    if (way_.at("connection") == "established") return ok("established");
    return blame_fabric(failed(
        "traffic goes by UD, as there is no connection: " + reason_or("the peer does not answer"),
        fmt::format("let the peer take connections, or else ipoibctl set {} mode datagram",
                    shell_word(name_))));
  }

  Finding peer_mtu() {
    if (!knows_peer()) return peer_is_unknown();
    const auto limit = way_.at("mtu").get<size_t>();
    const std::string detail =
        fmt::format("the {} takes {} bytes", is_connected() ? "peer" : "path", limit);
    if (host_mtu() <= limit) return ok(detail);
    const HostLink* master = top_master();
    return failed(fmt::format("{}, which is below our MTU of {}", detail, host_mtu()),
                  master != nullptr
                      ? set_mtu_command(*master, limit)
                      : fmt::format("ipoibctl set {} mtu {}", shell_word(name_), limit));
  }

  Finding counters() {
    return is_soft() ? skipped("a soft fabric's are in ipoibctl fabric show")
                     : check_counters(stats_reader());
  }

  // Some faults only slow a link, or strike too seldom for any step to meet them.
  Finding fabric() {
    if (!is_soft()) return skipped("only a soft fabric tells of its faults");
    if (const auto lack = shortage()) return *lack;
    const auto faults = injected_faults();
    if (!faults) return skipped(only_for_owner());
    if (faults->empty()) return ok("no fault is set");
    return failed(describe(*faults), undo(*faults));
  }

  Finding tables() { return check_tables(ask(name_, "health").at("tables")); }

  Finding drops() {
    const HostLink* master = top_master();
    return check_drops(stats_reader(), {.is_bridged = master != nullptr && master->is_bridge(),
                                        .has_tap = has_tap()});
  }

 private:
  using Faults = std::vector<InjectedFault>;

  std::string shown(const char* key) const { return cell(show_, key); }
  bool is_soft() const { return shown("hca").starts_with(kSoftPrefix); }
  bool is_connected() const { return show_.at("mode") == "connected"; }
  bool has_tap() const { return health_.at("has_tap") == true; }
  std::string fabric_name() const { return shown("hca").substr(kSoftPrefix.size()); }
  std::string only_for_owner() const {
    return fmt::format("run it as user {} to see", daemon_.uid);
  }

  // Read only once carrier is on, since a bond and a bridge follow that.
  const HostLinks& links() {
    if (!links_) links_ = read_host_links();
    return *links_;
  }
  const HostLink& find_link(const std::string& name) {
    if (const HostLink* link = links().find(name)) return *link;
    throw Error(fmt::format("{} has just been removed or renamed; run doctor again", name));
  }
  // The bond or bridge that has the interface's addresses, routes and MTU. Null if there is none.
  const HostLink* top_master() {
    if (!has_tap()) return nullptr;
    const HostLinks::List stack = links().stack_of(find_link(name_));
    return stack.size() > 1 ? stack.back() : nullptr;
  }
  size_t host_mtu() {
    const HostLink* master = top_master();
    return master != nullptr ? master->mtu : show_.at("mtu").get<size_t>();
  }

  StatsReader stats_reader() const {
    return [this](Duration pause) {
      std::this_thread::sleep_for(pause);
      return ask(name_, "stats");
    };
  }

  bool knows_peer() const { return way_.contains("gid"); }
  static Finding peer_is_unknown() { return skipped("the peer's IPoIB address is not known"); }
  Json ask_about_peer(std::string_view command) const {
    return ask(name_, fmt::format("{} {}", command, to_string(peer_)));
  }
  const Json& look_at_peer() { return way_ = ask_about_peer("reach"); }
  std::string reason_or(const char* otherwise) const {
    return cell(way_, "reason").empty() ? otherwise : cell(way_, "reason");
  }

  // Each user has their own fabrics.
  std::optional<Faults> injected_faults() const {
    if (!is_soft() || daemon_.uid != ::geteuid()) return std::nullopt;
    const soft::FabricVisit visit(fabric_name());
    return list_injected_faults(visit.subnet(), parse_pkey(shown("pkey")).value_or(kDefaultPkey));
  }

  std::optional<Finding> shortage() const {
    if (!is_soft()) return std::nullopt;
    return find_shortage(daemon_.uid == ::geteuid() ? std::optional(fabric_name()) : std::nullopt);
  }

  static std::string describe(const Faults& faults) {
    std::string settings;
    for (const auto& fault : faults) settings += (settings.empty() ? "" : ", ") + fault.setting;
    return "the fabric is set to " + settings;
  }

  std::string undo(const Faults& faults) const {
    return fmt::format("ipoibctl fabric set {} {}", shell_word(fabric_name()),
                       faults.size() == 1 ? faults.front().undo : "clear");
  }

  // A fault that somebody has set is the first thing to rule out, and a shortage the second.
  Finding blame_fabric(Finding finding) const {
    const auto faults = injected_faults();
    const auto cause =
        faults && !faults->empty() ? failed(describe(*faults), undo(*faults)) : shortage();
    if (!cause) return finding;
    return failed(fmt::format("{}; {}", finding.detail, cause->detail), cause->remedy);
  }

  std::string name_;
  IpAddress peer_;
  ucred daemon_{};
  Json show_;
  Json health_;
  // To the peer.
  Json way_;
  std::optional<HostLinks> links_;
  bool awaits_sm_ = false;
  bool is_roce_ = false;
};

}  // namespace

Steps link_steps(const HostLinks& links, const std::string& name,
                 const std::optional<IpAddress>& peer, bool judges_masters) {
  const auto examination = std::make_shared<Examination>(name, peer);
  Steps steps;
  const auto add = [&](std::string_view step, Finding (Examination::*check)()) {
    steps.push_back({step, [examination, check] { return std::invoke(check, *examination); }});
  };
  add("daemon", &Examination::daemon);
  add("privileges", &Examination::privileges);
  add("memlock", &Examination::memlock);
  add("adapter", &Examination::adapter);
  add("port", &Examination::port);
  add("sm", &Examination::sm);
  add("pkey", &Examination::pkey);
  add("interface", &Examination::interface);
  add("broadcast", &Examination::broadcast);
  add("groups", &Examination::groups);
  const HostLink* link = links.find(name);
  const HostLinks::List stack = link != nullptr ? links.stack_of(*link) : HostLinks::List{};
  for (size_t level = 1; judges_masters && level < stack.size(); ++level) {
    steps.push_back({step_for(*stack[level]), [examination, master = stack[level]->name] {
                       return examination->master(master);
                     }});
  }
  if (stack.size() > 1) add("master", &Examination::membership);
  add("mtu", &Examination::mtu);
  if (peer) {
    add("route", &Examination::route);
    add("neighbour", &Examination::neighbour);
    add("path", &Examination::path);
    add("connection", &Examination::connection);
    add("peer-mtu", &Examination::peer_mtu);
  }
  add("counters", &Examination::counters);
  add("fabric", &Examination::fabric);
  add("tables", &Examination::tables);
  add("drops", &Examination::drops);
  return steps;
}

}  // namespace ipoib::doctor
