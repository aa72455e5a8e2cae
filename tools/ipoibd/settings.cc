#include "tools/ipoibd/settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sched.h>

#include <iterator>
#include <sstream>

#include "datapath/base/number.h"

namespace ipoib {
namespace {

using Form = Setting::Form;
using Texts = Setting::Texts;
using Text = const std::string&;

constexpr uint32_t kShallowestQueue = 2;
constexpr uint32_t kDeepestQueue = 8192;
// Every IPv4 host must accept this much (RFC 791).
constexpr uint32_t kSmallestGuestMtu = 576;
constexpr size_t kLongestText = 1024;

constexpr std::string_view kYesOrNo = "yes or no";
constexpr std::string_view kQueueDepth = "a number from 2 to 8192";
constexpr std::string_view kPlainText =
    "1 to 1024 characters of printable ASCII, with no quote and no word that starts with # or ;";

Texts words_of(Text text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

// The words that systemd takes.
std::optional<bool> parse_boolean(Text text) {
  if (text == "yes" || text == "true" || text == "on" || text == "1") return true;
  if (text == "no" || text == "false" || text == "off" || text == "0") return false;
  return std::nullopt;
}

template <typename Choice>
std::optional<Choice> parse_choice(Text text, std::initializer_list<Choice> choices) {
  for (const Choice choice : choices) {
    if (name_of(choice) == text) return choice;
  }
  return std::nullopt;
}

// Only what a configuration file can hold as it is, so that any daemon's options can be saved.
std::optional<std::string> parse_text(Text text) {
  const auto is_plain = [](char letter) { return letter >= ' ' && letter <= '~' && letter != '"'; };
  const auto opens_comment = [](Text word) { return word[0] == '#' || word[0] == ';'; };
  const Texts words = words_of(text);
  if (words.empty() || text.size() > kLongestText || !std::ranges::all_of(text, is_plain) ||
      std::ranges::any_of(words, opens_comment)) {
    return std::nullopt;
  }
  return fmt::format("{}", fmt::join(words, " "));
}

std::optional<std::vector<unsigned>> parse_cpus(std::string list) {
  std::ranges::replace(list, ',', ' ');
  std::vector<unsigned> cpus;
  for (Text range : words_of(list)) {
    const size_t dash = range.find('-');
    const auto first = parse_between<uint32_t>(range.substr(0, dash), 0, CPU_SETSIZE - 1);
    if (!first) return std::nullopt;
    const auto last = dash == std::string::npos ? first
                                                : parse_between<uint32_t>(range.substr(dash + 1),
                                                                          *first, CPU_SETSIZE - 1);
    if (!last) return std::nullopt;
    for (unsigned cpu = *first; cpu <= *last; ++cpu) {
      if (cpus.size() == Options::kMaxQueues) return std::nullopt;
      cpus.push_back(cpu);
    }
  }
  return cpus.empty() ? std::nullopt : std::optional(cpus);
}

bool add_address(Options& options, Text text) {
  const auto prefix = IpPrefix::parse(text);
  if (!prefix || prefix->address.is_multicast() || prefix->address.is_unspecified()) return false;
  options.addresses.push_back(*prefix);
  return true;
}

template <typename Field, typename Value>
bool store(Field& field, const std::optional<Value>& parsed) {
  if (!parsed) return false;
  const Value& value = *parsed;
  field = value;
  return true;
}

Texts texts_of(bool flag) { return flag ? Texts{"yes"} : Texts{}; }
Texts texts_of(Text text) { return text.empty() ? Texts{} : Texts{text}; }
Texts texts_of(std::string_view text) { return {std::string(text)}; }
Texts texts_of(std::unsigned_integral auto number) { return {std::to_string(number)}; }
Texts texts_of(Pkey pkey) { return {to_string(pkey)}; }
Texts texts_of(Guid guid) { return {to_string(guid)}; }
Texts texts_of(const IpAddress& address) { return {to_string(address)}; }

Texts texts_of(const std::vector<unsigned>& cpus) {
  return texts_of(fmt::format("{}", fmt::join(cpus, ",")));
}

Texts texts_of(const std::vector<IpPrefix>& prefixes) {
  Texts texts;
  for (const IpPrefix& prefix : prefixes) texts.push_back(to_string(prefix));
  return texts;
}

template <typename Value>
Texts texts_of(const std::optional<Value>& value) {
  return value ? texts_of(*value) : Texts{};
}

template <auto kField>
Texts write(const Options& options) {
  return texts_of(options.*kField);
}

template <auto kField>
Texts write_choice(const Options& options) {
  return texts_of(name_of(options.*kField));
}

template <auto kField, auto kParse>
bool read(Options& options, Text text) {
  return store(options.*kField, kParse(text));
}

template <auto kField, uint32_t kLeast, uint32_t kMost>
bool read_number(Options& options, Text text) {
  return store(options.*kField, parse_between<uint32_t>(text, kLeast, kMost));
}

template <auto kField, auto... kChoices>
bool read_choice(Options& options, Text text) {
  return store(options.*kField, parse_choice(text, {kChoices...}));
}

template <auto kField>
constexpr Setting flag(std::string_view option, std::string_view key, std::string_view help) {
  return {.option = option,
          .key = key,
          .form = Form::kFlag,
          .help = help,
          .expected = kYesOrNo,
          .read = read<kField, parse_boolean>,
          .write = write<kField>};
}

std::optional<IpAddress> parse_group(Text text) {
  const auto group = IpAddress::parse(text);
  return group && group->is_multicast() ? group : std::nullopt;
}

constexpr std::array kSettings = {
    Setting{.option = "--hca",
            .key = "HCA",
            .value_name = "PORT",
            .help = "mlx5_0, mlx5_0/1, a port's GUID, or soft:FABRIC, which is made on first use "
                    "(default: the first active port; an InfiniBand one if the machine has any)",
            .expected = "the name of a port, such as mlx5_0/1 or soft:lab",
            .read = read<&Options::hca, parse_text>,
            .write = write<&Options::hca>},
    Setting{.option = "--mode",
            .key = "Mode",
            .form = Form::kChoice,
            .is_reloadable = true,
            .value_name = "MODE",
            .help = "datagram (the default) or connected",
            .expected = "one of datagram, connected",
            .read = read_choice<&Options::mode, Mode::kDatagram, Mode::kConnected>,
            .write = write_choice<&Options::mode>},
    flag<&Options::refuses_connections>(
        "--datagram-only", "DatagramOnly",
        "Refuse peers' connections too, and save their receive buffers"),
    Setting{.option = "--pkey",
            .key = "PartitionKey",
            .value_name = "KEY",
            .help = "The partition (default: the key at index 0)",
            .expected = "a partition key from 0x0001 to 0xffff, other than 0x8000",
            .read = read<&Options::pkey, parse_pkey>,
            .write = write<&Options::pkey>},
    Setting{.option = "--mtu",
            .key = "MTUBytes",
            .is_reloadable = true,
            .value_name = "N",
            .help = "Default: the broadcast group's less 4, or 65520 in connected mode",
            .expected = "a number from 68 to 65520",
            .read = read_number<&Options::mtu, kSmallestIpv4Mtu, kConnectedMtu>,
            .write = write<&Options::mtu>},
    Setting{.option = "--address",
            .key = "Address",
            .form = Form::kList,
            .is_reloadable = true,
            .value_name = "CIDR",
            .help = "An IPv4 or IPv6 address; may be repeated",
            .expected = "a unicast address such as 192.0.2.1/24",
            .read = add_address,
            .write = write<&Options::addresses>},
    Setting{.option = "--netns",
            .key = "NetworkNamespace",
            .value_name = "NAME",
            .help = "Put the interface in this network namespace",
            .expected = kPlainText,
            .read = read<&Options::netns, parse_text>,
            .write = write<&Options::netns>},
    Setting{.option = "--guest-mtu",
            .key = "GuestMTUBytes",
            .value_name = "N",
            .help = "The longest IP packet for any MAC but the interface's own",
            .expected = "a number from 576 to 65520",
            .read = read_number<&Options::guest_mtu, kSmallestGuestMtu, kConnectedMtu>,
            .write = write<&Options::guest_mtu>},
    Setting{.option = "--guid",
            .key = "GUID",
            .value_name = "GUID",
            .help = "Which port of a soft fabric (default: one for each network namespace)",
            .expected = "a GUID such as 0x0002c90300001895",
            .read = read<&Options::guid, parse_guid>,
            .write = write<&Options::guid>},
    flag<&Options::own_cm>(
        "--own-cm", "OwnCM",
        "InfiniBand: listen for connections on QP1, which keeps ib_cm off the adapter"),
    flag<&Options::avoids_srq>(
        "--no-srq", "NoSRQ",
        "Give each queue pair its own receive ring, as on an adapter with no SRQ"),
    Setting{.option = "--gid-index",
            .key = "GIDIndex",
            .value_name = "N",
            .help = "RoCE: the GID to use (default: a RoCEv2 one, IPv4 if there is one)",
            .expected = "a number from 0 to 255",
            .read = read_number<&Options::gid_index, 0, 255>,
            .write = write<&Options::gid_index>},
    Setting{.option = "--roce-group",
            .key = "RoCEGroup",
            .value_name = "ADDRESS",
            .help = "RoCE: the IP group that carries multicast (default: derived from the P_Key)",
            .expected = "a multicast address such as 239.1.2.3",
            .read = read<&Options::roce_group, parse_group>,
            .write = write<&Options::roce_group>},
    Setting{.option = "--traffic-class",
            .key = "TrafficClass",
            .value_name = "N",
            .help = "RoCE: the IP header's traffic class, four times the DSCP (default: 0)",
            .expected = "a number from 0 to 255",
            .read = read_number<&Options::traffic_class, 0, 255>,
            .write = write<&Options::traffic_class>},
    Setting{.option = "--service-level",
            .key = "ServiceLevel",
            .value_name = "N",
            .help = "RoCE: the Ethernet priority (default: the traffic class's top three bits)",
            .expected = "a number from 0 to 7",
            .read = read_number<&Options::service_level, 0, 7>,
            .write = write<&Options::service_level>},
    Setting{.option = "--front",
            .key = "Front",
            .form = Form::kChoice,
            .value_name = "KIND",
            .help = "The host side: tap (the default) or dpdk",
            .expected = "one of tap, dpdk",
            .read = read_choice<&Options::front, FrontKind::kTap, FrontKind::kDpdk>,
            .write = write_choice<&Options::front>},
    Setting{.option = "--vdev",
            .key = "VirtualDevice",
            .value_name = "SPEC",
            .help = "DPDK: the virtual device, such as net_memif0,role=server",
            .expected = kPlainText,
            .read = read<&Options::vdev, parse_text>,
            .write = write<&Options::vdev>},
    Setting{.option = "--eal",
            .key = "EALArguments",
            .value_name = "ARGS",
            .help = "DPDK: more arguments for the EAL, as one word",
            .expected = kPlainText,
            .read = read<&Options::eal, parse_text>,
            .write = write<&Options::eal>},
    Setting{.option = "--queues",
            .key = "Queues",
            .value_name = "N",
            .help = "Datapath threads, 1 (the default) to 16",
            .expected = "a number from 1 to 16",
            .read = read_number<&Options::queues, 1, Options::kMaxQueues>,
            .write = write<&Options::queues>},
    Setting{.option = "--cpus",
            .key = "CPUs",
            .value_name = "LIST",
            .help = "One CPU for each queue, such as 2,3 or 2-5",
            .expected = "a list of 1 to 16 CPUs such as 2,3 or 2-5",
            .read = read<&Options::cpus, parse_cpus>,
            .write = write<&Options::cpus>},
    Setting{.option = "--send-queue",
            .key = "SendQueue",
            .value_name = "N",
            .help = "Depth of each send ring, 2 to 8192",
            .expected = kQueueDepth,
            .read = read_number<&Options::send_queue, kShallowestQueue, kDeepestQueue>,
            .write = write<&Options::send_queue>},
    Setting{.option = "--recv-queue",
            .key = "ReceiveQueue",
            .value_name = "N",
            .help = "Depth of each receive ring, 2 to 8192",
            .expected = kQueueDepth,
            .read = read_number<&Options::receive_queue, kShallowestQueue, kDeepestQueue>,
            .write = write<&Options::receive_queue>},
    Setting{
        .option = "--poll",
        .key = "Poll",
        .form = Form::kChoice,
        .is_reloadable = true,
        .value_name = "MODE",
        .help = "event, adaptive (the default) or busy",
        .expected = "one of event, adaptive, busy",
        .read = read_choice<&Options::poll, PollMode::kEvent, PollMode::kAdaptive, PollMode::kBusy>,
        .write = write_choice<&Options::poll>},
    Setting{.option = "--log-level",
            .key = "LogLevel",
            .form = Form::kChoice,
            .is_reloadable = true,
            .value_name = "LEVEL",
            .help = "debug, info (the default) or warning",
            .expected = "one of debug, info, warning",
            .read = read_choice<&Options::log_level, log::Level::kDebug, log::Level::kInfo,
                                log::Level::kWarning>,
            .write = write_choice<&Options::log_level>}};

}  // namespace

std::span<const Setting> all_settings() { return kSettings; }

std::string to_lower_case(std::string_view text) {
  std::string lowered(text);
  for (char& letter : lowered) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return lowered;
}

}  // namespace ipoib
