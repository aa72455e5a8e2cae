#include "tools/ipoibctl/request.h"

#include "datapath/base/number.h"
#include "tools/command_line.h"
#include "tools/control/keyword.h"
#include "tools/ipoibctl/operands.h"

namespace ipoib {
namespace {

using Take = std::function<void(const std::string&)>;
using Words = std::vector<std::string>;

// Enough for the InfiniBand and IPoIB headers.
constexpr uint32_t kShortestSnap = 72;

[[noreturn]] void refuse(const std::string& message) { throw Error(message, ExitCode::kUsage); }

template <typename Number>
Number require_between(std::string_view option, const std::string& text, Number least,
                       Number most) {
  if (const auto number = parse_between(text, least, most)) return *number;
  refuse(
      fmt::format("{} '{}' is not a number from {} to {}", option, printable(text), least, most));
}

void set_netns(std::optional<std::string>& netns, const std::string& text) {
  if (netns) refuse(fmt::format("'{}' is a second network namespace; give one", printable(text)));
  netns = text;
}

void add(CLI::App& app, const char* option, const char* value_name, const char* help,
         const Take& take) {
  app.add_option_function(option, take, help)->type_name(value_name);
}

void add_flag(CLI::App& app, const char* option, const char* help, bool& flag) {
  app.add_flag_callback(option, [&flag] { flag = true; }, help);
}

void add_count(CLI::App& app, const char* help, uint64_t& count) {
  add(app, "-c,--count", "COUNT", help, [&count](const std::string& text) {
    count = require_between<uint32_t>("--count", text, 1, UINT32_MAX);
  });
}

void add_no_options(CLI::App& /*app*/, Request& /*request*/) {}

void add_all_option(CLI::App& app, Request& request) {
  add_flag(app, "-a,--all", "Also the interfaces of other network namespaces",
           request.wants_all_namespaces);
}

void add_watch_options(CLI::App& app, Request& request) {
  add_all_option(app, request);
  add(app, "-i,--interval", "SECONDS", "0.1 to 3600 (default: 1)", [&request](const auto& text) {
    const std::chrono::duration<double> interval(require_between("--interval", text, 0.1, 3600.0));
    request.watch.interval = std::chrono::round<Duration>(interval);
  });
  add_count(app, "Stop after this many tables or events", request.watch.count);
}

void add_capture_options(CLI::App& app, Request& request) {
  add(app, "-w,--write", "FILE", "The pcap file, or - for standard output",
      [&request](const auto& text) { request.capture.file = text; });
  add_count(app, "Stop after this many frames", request.capture.count);
  add(app, "-s,--snap-length", "BYTES", "Keep only the start of each frame",
      [&request](const auto& text) {
        request.capture.snap_length =
            require_between("--snap-length", text, kShortestSnap, capture::kLongestFrame);
      });
}

void add_selftest_options(CLI::App& app, Request& request) {
  add(app, "--hca", "PORT", "The port, as for ipoibd and with the same default",
      [&request](const auto& text) { request.selftest.hca = text; });
  add(app, "--pkey", "KEY", "The partition (default: the key at index 0)",
      [&request](const auto& text) { request.selftest.pkey = to_string(require_pkey(text)); });
}

struct Command {
  // As a keyword.
  std::string_view spellings;
  std::string_view summary;
  // What follows the command, with a line for each form.
  std::string_view usage;
  void (Operands::*read)();
  // Null if options that we do not know are left among the operands.
  void (*add_options)(CLI::App&, Request&) = add_no_options;

