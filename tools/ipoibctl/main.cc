#include <cstdio>
#include <filesystem>

#include "datapath/hca/verbs/ports.h"
#include "tools/command_line.h"
#include "tools/control/client.h"
#include "tools/ipoibctl/fabric.h"
#include "tools/ipoibctl/text.h"

namespace ipoib {
namespace {

using control::Client;

struct Request {
  std::string command;
  std::optional<std::string> name;
  bool wants_json = false;
  // All that follows `up` or `fabric`.
  std::vector<std::string> words;
};

constexpr std::array<std::pair<const char*, const char*>, 7> kInterfaceCommands = {
    {{"down", "Stop an interface's daemon, and wait until it has gone"},
     {"stats", "Counters, with one for each reason to drop a packet"},
     {"guests", "The MACs behind a bridged interface, each with its IPoIB address"},
     {"neigh", "The IPoIB address behind each neighbour's MAC"},
     {"paths", "The way to each port that we send to"},
     {"groups", "Multicast groups"},
     {"conns", "Connected mode's connections"}}};

std::optional<Request> parse_request(int count, const char* const* arguments) {
  CLI::App app("Manages the ipoibd interfaces of this network namespace.", "ipoibctl");
  Request request;
  app.add_flag("-j,--json", request.wants_json, "Print JSON");
  app.require_subcommand(0, 1);

  const auto take_name = [&](const std::string& name) { request.name = name; };
  // All that follows it is ipoibd's to read, --help included.
  CLI::App* up =
      app.add_subcommand("up", "Start a daemon, and wait for carrier: up NAME [ipoibd's options]");
  up->allow_extras()->set_help_flag();
  const CLI::App* fabric =
      app.add_subcommand("fabric", "Describe a soft fabric, or give it faults: fabric show|set");
  app.add_subcommand("show", "Describe one interface, or all")
      ->fallthrough()
      ->add_option_function<std::string>("NAME", take_name, "The interface")
      ->type_name("");
  app.add_subcommand("ports", "The machine's InfiniBand and RoCE ports")->fallthrough();
  for (const auto& [command, help] : kInterfaceCommands) {
    app.add_subcommand(command, help)
        ->fallthrough()
        ->add_option_function<std::string>("NAME", take_name, "The interface")
        ->required()
        ->type_name("");
  }

  // CLI11 would take an interface called "show" for a second command.
  const std::span all(arguments, static_cast<size_t>(count));
  const auto command =
      std::find_if(all.begin() + 1, all.end(), [](const char* word) { return word[0] != '-'; });
  if (command != all.end() && (*command == up->get_name() || *command == fabric->get_name())) {
    request.words.assign(command + 1, all.end());
    count = static_cast<int>(command + 1 - all.begin());
  }
  if (!parse_command_line(app, count, arguments)) return std::nullopt;
  if (app.get_subcommands().empty()) {
    throw Error("a command is needed, such as show; see ipoibctl --help", Blame::kUsage);
  }
  request.command = app.get_subcommands().front()->get_name();
  return request;
}

// The daemon itself waits for carrier, and says what went wrong.
[[noreturn]] void become_daemon(std::vector<std::string> words) {
  std::erase_if(words, [](const std::string& word) { return word == "-j" || word == "--json"; });
  std::error_code ignored;
  const auto beside_us =
      std::filesystem::read_symlink("/proc/self/exe", ignored).replace_filename("ipoibd");
  words.insert(words.begin(), {"ipoibd", "--background"});
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  ::execv(beside_us.c_str(), arguments.data());
  ::execvp("ipoibd", arguments.data());
  throw_system_error(errno, "run ipoibd", "install it beside ipoibctl, or on the PATH");
}

Json ask(const std::string& name, std::string_view command) {
  Json report = Json::parse(Client::connect(name).ask(command), nullptr, false);
  const bool is_table = report.is_array() && std::ranges::all_of(report, [](const Json& row) {
                          return row.is_object();
                        });
  if (command == "show" || command == "stats" ? !report.is_object() : !is_table) {
    control::throw_other_version(name);
  }
  return report;
}

Json ports() {
  Json report = Json::array();
  for (const verbs::PortDescription& port : verbs::list_ports()) {
    report.push_back({{"hca", port.name()},
                      {"state", port.state},
                      {"physical_state", port.physical_state},
                      {"rate_gbps", port.rate},
                      {"base_lid", raw(port.lid)},
                      {"lmc", port.lmc},
                      {"sm_lid", raw(port.sm_lid)},
                      {"port_guid", to_string(port.guid)},
                      {"link_layer", port.link_layer},
                      {"mtu", port.mtu}});
  }
  return report;
}

void print(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
    throw_system_error(errno, "write the report");
  }
}

void print_report(const Request& request, const Json& report) {
  print(request.wants_json ? report.dump(-1, ' ', true) + '\n' : to_text(request.command, report));
}

// One daemon that does not answer hides none of the others.
void show_all(const Request& request) {
  Json all = Json::array();
  std::exception_ptr failure;
  for (const std::string& name : Client::interfaces()) {
    try {
      all.push_back(ask(name, request.command));
    } catch (const Error&) {
      failure = std::current_exception();
    }
  }
  if (!failure || !all.empty()) print_report(request, all);
  if (failure) std::rethrow_exception(failure);
}

void carry_out(const Request& request) {
  if (request.command == "up") become_daemon(request.words);
  if (request.command == "down") return Client::connect(*request.name).stop_daemon();
  if (request.command == "fabric")
    return print(run_fabric_command(request.words, request.wants_json));
  if (request.command == "ports") return print_report(request, ports());
  if (!request.name) return show_all(request);
  const Json report = ask(*request.name, request.command);
  print_report(request, request.command == "show" ? Json::array({report}) : report);
}

}  // namespace
}  // namespace ipoib

int main(int count, char** arguments) {
  try {
    if (const auto request = ipoib::parse_request(count, arguments)) ipoib::carry_out(*request);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ipoibctl: %s\n", error.what());
    const auto* ours = dynamic_cast<const ipoib::Error*>(&error);
    return ours != nullptr ? ours->exit_status() : ipoib::raw(ipoib::Blame::kOperation);
  }
}
