#include "tools/ipoibctl/selftest/selftest.h"

#include <fmt/format.h>
#include <net/if.h>

#include <deque>
#include <thread>

#include "datapath/base/error.h"
#include "datapath/os/clock.h"
#include "netif/host/tap/route_socket.h"
#include "tools/ipoibctl/doctor/counters_step.h"
#include "tools/ipoibctl/doctor/walk.h"
#include "tools/ipoibctl/selftest/link_local.h"
#include "tools/ipoibctl/selftest/report.h"
#include "tools/ipoibctl/selftest/test_host.h"
#include "tools/ipoibctl/selftest/traffic.h"
#include "tools/ipoibctl/text.h"

namespace ipoib::selftest {
namespace {

using doctor::Finding;
using doctor::ok;

// A daemon that hangs then costs one control exchange, and TestHost::kStopLimit, within the minute.
constexpr Duration kTimeLimit = 40s;
constexpr Duration kReportLimit = 18s;
constexpr Duration kStepLimit = 12s;
constexpr size_t kLeastIpv6Mtu = 1280;
constexpr const char* kSendItIn = "send this report to ipoibd's maintainers";

// None of them rises on a sound adapter, whatever other hosts send.
constexpr std::array kFaultCounters = {"failed_adapter_calls",     "tx_watchdog_timeouts",
                                       "tx_queue_resets",          "tx_drop_post_failed",
                                       "tx_drop_completion_error", "rx_post_failures",
                                       "rx_drop_completion_error", "rx_drop_bad_checksum"};

struct End {
  explicit End(const std::vector<std::string>& options) : host(options) {}

  // Throws Error, with the daemon's last words if it has ended.
  Json ask(std::string_view command) {
    if (const auto status = host.exit_status()) {
      const auto log = host.log();
      constexpr std::string_view kPrefix = "ipoibd: ";
      if (!log.empty() && log.back().starts_with(kPrefix))
        throw Error(log.back().substr(kPrefix.size()));
      throw Error(fmt::format("a daemon ended with status {}", *status));
    }
    const NamespaceVisit visit(host.place());
    const TimePoint asked_at = clock_now();
    try {
      return ipoib::ask(kInterface, command);
    } catch (const Error&) {
      is_silent = clock_now() - asked_at > TestHost::kStopLimit;
      throw;
    }
  }

  // Why it has no carrier, or nothing.
  std::string obstacle() {
    if (host.exit_status()) ask("show");
    try {
      return cell(ask("show"), "reason");
    } catch (const Error&) {
      if (is_silent) throw;
      return "a daemon did not start in time";
    }
  }

  TestHost host;
  std::vector<IpAddress> addresses;
  bool is_silent = false;
};

class SelfTest {
 public:
  explicit SelfTest(Choice choice) : choice_(std::move(choice)) {}

  Finding start() {
    make_run_private();
    std::vector<std::string> options;
    if (choice_.hca) options.push_back("--hca=" + *choice_.hca);
    if (choice_.pkey) options.push_back("--pkey=" + *choice_.pkey);
    for (int count = 0; count < 2; ++count) ends_.emplace_back(options);
    const TimePoint limit = deadline();
    for (End& end : ends_) {
      for (std::string reason; !(reason = end.obstacle()).empty();) {
        if (clock_now() >= limit) throw Error("no carrier: " + reason);
        std::this_thread::sleep_for(50ms);
      }
    }
    const Json shown = ends_[0].ask("show");
    choice_.hca = shown.at("hca");
    stats_at_start_ = ends_[0].ask("stats");
    return ok(fmt::format("two interfaces on {}, in partition {}", cell(shown, "hca"),
                          cell(shown, "pkey")));
  }

  Finding addresses() {
    const auto ipv4 = find_free_ipv4(ends_[0].host.place());
    const bool has_ipv6 = mtu() >= kLeastIpv6Mtu && ::access("/proc/sys/net/ipv6", F_OK) == 0;
    for (size_t index = 0; index < ends_.size(); ++index) {
      add_address(ends_[index], {ipv4.at(index), 16});
      if (has_ipv6) add_address(ends_[index], {random_ipv6(static_cast<uint8_t>(index)), 64});
    }
    return ok(fmt::format("{} and {}, {}", to_string(ipv4[0]), to_string(ipv4[1]),
                          has_ipv6 ? "and two of fe80::/64" : "and no IPv6"));
  }

  Finding datagrams() { return sweep(false); }
  Finding multicast() { return sweep(true); }
  Finding datagram_speed() { return measure("datagram"); }

  Finding connections() {
    for (End& end : ends_) end.ask("set mode connected");
    // No datagram is as long as the largest of these.
    return sweep(false);
  }
  Finding connected_speed() { return measure("connected"); }

