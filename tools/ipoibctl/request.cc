#include "tools/ipoibctl/request.h"

#include <span>

#include "datapath/base/number.h"
#include "tools/command_line.h"
#include "tools/ipoibctl/launch.h"

namespace ipoib {
namespace {

using Take = std::function<void(const std::string&)>;

// Enough for the InfiniBand and IPoIB headers.
constexpr uint32_t kShortestSnap = 72;

template <typename Number>
Number require_between(std::string_view option, const std::string& text, Number least,
                       Number most) {
  if (const auto number = parse_between(text, least, most)) return *number;
  throw Error(
      fmt::format("{} '{}' is not a number from {} to {}", option, printable(text), least, most),
      ExitCode::kUsage);
}

CLI::Option* add(CLI::App* command, const char* option, const char* value_name, const char* help,
                 const Take& take) {
  return command->add_option_function(option, take, help)->type_name(value_name);
}

void add_count(CLI::App* command, const char* help, uint64_t& count) {
  add(command, "-c,--count", "COUNT", help, [&count](const std::string& text) {
    count = require_between<uint32_t>("--count", text, 1, UINT32_MAX);
  });
}

class Grammar {
 public:
  Grammar(CLI::App& app, Request& request) : app_(app), request_(request) {
    add_changes();
    add_reports();
    add_diagnosis();
    add_selftest();
    add_verbatim("fabric", "Describe a soft fabric, or give it faults: fabric show|set");
  }

  bool knows(std::string_view command) const {
    return !app_.get_subcommands([&](CLI::App* each) { return each->get_name() == command; })
                .empty();
  }

  // Whether all that follows the command is another's to read, --help included.
  bool is_verbatim(std::string_view command) const {
    return std::ranges::find(verbatim_, command) != verbatim_.end();
  }

 private:
  void add_verbatim(const char* command, const char* help) {
    app_.add_subcommand(command, help);
    verbatim_.emplace_back(command);
  }

  CLI::App* for_all(const char* name, const char* help) {
    CLI::App* command = app_.add_subcommand(name, help)->fallthrough();
    add(command, "NAME", "", "The interface", [this](const auto& text) { request_.name = text; });
    return command;
  }

  CLI::App* for_one(const char* name, const char* help) {
    CLI::App* command = for_all(name, help);
    command->get_option("NAME")->required();
    return command;
  }

  void add_changes() {
    add_verbatim("up", "Start a daemon, and wait for carrier: up NAME [ipoibd's options]");
    for_one("down", "Stop an interface's daemon and its children, and wait until they have gone");
    CLI::App* set = for_one("set", "Change the mode, the MTU or the polling, under traffic");
    add(set, "SETTING", "", "mode, mtu or poll", [this](const auto& text) {
      request_.setting = text;
    })->required();
    add(set, "VALUE", "", "datagram or connected; a number or auto; event, adaptive or busy",
        [this](const auto& text) { request_.value = text; })
        ->required();
    add_verbatim("child", "An interface in another partition: child add|del NAME PKEY");
  }

  void add_reports() {
    for_all("show", "Describe one interface, or all");
    for_one("showconf", "A file for --config that gives the interface as it is now");
    for_one("stats", "Counters, with one for each reason to drop a packet");
    for_one("guests", "The MACs behind a bridged interface, each with its IPoIB address");
    for_one("queues", "What each datapath thread has carried");
    for_one("neigh", "The IPoIB address behind each neighbour's MAC");
    for_one("peers", "What was sent, dropped and marked for each peer, and what waits");
    for_one("paths", "The way to each port that we send to");
    for_one("groups", "Multicast groups");
    for_one("conns", "Connected mode's connections");
    app_.add_subcommand("ports", "The machine's InfiniBand and RoCE ports")->fallthrough();
    for_all("metrics", "Counters in Prometheus's text format");
    add_watch(for_all("top", "Live rates"), "Stop after this many tables");
    add_watch(for_all("monitor", "A line for each change"), "Stop after this many events");
  }

  void add_watch(CLI::App* command, const char* count_help) {
    add(command, "-i,--interval", "SECONDS", "0.1 to 3600 (default: 1)", [this](const auto& text) {
      const std::chrono::duration<double> interval(
          require_between("--interval", text, 0.1, 3600.0));
      request_.watch.interval = std::chrono::round<Duration>(interval);
    });
    add_count(command, count_help, request_.watch.count);
  }

  void add_diagnosis() {
    add(for_all("doctor", "Find the step that fails, and say how to mend it"), "PEER_IP", "",
        "A neighbour to follow the way to", [this](const auto& text) { request_.peer = text; });

    CLI::App* capture = for_one("capture", "Write the fabric's side of the traffic, for Wireshark");
    add(capture, "-w,--write", "FILE", "The pcap file, or - for standard output",
        [this](const auto& text) { request_.capture.file = text; })
        ->required();
    add_count(capture, "Stop after this many frames", request_.capture.count);
    add(capture, "-s,--snap-length", "BYTES", "Keep only the start of each frame",
        [this](const auto& text) {
          request_.capture.snap_length =
              require_between("--snap-length", text, kShortestSnap, capture::kLongestFrame);
        });
  }

  void add_selftest() {
    CLI::App* command =
        app_.add_subcommand("selftest", "Try a port with two interfaces, and print a report")
            ->fallthrough();
    add(command, "--hca", "PORT", "The port, as for ipoibd and with the same default",
        [this](const auto& text) { request_.selftest.hca = text; });
    add(command, "--pkey", "KEY", "The partition (default: the key at index 0)",
        [this](const auto& text) { request_.selftest.pkey = to_string(require_pkey(text)); });
  }

  CLI::App& app_;
  Request& request_;
  std::vector<std::string_view> verbatim_;
};

}  // namespace

std::optional<Request> parse_request(int count, const char* const* arguments) {
  CLI::App app("Manages the ipoibd interfaces of this network namespace.", "ipoibctl");
  Request request;
  app.add_flag("-j,--json", request.wants_json, "Print JSON");
  app.require_subcommand(0, 1);
  const Grammar grammar(app, request);

  const std::span all(arguments, static_cast<size_t>(count));
  const auto command =
      std::find_if(all.begin() + 1, all.end(), [](const char* word) { return word[0] != '-'; });
  if (command != all.end() && std::string_view(*command) == "help") {
    const std::array<const char*, 2> asking = {all.front(), "--help"};
    parse_command_line(app, asking.size(), asking.data());
    return std::nullopt;
  }
  if (command != all.end() && !grammar.knows(*command)) {
    throw Error(fmt::format("there is no command '{}'; see ipoibctl --help", printable(*command)),
                ExitCode::kUsage);
  }
  if (command != all.end() && grammar.is_verbatim(*command)) {
    request.words.assign(command + 1, all.end());
    count = static_cast<int>(command + 1 - all.begin());
  }
  if (!parse_command_line(app, count, arguments)) return std::nullopt;
  if (app.get_subcommands().empty()) {
    throw Error("a command is needed, such as show; see ipoibctl --help", ExitCode::kUsage);
  }
  request.command = app.get_subcommands().front()->get_name();
  return request;
}

}  // namespace ipoib
