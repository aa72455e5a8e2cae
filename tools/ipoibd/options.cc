#include "tools/ipoibd/options.h"

#include <sched.h>

#include <charconv>
#include <sstream>

#include "datapath/hca/soft/shm/fabric_directory.h"
#include "netif/tap/tap_device.h"
#include "tools/command_line.h"

namespace ipoib {
namespace {

constexpr uint32_t kShallowestQueue = 2;
constexpr uint32_t kDeepestQueue = 8192;
// Every IPv4 host must accept this much (RFC 791).
constexpr uint32_t kSmallestGuestMtu = 576;

[[noreturn]] void refuse(const std::string& message) { throw Error(message, Blame::kUsage); }

template <typename T>
T require(std::optional<T> value, std::string_view option, std::string_view text,
          std::string_view expected) {
  if (!value) refuse(fmt::format("{} '{}' is not {}", option, printable(text), expected));
  return *value;
}

std::optional<uint32_t> parse_number(uint32_t least, uint32_t most, std::string_view text) {
  uint32_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  const bool is_valid =
      error == std::errc() && end == text.end() && value >= least && value <= most;
  return is_valid ? std::optional(value) : std::nullopt;
}

uint32_t number_between(uint32_t least, uint32_t most, std::string_view option,
                        std::string_view text) {
  return require(parse_number(least, most, text), option, text,
                 fmt::format("a number from {} to {}", least, most));
}

std::optional<std::vector<unsigned>> parse_cpus(std::string list) {
  std::ranges::replace(list, ',', ' ');
  std::istringstream ranges(list);
  std::vector<unsigned> cpus;
  for (std::string range; ranges >> range;) {
    const size_t dash = range.find('-');
    const auto first = parse_number(0, CPU_SETSIZE - 1, range.substr(0, dash));
    if (!first) return std::nullopt;
    const auto last = dash == std::string::npos
                          ? first
                          : parse_number(*first, CPU_SETSIZE - 1, range.substr(dash + 1));
    if (!last) return std::nullopt;
    for (unsigned cpu = *first; cpu <= *last; ++cpu) {
      if (cpus.size() == Options::kMaxQueues) return std::nullopt;
      cpus.push_back(cpu);
    }
  }
  return cpus.empty() ? std::nullopt : std::optional(cpus);
}

bool names_a_device(const std::string& eal_arguments) {
  std::istringstream words(eal_arguments);
  for (std::string word; words >> word;) {
    if (word.starts_with("-a") || word.starts_with("--allow") || word.starts_with("--vdev")) {
      return true;
    }
  }
  return false;
}

template <typename T>
T one_of(std::initializer_list<std::pair<std::string_view, T>> choices, std::string_view option,
         std::string_view text) {
  std::optional<T> chosen;
  std::string names;
  for (const auto& [name, value] : choices) {
    if (name == text) chosen = value;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", name);
  }
  return require(chosen, option, text, "one of " + names);
}

template <typename T>
std::pair<std::string_view, T> named(T value) {
  return {name_of(value), value};
}

// `take` is given the option's name and its value.
template <typename Take>
CLI::Option* add(CLI::App& app, const std::string& option, const std::string& value_name,
                 const std::string& help, Take take) {
  const auto take_each = [option, take](const CLI::results_t& values) {
    for (const std::string& text : values) take(option, text);
    return true;
  };
  return app.add_option(option, CLI::callback_t(take_each), help)->type_name(value_name);
}

void describe_link(CLI::App& app, Options& options) {
  add(app, "--hca", "PORT",
      "mlx5_0, mlx5_0/1, or soft:FABRIC, which is made on first use (default: the first active "
      "port)",
      [&](const auto& option, const auto& text) {
        options.hca = require(text.empty() ? std::nullopt : std::optional(text), option, text,
                              "the name of a port");
      });
  add(app, "--mode", "MODE", "datagram (the default) or connected",
      [&](const auto& option, const auto& text) {
        options.mode = one_of({named(Mode::kDatagram), named(Mode::kConnected)}, option, text);
      });
  app.add_flag("--datagram-only", options.refuses_connections,
               "Refuse peers' connections too, and save their receive buffers");
  add(app, "--pkey", "KEY", "The partition (default: the key at index 0)",
      [&](const auto& option, const auto& text) {
        options.pkey = require(parse_pkey(text), option, text,
                               "a partition key from 0x0001 to 0xffff, other than 0x8000");
      });
  add(app, "--guid", "GUID",
      "Which port of a soft fabric (default: one for each network namespace)",
      [&](const auto& option, const auto& text) {
        options.guid = require(parse_guid(text), option, text, "a GUID such as 0x0002c90300001895");
      });
}

void describe_adapter(CLI::App& app, Options& options) {
  app.add_flag("--own-cm", options.own_cm,
               "InfiniBand: listen for connections on QP1, which keeps ib_cm off the adapter");
  app.add_flag("--no-srq", options.avoids_srq,
               "Give each queue pair its own receive ring, as on an adapter with no SRQ");
  add(app, "--gid-index", "N", "RoCE: the GID to use (default: a RoCEv2 one, IPv4 if there is one)",
      [&](const auto& option, const auto& text) {
        options.gid_index = number_between(0, 255, option, text);
      });
  add(app, "--roce-group", "ADDRESS",
      "RoCE: the IP group that carries multicast (default: derived from the P_Key)",
      [&](const auto& option, const auto& text) {
        auto group = IpAddress::parse(text);
        if (group && !group->is_multicast()) group.reset();
        options.roce_group = require(group, option, text, "a multicast address such as 239.1.2.3");
      });
}

void describe_interface(CLI::App& app, Options& options) {
  app.add_option("NAME", options.name, "The interface to create, such as ib0")
      ->required()
      ->type_name("");
  add(app, "--mtu", "N", "Default: the broadcast group's less 4, or 65520 in connected mode",
      [&](const auto& option, const auto& text) {
        options.mtu = number_between(kSmallestIpv4Mtu, kConnectedMtu, option, text);
      });
  add(app, "--address", "CIDR", "An IPv4 or IPv6 address; may be repeated",
      [&](const auto& option, const auto& text) {
        auto prefix = IpPrefix::parse(text);
        if (prefix && (prefix->address.is_multicast() || prefix->address.is_unspecified())) {
          prefix.reset();
        }
        options.addresses.push_back(
            require(prefix, option, text, "a unicast address such as 192.0.2.1/24"));
      })
      ->take_all();
  add(app, "--netns", "NAME", "Put the interface in this network namespace",
      [&](const auto& /*option*/, const auto& text) { options.netns = text; });
}

void describe_front(CLI::App& app, Options& options) {
  add(app, "--guest-mtu", "N", "The longest IP packet for any MAC but the interface's own",
      [&](const auto& option, const auto& text) {
        options.guest_mtu = number_between(kSmallestGuestMtu, kConnectedMtu, option, text);
      });
  add(app, "--front", "KIND", "The host side: tap (the default) or dpdk",
      [&](const auto& option, const auto& text) {
        options.front = one_of({named(FrontKind::kTap), named(FrontKind::kDpdk)}, option, text);
      });
  add(app, "--vdev", "SPEC", "DPDK: the virtual device, such as net_memif0,role=server",
      [&](const auto& /*option*/, const auto& text) { options.vdev = text; });
  add(app, "--eal", "ARGS", "DPDK: more arguments for the EAL, as one word",
      [&](const auto& /*option*/, const auto& text) { options.eal = text; });
}

void describe_daemon(CLI::App& app, Options& options) {
  add(app, "--queues", "N", "Datapath threads, 1 (the default) to 16",
      [&](const auto& option, const auto& text) {
        options.queues = number_between(1, Options::kMaxQueues, option, text);
      });
  add(app, "--cpus", "LIST", "One CPU for each queue, such as 2,3 or 2-5",
      [&](const auto& option, const auto& text) {
        options.cpus =
            require(parse_cpus(text), option, text, "a list of 1 to 16 CPUs such as 2,3 or 2-5");
      });
  add(app, "--send-queue", "N", "Depth of each send ring, 2 to 8192",
      [&](const auto& option, const auto& text) {
        options.send_queue = number_between(kShallowestQueue, kDeepestQueue, option, text);
      });
  add(app, "--recv-queue", "N", "Depth of each receive ring, 2 to 8192",
      [&](const auto& option, const auto& text) {
        options.receive_queue = number_between(kShallowestQueue, kDeepestQueue, option, text);
      });
  add(app, "--poll", "MODE", "event, adaptive (the default) or busy",
      [&](const auto& option, const auto& text) {
        options.poll =
            one_of({named(PollMode::kEvent), named(PollMode::kAdaptive), named(PollMode::kBusy)},
                   option, text);
      });
  add(app, "--log-level", "LEVEL", "debug, info (the default) or warning",
      [&](const auto& option, const auto& text) {
        options.log_level = one_of<log::Level>({{"debug", log::Level::kDebug},
                                                {"info", log::Level::kInfo},
                                                {"warning", log::Level::kWarning}},
                                               option, text);
      });
  app.add_flag("--background", options.in_background,
               "Return once there is carrier, and log to syslog, as ipoibctl up does");
}

void check_front(const Options& options) {
  if (options.front == FrontKind::kTap) {
    if (!options.vdev.empty() || !options.eal.empty()) refuse("--vdev and --eal need --front dpdk");
    return;
  }
  if (options.vdev.empty() && !names_a_device(options.eal)) {
    refuse("--front dpdk needs a device; give --vdev, or name one in --eal with -a");
  }
  if (options.netns) refuse("--netns cannot go with --front dpdk, which makes no interface");
  if (options.queues > 1) refuse("--front dpdk has one queue; leave out --queues");
}

void check_together(const Options& options) {
  check_front(options);
  if (!options.cpus.empty() && options.cpus.size() != options.queues) {
    refuse(fmt::format("--cpus lists {} and --queues is {}; give one CPU for each queue",
                       options.cpus.size(), options.queues));
  }
  if (!is_interface_name(options.name)) {
    refuse(
        fmt::format("'{}' cannot name an interface; use 1 to 15 printable characters, with no "
                    "space, /, : or %, and not 'all' or 'default'",
                    printable(options.name)));
  }
  const auto fabric = options.soft_fabric();
  if (fabric && !soft::is_fabric_name(*fabric)) {
    refuse(fmt::format(
        "'{}' cannot name a soft fabric; use 1 to 64 letters, digits, dots, dashes or underscores",
        printable(*fabric)));
  }
  if (options.guid && !fabric) refuse("--guid is for a soft fabric; add --hca soft:FABRIC");
  if (fabric && (options.gid_index || options.roce_group || options.avoids_srq)) {
    refuse("--gid-index, --roce-group and --no-srq are not for a soft fabric");
  }
  if (options.own_cm && options.refuses_connections) {
    refuse("--datagram-only cannot go with --own-cm");
  }
  if (options.mode == Mode::kConnected && options.refuses_connections) {
    refuse("--datagram-only cannot go with --mode connected");
  }
  if (options.mode == Mode::kDatagram && options.mtu > kLargestDatagramMtu) {
    refuse(fmt::format("--mtu {} is above datagram mode's {}; lower it, or add --mode connected",
                       *options.mtu, kLargestDatagramMtu));
  }
  const auto is_v6 = [](const IpPrefix& prefix) { return prefix.address.is_v6(); };
  if (options.mtu && options.mtu < kSmallestIpv6Mtu &&
      std::ranges::any_of(options.addresses, is_v6)) {
    refuse(fmt::format("an IPv6 --address needs an --mtu of at least {}", kSmallestIpv6Mtu));
  }
}

}  // namespace

std::string_view name_of(Mode mode) { return mode == Mode::kConnected ? "connected" : "datagram"; }

std::string_view name_of(FrontKind front) { return front == FrontKind::kDpdk ? "dpdk" : "tap"; }

std::string_view name_of(PollMode mode) {
  switch (mode) {
    case PollMode::kEvent: return "event";
    case PollMode::kAdaptive: return "adaptive";
    case PollMode::kBusy: return "busy";
  }
  return {};
}

std::optional<std::string> Options::soft_fabric() const {
  constexpr std::string_view kPrefix = "soft:";
  return hca.starts_with(kPrefix) ? std::optional(hca.substr(kPrefix.size())) : std::nullopt;
}

std::optional<Options> parse_options(int count, const char* const* arguments) {
  CLI::App app("Serves one IP-over-InfiniBand interface until SIGTERM.", "ipoibd");
  app.footer("Example: ipoibd ib0 --hca soft:lab --mode connected --address 192.0.2.1/24");
  Options options;
  describe_link(app, options);
  describe_adapter(app, options);
  describe_interface(app, options);
  describe_front(app, options);
  describe_daemon(app, options);
  if (!parse_command_line(app, count, arguments)) return std::nullopt;
  check_together(options);
  return options;
}

}  // namespace ipoib
