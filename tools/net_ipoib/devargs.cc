#include "tools/net_ipoib/devargs.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <rte_kvargs.h>

#include <sstream>

#include "tools/control/protocol.h"
#include "tools/ipoibd/settings.h"
#include "tools/net_ipoib/library_interface.h"

namespace ipoib::dpdk {
namespace {

// Each is an option of ipoibd's.
constexpr std::array<std::string_view, 15> kKeys = {
    "hca",           "mode",          "pkey",       "guid",       "address",
    "guest-mtu",     "own-cm",        "gid-index",  "roce-group", "traffic-class",
    "service-level", "datagram-only", "send-queue", "recv-queue", "no-srq"};

[[noreturn]] void refuse(const std::string& message) { throw Error(message, ExitCode::kUsage); }

Assignment assignment_of(const rte_kvargs_pair& pair) {
  // DPDK's own drivers spell theirs with underscores.
  std::string key = pair.key;
  std::ranges::replace(key, '_', '-');
  if (std::ranges::find(kKeys, key) == kKeys.end()) {
    refuse(fmt::format("a port has no option '{}'; choose from {}", printable(pair.key),
                       fmt::join(kKeys, ", ")));
  }
  const Setting& setting = *std::ranges::find(all_settings(), "--" + key, &Setting::option);
  const bool has_value = pair.value != nullptr && *pair.value != '\0';
  if (!has_value && setting.form != Setting::Form::kFlag)
    refuse(fmt::format("{} needs a value: {}", key, setting.expected));
  return {.setting = &setting, .value = has_value ? pair.value : "true", .is_devarg = true};
}

// DPDK writes a list as [a,b].
void add_each(std::vector<Assignment>& assignments, Assignment given) {
  const std::string text = given.value;
  if (given.setting->form != Setting::Form::kList || !text.starts_with('[') || !text.ends_with(']'))
    return assignments.push_back(std::move(given));
  std::istringstream items(text.substr(1, text.size() - 2));
  while (std::getline(items, given.value, ',')) assignments.push_back(given);
}

}  // namespace

Options parse_devargs(const std::string& device, const char* arguments) {
  // Room is left for what tells two ports of one name apart.
  constexpr size_t kLongestName = control::kLongestLinkName - 8;
  if (!is_interface_name(device, kLongestName)) {
    refuse(fmt::format("a port's name has at most {} printable characters, and none of ' /:%'",
                       kLongestName));
  }
  const std::unique_ptr<rte_kvargs, decltype(&rte_kvargs_free)> pairs(
      rte_kvargs_parse(arguments != nullptr ? arguments : "", nullptr), rte_kvargs_free);
  if (!pairs) {
    refuse(fmt::format("give at most {} arguments, as in hca=mlx5_0/1,mode=connected",
                       RTE_KVARGS_MAX));
  }
  std::vector<Assignment> assignments;
  for (const rte_kvargs_pair& pair : std::span(pairs->pairs, pairs->count))
    add_each(assignments, assignment_of(pair));

  Options options = options_from(assignments);
  options.front = FrontKind::kDpdk;
  // The port's MAC is made from it.
  options.name =
      device.starts_with(kNamedPortPrefix) ? device.substr(kNamedPortPrefix.size()) : device;
  return options;
}

}  // namespace ipoib::dpdk