  std::string_view name() const { return spellings.substr(0, spellings.find('|')); }
};

constexpr std::string_view kName = "[[dev] NAME]";

constexpr auto kCommands = std::to_array<Command>({
    {"up", "Start a daemon, and wait for carrier", "[dev] NAME [ipoibd's options]",
     &Operands::read_up, nullptr},
    {"down", "Stop an interface's daemon and its children, and wait until they have gone", kName,
     &Operands::read_one_name},
    {"set", "Change the mode, the MTU, the polling or the log level, under traffic",
     "[[dev] NAME] [mode datagram|connected] [mtu N|auto] [poll event|adaptive|busy] "
     "[log-level debug|info|warning]",
     &Operands::read_set},
    {"child", "Add, delete or list interfaces on the same port in other partitions",
     "add [[dev] NAME] PKEY [ipoibd's options]\ndel [[dev] NAME] PKEY\nlist [[dev] NAME]",
     &Operands::read_child, nullptr},
    {"show", "Describe one interface, or all", kName, &Operands::read_any_name, add_all_option},
    {"showconf", "A file for --config that gives the interface as it is now", kName,
     &Operands::read_one_name},
    {"stats", "Counters, with one for each reason to drop a packet", kName,
     &Operands::read_one_name},
    {"guests", "The MACs behind a bridged interface, each with its IPoIB address", kName,
     &Operands::read_one_name},
    {"queues", "What each datapath thread has carried", kName, &Operands::read_one_name},
    {"neigh|neighbors|neighbours", "Show each neighbour's IPoIB address, or resolve them again",
     "[show] [[dev] NAME]\nflush [[dev] NAME|all]", &Operands::read_neigh},
    {"peers", "What was sent, dropped and marked for each peer, and what waits", kName,
     &Operands::read_one_name},
    {"paths", "The path to each port that we send to", kName, &Operands::read_one_name},
    {"groups", "Multicast groups", kName, &Operands::read_one_name},
    {"conns|connections", "Connected mode's connections", kName, &Operands::read_one_name},
    {"ports", "The machine's InfiniBand and RoCE ports", "", &Operands::read_nothing},
    {"metrics", "Counters in Prometheus's text format", kName, &Operands::read_any_name,
     add_all_option},
    {"top", "Live rates", kName, &Operands::read_any_name, add_watch_options},
    {"monitor", "A line for each change", kName, &Operands::read_any_name, add_watch_options},
    {"doctor", "Find the step that fails, and say how to mend it", "[[dev] NAME] [PEER_IP]",
     &Operands::read_doctor},
    {"capture", "Write the fabric's side of the traffic, for Wireshark", "[[dev] NAME] -w FILE",
     &Operands::read_one_name, add_capture_options},
    {"selftest", "Try a port with two interfaces, and print a report", "", &Operands::read_nothing,
     add_selftest_options},
    {"fabric", "Describe a running soft fabric of this user's, or change it at once",
     "show [-j|--json] [soft:]FABRIC\nset [soft:]FABRIC CHANGE", &Operands::read_fabric, nullptr},
    {"help", "List the commands, or describe one", "[COMMAND]", &Operands::read_nothing},
});

const Command& find_command(std::string_view word) {
  control::Keywords keywords;
  for (const Command& command : kCommands) keywords.push_back(command.spellings);
  if (const auto name = control::find_keyword(word, keywords)) {
    return *std::ranges::find(kCommands, *name, &Command::name);
  }
  refuse(fmt::format("there is no command '{}'; see ipoibctl --help", printable(word)));
}

// ip(8) writes its long options with one dash.
void respell_long_options(Words& words) {
  for (auto word = words.begin(); word != words.end() && *word != "--"; ++word) {
    const bool is_file = word != words.begin() && (word[-1] == "-w" || word[-1] == "--write");
    if (!is_file && (*word == "-netns" || *word == "-json" || *word == "-all" || *word == "-help"))
      word->insert(0, "-");
  }
}

bool is_option(const std::string& word) {
  return word.size() > 1 && word[0] == '-' && (word[1] < '0' || word[1] > '9');
}

// The options of one command, or those that may come before the command.
class Options {
 public:
  Options(const Command* command, Request& request, bool& wants_help)
      : command_(command), request_(request), wants_help_(wants_help) {
    app_.set_help_flag();
    app_.allow_extras()->prefix_command(command == nullptr);
    add_flag(app_, "-h,--help", "Print this help", wants_help);
    add_flag(app_, "-j,--json", "Print JSON", request.wants_json);
    add(app_, "-n,--netns", "NETNS", "That network namespace, by name, absolute path or PID",
        [&request](const auto& text) { set_netns(request.netns, text); });
    if (command == nullptr) add_all_option(app_, request);
    if (command != nullptr && command->add_options != nullptr) command->add_options(app_, request);
  }

  // Returns the other words, or nothing if it has printed the version.
  std::optional<Words> take_from(const Words& words) {
    if (command_ != nullptr && command_->add_options == nullptr) return take_ours_from(words);
    std::vector<const char*> arguments = {"ipoibctl"};
    for (const std::string& word : words) arguments.push_back(word.c_str());
    if (!parse_command_line(app_, static_cast<int>(arguments.size()), arguments.data()))
      return std::nullopt;

    Words others = app_.remaining();
    const auto end = std::ranges::find(others, "--");
    const auto unknown = std::find_if(others.begin(), end, is_option);
    if (unknown != end && command_ != nullptr) refuse_option(*unknown);
    if (unknown != end && unknown == others.begin()) {
      refuse(fmt::format("'{}' is no option that may come before the command; see ipoibctl --help",
                         printable(*unknown)));
    }
    if (end != others.end() && (command_ != nullptr || end == others.begin())) others.erase(end);
    return others;
  }

