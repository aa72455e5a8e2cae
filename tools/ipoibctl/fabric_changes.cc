#include "tools/ipoibctl/fabric_changes.h"

#include <fmt/core.h>

#include <cctype>
#include <cmath>

#include "datapath/base/error.h"
#include "datapath/base/number.h"

namespace ipoib {
namespace {

using soft::Fault;
using soft::FaultUnit;
using soft::Subnet;
using Values = std::span<const std::string>;

constexpr uint32_t kOnePercent = soft::kCertain / 100;
constexpr uint32_t kLongestLevel = soft::kLongestFaultTime / 1us;

// Each parser gives an empty change for values that it does not take.
struct Setting {
  std::string_view name;
  std::string_view values;
  std::string_view effect;
  FabricChange (*parse)(Values values);
  // For an error, where `values` says too little.
  std::string_view range{};
};

bool is_just(Values values, std::string_view word) {
  return values.size() == 1 && values[0] == word;
}

// A subnet manager reads its settings as it starts, so one that is off takes them up later.
void reconfigure_sm(Subnet& subnet) {
  if (subnet.sm_off == 0) subnet.restart_sm();
}

// These act only on joins, and every daemon has joined its broadcast group already.
bool needs_sm_restart(Fault fault) {
  return fault == Fault::kNoBroadcastGroup || fault == Fault::kGroupTooFast;
}

soft::PortIndex port_of(Subnet& subnet, Guid guid) {
  if (const auto port = subnet.find_port(guid)) return *port;
  throw Error(fmt::format("the fabric has no port {}; ipoibctl fabric show lists its ports",
                          to_string(guid)));
}

FabricChange parse_sm(Values values) {
  if (is_just(values, "off")) return [](Subnet& subnet) { subnet.sm_off = 1; };
  if (is_just(values, "restart")) return &Subnet::restart_sm;
  if (!is_just(values, "on")) return {};
  return [](Subnet& subnet) {
    if (subnet.sm_off != 0) subnet.restart_sm();
  };
}

FabricChange parse_port(Values values) {
  if (values.size() != 2 || (values[1] != "down" && values[1] != "up")) return {};
  const auto guid = parse_guid(values[0]);
  if (!guid) return {};
  return [guid, is_down = values[1] == "down"](Subnet& subnet) {
    subnet[port_of(subnet, *guid)].cable_pulled = is_down ? 1 : 0;
  };
}

FabricChange parse_mtu(Values values) {
  for (uint8_t code = 1; code <= soft::kPortMtu; ++code) {
    if (!is_just(values, std::to_string(decode_mtu(code)))) continue;
    return [code](Subnet& subnet) {
      if (subnet.broadcast_mtu() == code) return;
      subnet.group_mtu = code;
      reconfigure_sm(subnet);
    };
  }
  return {};
}

FabricChange parse_lids(Values values) {
  return is_just(values, "renumber") ? &Subnet::renumber : FabricChange();
}

void exclude(Subnet& subnet, const soft::Exclusion& exclusion) {
  if (subnet.exclude(exclusion)) return;
  throw Error(fmt::format("{} keys are off already, which is the limit; turn one on",
                          soft::kMaxExclusions));
}

void readmit(Subnet& subnet, const soft::Exclusion& exclusion) {
  for (const soft::Exclusion& other : subnet.list_exclusions()) {
    if (!exclusion.port || other.port || other.pkey != exclusion.pkey) continue;
    throw Error(fmt::format("pkey {} is off for every port; turn it on with no GUID first",
                            to_string(exclusion.pkey)));
  }
  subnet.readmit(exclusion);
}

FabricChange parse_partition(Values values) {
  if (values.size() < 2 || values.size() > 3 || (values[1] != "off" && values[1] != "on"))
    return {};
  const auto pkey = parse_pkey(values[0]);
  const auto guid = values.size() == 3 ? parse_guid(values[2]) : std::nullopt;
  if (!pkey || (values.size() == 3 && !guid)) return {};
  return [pkey, guid, apply = values[1] == "off" ? exclude : readmit](Subnet& subnet) {
    apply(subnet, {*pkey, guid ? std::optional(port_of(subnet, *guid)) : std::nullopt});
  };
}

struct RateUnit {
  std::string_view name;
  double kbits;
};

// As tc has them. Its mbps and the like are left out: they mean bytes, and most people mean bits.
constexpr std::array<RateUnit, 7> kRateUnits = {{
    {"bit", 1e-3},
    {"kbit", 1},
    {"mbit", 1e3},
    {"gbit", 1e6},
    {"kibit", 0x1p10 / 1e3},
    {"mibit", 0x1p20 / 1e3},
    {"gibit", 0x1p30 / 1e3},
}};

constexpr std::string_view kRateRange =
    "1mbit to 100gbit, in bits a second with a unit of kbit, mbit or gbit, or 0 or off";
static_assert(soft::kLeastRate == 1'000 && soft::kMostRate == 100'000'000);

std::optional<uint32_t> parse_kbits(std::string text) {
  if (text == "off" || text == "0") return 0;
  for (char& letter : text) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const auto number = parse_number<double>(text.substr(0, digits), std::chars_format::fixed);
  for (const RateUnit& unit : kRateUnits) {
    if (!number || text.substr(digits) != unit.name) continue;
    const double kbits = *number * unit.kbits;
    if (kbits != 0 && (kbits < soft::kLeastRate || kbits > soft::kMostRate)) break;
    return static_cast<uint32_t>(std::lround(kbits));
  }
  return std::nullopt;
}

FabricChange parse_rate(Values values) {
  const auto kbits = values.size() == 1 ? parse_kbits(values[0]) : std::nullopt;
  if (!kbits) return {};
  return [kbits](Subnet& subnet) { subnet.set_rate(*kbits); };
}

void heal(Subnet& subnet) {
  bool restarts_sm = subnet.sm_off != 0 || subnet.broadcast_mtu() != soft::kDefaultGroupMtu;
  for (const soft::FaultInfo& info : soft::kFaults) {
    restarts_sm |= needs_sm_restart(info.fault) && subnet.faults.levels[raw(info.fault)] != 0;
  }
  subnet.faults.clear();
  subnet.group_mtu = 0;
  subnet.set_rate(0);
  for (Subnet::Port& port : subnet.ports) port.cable_pulled = 0;
  subnet.readmit_all();
  if (restarts_sm) subnet.restart_sm();
}

FabricChange parse_clear(Values values) { return values.empty() ? heal : FabricChange(); }

constexpr std::array<Setting, 7> kSettings = {{
    {"sm", "off|on|restart", "the subnet manager; it starts with no memberships", parse_sm},
    {"port", "GUID down|up", "pull a port's cable, or plug it in", parse_port},
    {"mtu", "256|512|1024|2048|4096", "of broadcast groups; restarts a running SM", parse_mtu},
    {"lids", "renumber", "the SM starts afresh, and gives each port another LID", parse_lids},
    {"pkey", "KEY off|on [GUID]", "take a partition from every port or one, or give it back",
     parse_partition},
    {"rate", "RATE", "the most that each port sends, such as 2.5gbit", parse_rate, kRateRange},
    {"clear", "", "heal everything", parse_clear},
}};

// `text` is a number and then `unit`, which is worth `scale`.
std::optional<uint32_t> parse_amount(std::string_view text, std::string_view unit, uint32_t scale,
                                     uint32_t most) {
  if (!text.ends_with(unit)) return std::nullopt;
  text.remove_suffix(unit.size());
  const auto number = parse_number<double>(text, std::chars_format::fixed);
  if (!number) return std::nullopt;
  const double level = *number * scale;
  // An amount too small to have any effect is a mistake.
  if (level == 0 || (level >= 1 && level <= most)) return static_cast<uint32_t>(std::lround(level));
  return std::nullopt;
}

std::optional<uint32_t> parse_level(FaultUnit unit, std::string_view text) {
  if (text == "off") return 0;
  switch (unit) {
    case FaultUnit::kChance:
      return parse_amount(text, text.ends_with('%') ? "%" : "", kOnePercent, soft::kCertain);
    case FaultUnit::kTime:
      if (text == "0") return 0;
      if (text.ends_with("us")) return parse_amount(text, "us", 1, kLongestLevel);
      if (text.ends_with("ms")) return parse_amount(text, "ms", 1'000, kLongestLevel);
      return parse_amount(text, "s", 1'000'000, kLongestLevel);
    case FaultUnit::kSwitch: break;
  }
  return text == "on" ? std::optional(1U) : std::nullopt;
}

struct UnitWords {
  std::string_view placeholder;
  std::string_view range;
};

// In the order of FaultUnit.
constexpr std::array<UnitWords, 3> kUnitWords = {{
    {"PERCENT", "a percentage from 0.0001 to 100, or 0 or off"},
    {"TIME", "a time from 1us to 10s, such as 5ms, or 0 or off"},
    {"on|off", "on or off"},
}};
static_assert(soft::kLongestFaultTime == 10s);

[[noreturn]] void refuse(std::string_view name, std::string_view wanted, Values values) {
  std::string given;
  for (const std::string& value : values) given += (given.empty() ? "" : " ") + printable(value);
  throw Error(fmt::format("{} takes {}{}", name, wanted.empty() ? "no value" : wanted,
                          values.empty() ? "" : ", not '" + given + "'"),
              ExitCode::kUsage);
}

FabricChange parse_fault(const soft::FaultInfo& info, Values values) {
  const auto level = values.size() == 1 ? parse_level(info.unit, values[0]) : std::nullopt;
  if (!level) refuse(info.name, kUnitWords[raw(info.unit)].range, values);
  return [fault = info.fault, level](Subnet& subnet) {
    if (subnet.faults.levels[raw(fault)] == *level) return;
    subnet.faults.set(fault, *level);
    if (needs_sm_restart(fault)) reconfigure_sm(subnet);
  };
}

}  // namespace

FabricChange parse_fabric_change(std::span<const std::string> words) {
  const Values values = words.subspan(1);
  for (const Setting& setting : kSettings) {
    if (setting.name != words[0]) continue;
    if (FabricChange change = setting.parse(values)) return change;
    refuse(setting.name, setting.range.empty() ? setting.values : setting.range, values);
  }
  for (const soft::FaultInfo& info : soft::kFaults) {
    if (info.name == words[0]) return parse_fault(info, values);
  }
  throw Error(fmt::format("a fabric has no setting '{}'; see ipoibctl fabric set --help",
                          printable(words[0])),
              ExitCode::kUsage);
}

std::vector<InjectedFault> list_injected_faults(Subnet& subnet, Pkey partition) {
  std::vector<InjectedFault> faults;
  const auto add = [&](std::string_view what, std::string_view now, std::string_view healthy) {
    faults.push_back({fmt::format("{} {}", what, now), fmt::format("{} {}", what, healthy)});
  };
  const auto guid_of = [](const Subnet::Port& port) { return to_string(Guid{port.guid.load()}); };
  if (subnet.sm_off != 0) add("sm", "off", "on");
  for (const Subnet::Port& port : subnet.ports) {
    if (port.cable_pulled != 0) add("port " + guid_of(port), "down", "up");
  }
  if (subnet.broadcast_mtu() < soft::kDefaultGroupMtu) {
    add("mtu", std::to_string(decode_mtu(subnet.broadcast_mtu())),
        std::to_string(decode_mtu(soft::kDefaultGroupMtu)));
  }
  for (const auto& [pkey, port] : subnet.list_exclusions()) {
    if (partition_of(pkey) != partition_of(partition)) continue;
    const std::string where = port ? ' ' + guid_of(subnet[*port]) : "";
    add("pkey " + to_string(pkey), "off" + where, "on" + where);
  }
  if (const uint32_t rate = subnet.limited_rate(); rate != 0) add("rate", rate_text(rate), "off");
  for (const soft::FaultInfo& info : soft::kFaults) {
    const uint32_t level = subnet.faults.levels[raw(info.fault)];
    if (level != 0) add(info.name, level_text(info.unit, level), "off");
  }
  return faults;
}

std::string describe_fabric_changes() {
  std::string text = "Changes:\n";
  const auto add = [&](std::string_view name, std::string_view values, std::string_view effect) {
    text += fmt::format("  {:30}{}\n", fmt::format("{} {}", name, values), effect);
  };
  for (const Setting& setting : kSettings) add(setting.name, setting.values, setting.effect);
  text += "\nChanges that set a fault, on every port:\n";
  for (const soft::FaultInfo& info : soft::kFaults) {
    add(info.name, kUnitWords[raw(info.unit)].placeholder, info.effect);
  }
  text += fmt::format("\nRATE is {}.\n", kRateRange);
  for (const FaultUnit unit : {FaultUnit::kChance, FaultUnit::kTime}) {
    const auto& [placeholder, range] = kUnitWords[raw(unit)];
    text += fmt::format("{} is {}.\n", placeholder, range);
  }
  return text;
}

std::string level_text(FaultUnit unit, uint32_t level) {
  if (level == 0) return "off";
  switch (unit) {
    case FaultUnit::kChance:
      return fmt::format("{:g}%",
                         static_cast<double>(std::min(level, soft::kCertain)) / kOnePercent);
    case FaultUnit::kTime:
      level = std::min(level, kLongestLevel);
      return level % 1000 == 0 ? fmt::format("{}ms", level / 1000) : fmt::format("{}us", level);
    case FaultUnit::kSwitch: break;
  }
  return "on";
}

std::string rate_text(uint32_t kbit_per_second) {
  if (kbit_per_second == 0) return "off";
  return kbit_per_second >= 1'000'000 ? fmt::format("{:.9g}gbit", kbit_per_second / 1e6)
                                      : fmt::format("{:.9g}mbit", kbit_per_second / 1e3);
}

}  // namespace ipoib
