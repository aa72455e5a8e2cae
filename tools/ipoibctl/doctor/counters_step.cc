#include "tools/ipoibctl/doctor/counters_step.h"

#include <fmt/format.h>

#include <thread>

#include "datapath/base/time.h"
#include "datapath/hca/verbs/port_counters.h"

namespace ipoib::doctor {
namespace {

using verbs::PortCounters;

constexpr Duration kSecondLook = 1s;

uint64_t value_of(const Json& stats, std::string_view key) {
  return stats.value(std::string(key), uint64_t{0});
}

void append(std::string& list, const std::string& item) {
  list += (list.empty() ? "" : ", ") + item;
}

}  // namespace

std::optional<Finding> find_link_errors(const Json& before, const Json& after) {
  std::string risen;
  for (const auto& [key, file, kind] : PortCounters::sources()) {
    if (kind != PortCounters::Kind::kLink || !before.contains(key)) continue;
    if (value_of(after, key) > value_of(before, key))
      append(risen, fmt::format("{} by {}", key, value_of(after, key) - value_of(before, key)));
  }
  if (risen.empty()) return std::nullopt;
  return failed("the link's errors are rising: " + risen,
                "reseat or replace the cable; ibqueryerrors shows the other end");
}

Finding check_counters(const std::string& name) {
  const Json stats = ask(name, "stats");
  std::string counted;
  bool has_any = false;
  bool has_link_errors = false;
  bool has_lacked_buffers = false;
  for (const auto& [key, file, kind] : PortCounters::sources()) {
    has_any |= stats.contains(key);
    if (value_of(stats, key) == 0) continue;
    append(counted, fmt::format("{} {}", key, value_of(stats, key)));
    has_link_errors |= kind == PortCounters::Kind::kLink;
    has_lacked_buffers |= kind == PortCounters::Kind::kNoBuffer;
  }
  // Old errors are no fault: plugging a cable in makes some.
  if (has_link_errors) {
    std::this_thread::sleep_for(kSecondLook);
    if (const auto fault = find_link_errors(stats, ask(name, "stats"))) return *fault;
  }
  if (const uint64_t calls = value_of(stats, "failed_adapter_calls"))
    append(counted, fmt::format("failed_adapter_calls {}, which the log names", calls));
  if (has_lacked_buffers)
    counted +=
        "; a receiver that keeps lacking buffers needs more CPU, or a deeper --recv-queue, which "
        "pins up to 68 KiB an entry";
  if (!counted.empty()) return ok(counted);
  return has_any ? ok("the port has counted no error") : skipped("sysfs has none for this port");
}

}  // namespace ipoib::doctor
