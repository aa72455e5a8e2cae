#include "tools/ipoibctl/doctor/tables_step.h"

#include <fmt/format.h>

#include <array>

namespace ipoib::doctor {
namespace {

struct Refusal {
  std::string_view table;
  const char* effect;
  const char* remedy;
};

constexpr auto kRefusals = std::to_array<Refusal>(
    {{"guests", "a new container or VM may get no network",
      "move some guests to another host or interface; ipoibctl guests lists them"},
     {"groups",
      "further multicast groups are not joined, and peers may not find a new IPv6 address",
      "have the host and its guests join fewer; ipoibctl groups lists them"},
     {"outbound connections", "further peers are sent only datagrams",
      "spread the peers over more interfaces, or use datagram mode; ipoibctl conns lists them"},
     {"inbound connections", "further peers cannot connect",
      "spread the peers over more interfaces, or use datagram mode; ipoibctl conns lists them"}});

}  // namespace

Finding check_tables(const Json& tables) {
  std::string uses;
  for (const Json& row : tables) {
    const auto table = row.at("table").get<std::string>();
    const auto used = row.at("used").get<uint64_t>();
    const auto limit = row.at("limit").get<uint64_t>();
    if (used == 0) continue;
    const auto* refusal = std::ranges::find(kRefusals, table, &Refusal::table);
    if (used >= limit && refusal != kRefusals.end()) {
      return failed(fmt::format("the table of {} is full ({} for {} places), so {}", table, used,
                                limit, refusal->effect),
                    refusal->remedy);
    }
    add_to_list(uses,
                fmt::format("{} {}/{}{}", table, used, limit, used >= limit ? " (full)" : ""));
  }
  return ok(uses.empty() ? "all are empty" : uses);
}

}  // namespace ipoib::doctor