  Finding counters() {
    for (End& end : ends_) {
      const Json stats = end.ask("stats");
      for (const char* key : kFaultCounters) {
        if (stats.at(key) != 0) throw Error(fmt::format("{} is {}", key, cell(stats, key)));
      }
      if (const auto fault = doctor::find_link_errors(stats_at_start_, stats)) return *fault;
      if (const uint64_t count = end.host.checksum_errors())
        throw Error(fmt::format("{} packets arrived with a wrong checksum", count));
    }
    return ok("no call, work request or checksum failed");
  }

  Finding stop() {
    note_interfaces();
    for (End& end : ends_) {
      if (const int status = end.host.stop())
        throw Error(fmt::format("a daemon ended with status {}", status));
    }
    return ok("both daemons have left the fabric");
  }

  Json finish(const Json& steps) {
    note_interfaces();
    for (size_t index = 0; index < ends_.size(); ++index) {
      ends_[index].host.stop();
      interfaces_[index]["log"] = ends_[index].host.log();
    }
    Json report = {
        {"passed", !doctor::has_failed(steps.back())}, {"steps", steps}, {"speed", speed_}};
    report.update(describe_machine(choice_.hca.value_or(""), end_of_test_ + kReportLimit));
    report["interfaces"] = interfaces_;
    return report;
  }

 private:
  TimePoint deadline() const { return std::min(clock_now() + kStepLimit, end_of_test_); }
  size_t mtu() { return ends_[0].ask("show").at("mtu"); }

  static void add_address(End& end, const IpPrefix& prefix) {
    const NamespaceVisit visit(end.host.place());
    RouteSocket().add_address(static_cast<int>(::if_nametoindex(kInterface)), prefix);
    end.addresses.push_back(prefix.address);
  }

  Endpoint endpoint(size_t end, size_t address) const {
    return {ends_[end].host.place(), ends_[end].addresses[address]};
  }

  Finding sweep(bool is_multicast) {
    const size_t largest = mtu();
    const size_t versions = ends_[0].addresses.size();
    const TimePoint limit = deadline();
    for (size_t version = 0; version < versions; ++version) {
      const IpAddress group = test_group(ends_[0].addresses[version].is_v6());
      for (const size_t from : {0U, 1U}) {
        Endpoint to = endpoint(1 - from, version);
        if (is_multicast) to.address = group;
        send_each_size(endpoint(from, version), to, largest, limit);
      }
    }
    return ok(fmt::format("up to {} bytes, intact both ways, by {}", largest,
                          versions == 1 ? "IPv4" : "IPv4 and IPv6"));
  }

  Finding measure(const char* mode) {
    const std::chrono::duration<double> round_trip =
        measure_round_trip(endpoint(0, 0), endpoint(1, 0), deadline());
    const double rate = measure_stream(endpoint(0, 0), endpoint(1, 0), deadline());
    speed_[mode] = {{"tcp_bits_per_second", rate}, {"round_trip_seconds", round_trip.count()}};
    return ok(fmt::format("{}bit/s of intact TCP, and an idle round trip of {:.3f} ms",
                          with_prefix(rate), round_trip.count() * 1000));
  }

  // Once, while the daemons still run.
  void note_interfaces() {
    while (interfaces_.size() < ends_.size()) {
      End& end = ends_[interfaces_.size()];
      Json& noted = interfaces_.emplace_back();
      for (const char* report : {"show", "stats"}) {
        noted[report] = nullptr;
        try {
          if (std::ranges::none_of(ends_, &End::is_silent)) noted[report] = end.ask(report);
        } catch (const Error&) {  // NOLINT(bugprone-empty-catch): its log says why.
        }
      }
    }
  }

  Choice choice_;
  TimePoint end_of_test_ = clock_now() + kTimeLimit;
  std::deque<End> ends_;
  Json stats_at_start_;
  Json speed_ = {{"datagram", nullptr}, {"connected", nullptr}};
  Json interfaces_ = Json::array();
};

}  // namespace

bool run(const Choice& choice, bool wants_json) {
  SelfTest test(choice);
  const auto step = [&test](std::string_view name, Finding (SelfTest::*check)()) {
    return doctor::Step{name, [&test, check] { return std::invoke(check, test); }};
  };
  if (!wants_json) print("Self-test:\n");
  const Json steps = doctor::walk(
      {step("start", &SelfTest::start), step("addresses", &SelfTest::addresses),
       step("ud-packets", &SelfTest::datagrams), step("multicast", &SelfTest::multicast),
       step("ud-speed", &SelfTest::datagram_speed), step("rc-packets", &SelfTest::connections),
       step("rc-speed", &SelfTest::connected_speed), step("counters", &SelfTest::counters),
       step("stop", &SelfTest::stop)},
      kSendItIn, wants_json);
  const Json report = test.finish(steps);
  const bool has_passed = report.at("passed");
  print(wants_json ? to_json_line(report)
                   : details_text(report) + (has_passed ? "\nEvery step passed.\n"
                                                        : doctor::remedy_line(steps.back())));
  return has_passed;
}

}  // namespace ipoib::selftest