  bool has(const std::string& option) const { return app_.get_option_no_throw(option) != nullptr; }
  bool was_given(const std::string& option) const { return app_.count(option) > 0; }

  [[noreturn]] void refuse_option(const std::string& word) const {
    refuse(fmt::format("{0} has no option '{1}'; see ipoibctl {0} --help", command_->name(),
                       printable(word)));
  }

  std::string describe() const {
    std::string text = "Options:\n";
    for (const CLI::Option* option : app_.get_options()) {
      const std::string value = option->get_expected() > 0 ? option->get_type_name() : "";
      text += fmt::format("  {:28}{}\n", option->get_name(false, true) + ' ' + value,
                          option->get_description());
    }
    return text;
  }

 private:
  // The others' values may look like anything, so only whole words count.
  Words take_ours_from(const Words& words) {
    constexpr std::string_view kJoined = "--netns=";
    Words others;
    for (auto word = words.begin(); word != words.end(); ++word) {
      if (*word == "-h" || *word == "--help") {
        wants_help_ = true;
      } else if (*word == "-j" || *word == "--json") {
        request_.wants_json = true;
      } else if (word->starts_with(kJoined)) {
        take_netns("--netns", word->substr(kJoined.size()), others);
      } else if (*word == "-n" || *word == "--netns") {
        const std::string& option = *word;
        if (++word == words.end()) refuse(option + " needs a network namespace");
        take_netns(option, *word, others);
      } else {
        others.push_back(*word);
      }
    }
    return others;
  }

  // After `child add`, --netns is ipoibd's option, which places the child and not the parent.
  void take_netns(std::string_view option, const std::string& value, const Words& before) {
    const bool is_childs = option == "--netns" && command_->name() == "child" && !before.empty() &&
                           control::find_keyword(before.front(), {"add"});
    set_netns(is_childs ? request_.child_netns : request_.netns, value);
  }

  const Command* command_;
  Request& request_;
  bool& wants_help_;
  CLI::App app_{"", "ipoibctl"};
};

std::string describe_commands(const Options& options) {
  std::string text = fmt::format(
      "Manages the ipoibd interfaces of a network namespace.\n"
      "Usage: ipoibctl [OPTIONS] COMMAND\n\n{}\nSubcommands:\n",
      options.describe());
  for (const Command& command : kCommands) {
    text += fmt::format("  {:10}{}\n", command.name(), command.summary);
  }
  return text +
         "\nA command or a keyword may be shortened while it stays unique. NAME may be left out\n"
         "if there is only one interface. ipoibctl help COMMAND says more.\n";
}

Request help_for(const Command& command) {
  Request request;
  bool unused = false;
  request.command = "help";
  request.topic = command.name();
  request.help = fmt::format("{}.\n", command.summary);
  std::string_view lead = "Usage:";
  for (std::string_view forms = command.usage; !forms.empty() || !lead.empty(); lead = "") {
    const std::string_view form = forms.substr(0, forms.find('\n'));
    forms.remove_prefix(std::min(form.size() + 1, forms.size()));
    request.help +=
        fmt::format("{:7}ipoibctl {}{}{}\n", lead, command.name(), form.empty() ? "" : " ", form);
  }
  // Its changes follow, and scripts take each indented line for one.
  if (command.name() == "fabric") return request;
  request.help += '\n' + Options(&command, request, unused).describe();
  return request;
}

}  // namespace

std::optional<Request> parse_request(Words words, const InterfaceLookup& lookup) {
  respell_long_options(words);
  Request request;
  bool wants_help = false;
  Options leading(nullptr, request, wants_help);
  auto rest = leading.take_from(words);
  if (!rest) return std::nullopt;
  if (rest->empty() && !wants_help)
    refuse("a command is needed, such as show; see ipoibctl --help");

  const Command& command = find_command(rest->empty() ? "help" : rest->front());
  Options options(&command, request, wants_help);
  const bool has_command = !rest->empty();
  if (has_command) rest = options.take_from({rest->begin() + 1, rest->end()});
  if (!rest) return std::nullopt;
  request.command = command.name();
  if (request.command == "help") {
    if (!rest->empty()) return help_for(find_command(rest->front()));
    request.help = describe_commands(leading);
    return request;
  }

  request.topic = request.command;
  Operands operands(*rest, request, lookup);
  if (wants_help || (command.add_options != nullptr && operands.end_with_help()))
    return help_for(command);
  if (request.wants_all_namespaces && !options.has("--all")) options.refuse_option("--all");
  if (options.has("--write") && !options.was_given("--write")) {
    refuse("--write is required; see ipoibctl capture --help");
  }
  (operands.*command.read)();
  return request.command == "help" ? help_for(command) : request;
}

}  // namespace ipoib
