#include "tools/ipoibctl/fabric_changes.h"

#include <fmt/format.h>

#include <cctype>
#include <cmath>

#include "datapath/base/error.h"
#include "datapath/base/number.h"
#include "tools/control/keyword.h"

namespace ipoib {
namespace {

using soft::Exclusion;
using soft::Fault;
using soft::FaultUnit;
using soft::Subnet;
using soft::Traits;
using From = Exclusion::From;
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

constexpr std::string_view kMtuRange = "256, 512, 1024, 2048, 4096, 8192 or 10240";

std::optional<uint8_t> parse_mtu_code(Values values) {
  for (uint8_t code = 1; code <= kLargestOpaMtuCode; ++code) {
    if (is_just(values, std::to_string(decode_mtu(code)))) return code;
  }
  return std::nullopt;
}

FabricChange parse_mtu(Values values) {
  const auto code = parse_mtu_code(values);
  if (!code) return {};
  return [code](Subnet& subnet) {
    if (subnet.broadcast_mtu() == *code) return;
    subnet.group_mtu = *code;
    reconfigure_sm(subnet);
  };
}

template <typename T>
FabricChange change_trait(T Traits::* trait, std::optional<T> value) {
  if (!value) return {};
  return [trait, value](Subnet& subnet) {
    Traits traits = subnet.traits();
    traits.*trait = *value;
    subnet.set_traits(traits);
  };
}

std::optional<uint8_t> parse_up_to(uint8_t most, Values values) {
  return values.size() == 1 ? parse_between<uint8_t>(values[0], 0, most) : std::nullopt;
}

constexpr std::string_view kSpeedRange =
    "an InfiniBand rate from 2.5gbit to 1200gbit, such as 10gbit, 56gbit, 100gbit or 800gbit";

std::optional<uint8_t> parse_speed_code(Values values) {
  for (uint8_t code = 0; code < 32; ++code) {
    if (decode_rate(code) != 0 && is_just(values, speed_text(code))) return code;
  }
  return std::nullopt;
}

FabricChange parse_hop_limit(Values values) {
  return change_trait(&Traits::hop_limit, parse_up_to(UINT8_MAX, values));
}

FabricChange parse_lmc(Values values) {
  return change_trait(&Traits::lmc, parse_up_to(soft::kLargestLmc, values));
}

FabricChange parse_path_mtu(Values values) {
  return change_trait(&Traits::path_mtu, parse_mtu_code(values));
}

FabricChange parse_port_speed(Values values) {
  return change_trait(&Traits::port_rate, parse_speed_code(values));
}

FabricChange parse_path_speed(Values values) {
  return change_trait(&Traits::path_rate, is_just(values, "off") ? std::optional<uint8_t>(0)
                                                                 : parse_speed_code(values));
}

FabricChange parse_congestion(Values values) {
  if (!is_just(values, "on") && !is_just(values, "off")) return {};
  return change_trait(&Traits::is_congested, std::optional(values[0] == "on"));
}

FabricChange parse_lids(Values values) {
  return is_just(values, "renumber") ? &Subnet::renumber : FabricChange();
}

void exclude(Subnet& subnet, const Exclusion& exclusion) {
  if (subnet.exclude(exclusion)) return;
  throw Error(
      fmt::format("{} keys are off or limited or ports require a GRH already, which is the "
                  "limit; undo one",
                  soft::kMaxExclusions));
}

// What is set for every port cannot be undone for one.
bool is_set_for_every_port(const Subnet& subnet, const Exclusion& exclusion) {
  return exclusion.port && std::ranges::any_of(subnet.list_exclusions(), [&](const auto& other) {
           return !other.port && other.pkey == exclusion.pkey && other.from == exclusion.from;
         });
}

std::string_view membership_word(From from) { return from == From::kPartition ? "off" : "limited"; }

void refuse_if_set_for_every_port(const Subnet& subnet, const Exclusion& exclusion) {
  if (!is_set_for_every_port(subnet, exclusion)) return;
  throw Error(fmt::format("pkey {} is {} for every port; turn it on with no GUID first",
                          to_string(exclusion.pkey), membership_word(exclusion.from)));
}

void set_membership(Subnet& subnet, Pkey pkey, std::optional<soft::PortIndex> port,
                    std::string_view word) {
  const Exclusion absent{pkey, port, From::kPartition};
  const Exclusion limited{pkey, port, From::kFullMembership};
  if (word == "off") return exclude(subnet, absent);
  refuse_if_set_for_every_port(subnet, absent);
  if (word == "limited") {
    exclude(subnet, limited);
  } else {
    refuse_if_set_for_every_port(subnet, limited);
    subnet.readmit(limited);
  }
  subnet.readmit(absent);
}

std::optional<soft::PortIndex> port_or_all(Subnet& subnet, std::optional<Guid> guid) {
  return guid ? std::optional(port_of(subnet, *guid)) : std::nullopt;
}

FabricChange parse_partition(Values values) {
  if (values.size() < 2 || values.size() > 3 ||
      (values[1] != "off" && values[1] != "limited" && values[1] != "on")) {
    return {};
  }
  const auto pkey = parse_pkey(values[0]);
  const auto guid = values.size() == 3 ? parse_guid(values[2]) : std::nullopt;
  if (!pkey || (values.size() == 3 && !guid)) return {};
  return [pkey, guid, word = values[1]](Subnet& subnet) {
    set_membership(subnet, *pkey, port_or_all(subnet, guid), word);
  };
}

size_t count_grh_rules(const Subnet& subnet) {
  return static_cast<size_t>(
      std::ranges::count(subnet.list_exclusions(), From::kLocalHeaders, &Exclusion::from));
}

FabricChange parse_grh(Values values) {
  if (values.empty() || values.size() > 2 || (values[0] != "required" && values[0] != "optional"))
    return {};
  const auto guid = values.size() == 2 ? parse_guid(values[1]) : std::nullopt;
  if (values.size() == 2 && !guid) return {};
  return [guid, is_required = values[0] == "required"](Subnet& subnet) {
    const Exclusion rule{.port = port_or_all(subnet, guid), .from = From::kLocalHeaders};
    if (!is_required && is_set_for_every_port(subnet, rule)) {
      throw Error("every port requires a GRH; make it optional with no GUID first");
    }
    const size_t before = count_grh_rules(subnet);
    is_required ? exclude(subnet, rule) : subnet.readmit(rule);
    if (count_grh_rules(subnet) != before) subnet.restart_ports();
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
  const bool had_grh_rules = count_grh_rules(subnet) != 0;
  subnet.readmit_all();
  subnet.set_traits({});
  if (had_grh_rules) subnet.restart_ports();
  if (restarts_sm) subnet.restart_sm();
}

FabricChange parse_clear(Values values) { return values.empty() ? heal : FabricChange(); }

static_assert(soft::kLargestLmc == 5);
constexpr std::array<Setting, 14> kSettings = {{
    {"sm", "off|on|restart", "the subnet manager; it starts with no memberships", parse_sm},
    {"port", "GUID down|up", "pull a port's cable, or plug it in", parse_port},
    {"mtu", "BYTES", "of broadcast groups; restarts a running SM", parse_mtu, kMtuRange},
    {"lids", "renumber", "the SM starts afresh, and gives each port another LID", parse_lids},
    {"pkey", "KEY off|limited|on [GUID]", "no, limited or full membership, for every port or one",
     parse_partition},
    {"rate", "RATE", "the most that each port sends, such as 2.5gbit", parse_rate, kRateRange},
    {"congestion", "on|off", "datagrams wait in their senders for a slow receiver",
     parse_congestion},
    {"hop-limit", "0..255", "of paths; above 0 needs a GRH, and above 1 is routed",
     parse_hop_limit},
    {"grh", "required|optional [GUID]", "every port or one needs a GRH, as a virtual function does",
     parse_grh},
    {"lmc", "0..5", "each port has 2^LMC LIDs", parse_lmc},
    {"path-mtu", "BYTES", "of paths; above 4096 is Omni-Path", parse_path_mtu, kMtuRange},
    {"port-speed", "SPEED", "what the ports report; it limits nothing", parse_port_speed,
     kSpeedRange},
    {"path-speed", "SPEED|off", "what the SA reports, if it is below the ports'", parse_path_speed,
     kSpeedRange},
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

// `pattern` is as the help has it, such as "GUID down|up". Its keywords are in lower case.
std::vector<std::string> spell_out(Values values, std::string_view pattern) {
  control::Keywords keywords;
  while (!pattern.empty()) {
    const std::string_view word = pattern.substr(0, pattern.find_first_of(" |"));
    if (std::islower(word.front()) != 0) keywords.push_back(word);
    pattern.remove_prefix(std::min(word.size() + 1, pattern.size()));
  }
  std::vector<std::string> spelled;
  for (const std::string& value : values) {
    spelled.emplace_back(control::find_keyword(value, keywords).value_or(value));
  }
  return spelled;
}

}  // namespace

FabricChange parse_fabric_change(std::span<const std::string> words) {
  control::Keywords names;
  for (const Setting& setting : kSettings) names.push_back(setting.name);
  for (const soft::FaultInfo& info : soft::kFaults) names.push_back(info.name);
  const auto name = control::find_keyword(words[0], names);

  const Values values = words.subspan(1);
  for (const Setting& setting : kSettings) {
    if (setting.name != name) continue;
    if (FabricChange change = setting.parse(spell_out(values, setting.values))) return change;
    refuse(setting.name, setting.range.empty() ? setting.values : setting.range, values);
  }
  for (const soft::FaultInfo& info : soft::kFaults) {
    if (info.name == name) return parse_fault(info, spell_out(values, "on|off"));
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
  if (const uint8_t code = subnet.traits().path_mtu;
      code < subnet.broadcast_mtu() && code < soft::kPortMtu) {
    add("path-mtu", std::to_string(decode_mtu(code)), std::to_string(decode_mtu(soft::kPortMtu)));
  }
  for (const auto& [pkey, port, from] : subnet.list_exclusions()) {
    if (partition_of(pkey) != partition_of(partition)) continue;
    const std::string where = port ? ' ' + guid_of(subnet[*port]) : "";
    add("pkey " + to_string(pkey), std::string(membership_word(from)) + where, "on" + where);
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
    text += fmt::format("  {:32}{}\n", fmt::format("{} {}", name, values), effect);
  };
  for (const Setting& setting : kSettings) add(setting.name, setting.values, setting.effect);
  text += "\nChanges that set a fault, on every port:\n";
  for (const soft::FaultInfo& info : soft::kFaults) {
    add(info.name, kUnitWords[raw(info.unit)].placeholder, info.effect);
  }
  text += fmt::format("\nBYTES is {}.\nRATE is {}.\nSPEED is {}.\n", kMtuRange, kRateRange,
                      kSpeedRange);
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

std::string speed_text(uint8_t code) { return fmt::format("{:g}gbit", decode_rate(code)); }

std::string rate_text(uint32_t kbit_per_second) {
  if (kbit_per_second == 0) return "off";
  return kbit_per_second >= 1'000'000 ? fmt::format("{:.9g}gbit", kbit_per_second / 1e6)
                                      : fmt::format("{:.9g}mbit", kbit_per_second / 1e3);
}

}  // namespace ipoib
