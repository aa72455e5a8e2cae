#include "tools/ipoibctl/doctor/counters_step.h"

#include <fmt/format.h>

#include "datapath/hca/verbs/port_counters.h"

namespace ipoib::doctor {
namespace {

using verbs::PortCounters;

constexpr Duration kSecondLook = 1s;

uint64_t value_of(const Json& stats, std::string_view key) {
  return stats.value(std::string(key), uint64_t{0});
}

}  // namespace

uint64_t rise_of(const Json& before, const Json& after, std::string_view key) {
  // A port's counter may have been reset, or the daemon restarted.
  return value_of(after, key) - std::min(value_of(after, key), value_of(before, key));
}

std::optional<Finding> find_link_errors(const Json& before, const Json& after) {
  std::string risen;
  for (const auto& [key, file, kind] : PortCounters::sources()) {
    if (kind != PortCounters::Kind::kLink || !before.contains(key)) continue;
    if (const uint64_t rise = rise_of(before, after, key))
      add_to_list(risen, fmt::format("{} by {}", key, rise));
  }
  if (risen.empty()) return std::nullopt;
  return failed("the link's errors are rising: " + risen,
                "reseat or replace the cable; ibqueryerrors shows the other end");
}

Finding check_counters(const StatsReader& read_stats) {
  const Json stats = read_stats(0s);
  std::string counted;
  bool has_any = false;
  bool has_link_errors = false;
  bool has_lacked_buffers = false;
  for (const auto& [key, file, kind] : PortCounters::sources()) {
    has_any |= stats.contains(key);
    if (value_of(stats, key) == 0) continue;
    add_to_list(counted, fmt::format("{} {}", key, value_of(stats, key)));
    has_link_errors |= kind == PortCounters::Kind::kLink;
    has_lacked_buffers |= kind == PortCounters::Kind::kNoBuffer;
  }
  // Old errors are no fault: plugging a cable in makes some.
  if (has_link_errors) {
    if (const auto fault = find_link_errors(stats, read_stats(kSecondLook))) return *fault;
  }
  if (const uint64_t calls = value_of(stats, "failed_adapter_calls"))
    add_to_list(counted, fmt::format("failed_adapter_calls {}, which the log names", calls));
  if (has_lacked_buffers)
    counted +=
        "; a receiver that keeps lacking buffers needs more CPU, or a deeper --recv-queue, which "
        "pins up to 68 KiB an entry";
  if (!counted.empty()) return ok(counted);
  return has_any ? ok("the port has counted no error") : skipped("sysfs has none for this port");
}

}  // namespace ipoib::doctor
