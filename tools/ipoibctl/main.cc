#include <net/if.h>

#include <cstdio>

#include "datapath/base/error.h"
#include "tools/control/client.h"
#include "tools/ipoibctl/children.h"
#include "tools/ipoibctl/doctor/doctor.h"
#include "tools/ipoibctl/fabric.h"
#include "tools/ipoibctl/fabric_changes.h"
#include "tools/ipoibctl/flush.h"
#include "tools/ipoibctl/launch.h"
#include "tools/ipoibctl/metrics.h"
#include "tools/ipoibctl/namespaces.h"
#include "tools/ipoibctl/ports.h"
#include "tools/ipoibctl/request.h"
#include "tools/ipoibctl/targets.h"
#include "tools/ipoibctl/text.h"

namespace ipoib {
namespace {

using control::Client;

Json ports() {
  Json report = Json::array();
  for (const verbs::PortDescription& port : verbs::list_ports()) report.push_back(port_row(port));
  return report;
}

void print_report(const Request& request, const Json& report) {
  print(request.wants_json ? to_json_line(report) : to_text(request.command, report));
}

Selection selection_of(const Request& request) {
  return {request.name, request.wants_all_namespaces};
}

// Prints the rows of those that answer, and then reports one that did not.
void print_rows_of_each(const Request& request,
                        const std::function<void(const Target&, Json& rows)>& add_rows) {
  if (request.wants_all_namespaces) check_served(selection_of(request));
  Json rows = Json::array();
  const std::exception_ptr failure = visit_each(
      list_targets(selection_of(request)), [&](const Target& target) { add_rows(target, rows); });
  if (!failure || !rows.empty()) print_report(request, rows);
  if (failure) std::rethrow_exception(failure);
}

void show(const Request& request) {
  print_rows_of_each(request, [](const Target& target, Json& rows) {
    rows.push_back(target.label(target.ask("show")));
  });
}

void show_children(const Request& request) {
  print_rows_of_each(request,
                     [](const Target& parent, Json& rows) { list_children(parent.name, rows); });
}

void show_configuration(const std::string& name) {
  const Json reply = ask(name, "showconf");
  std::string text;
  for (const Json& line : reply.at("lines")) text += printable(line.get<std::string>()) + '\n';
  print(text);
}

// The daemon judges the values. Escaping keeps each as one word of the line that it reads.
void set(const Request& request) {
  std::string line = "set";
  for (const std::string& word : request.words) {
    line += ' ';
    for (const char letter : printable(word))
      line += letter == ' ' ? "\\x20" : std::string(1, letter);
  }
  ask(*request.name, line);
}

void print_help(const Request& request) {
  print(request.help);
  if (request.topic == "fabric") print('\n' + describe_fabric_changes());
  if (request.topic != "up" && request.topic != "child") return;
  print("\nipoibd's own help follows.\n");
  exec_daemon({"--help"});
}

void carry_out(const Request& request) {
  const std::string& command = request.command;
  const Selection selection = selection_of(request);
  if (command == "down") return Client::connect(*request.name).stop_daemon();
  if (command == "set") return set(request);
  if (command == "child del") return delete_child(*request.name, request.pkey);
  if (command == "child list") return show_children(request);
  if (command == "neigh flush") return flush_neighbours(request.name);
  if (command == "fabric show") return print(show_fabric(*request.name, request.wants_json));
  if (command == "fabric set") return set_fabric(*request.name, request.words);
  if (command == "capture") return run_capture(*request.name, request.capture);
  if (command == "top") return run_top(selection, request.watch, request.wants_json);
  if (command == "monitor") return run_monitor(selection, request.watch, request.wants_json);
  if (command == "metrics") return print_metrics(selection);
  if (command == "ports") return print_report(request, ports());
  if (command == "show") return show(request);
  if (command == "showconf") return show_configuration(*request.name);
  if (command == "stats") return print_report(request, ask(*request.name, command));
  print_report(request, ask_rows(*request.name, request.topic));
}

// False if a step has failed, and the report says so.
bool run(const Request& request) {
  if (request.command == "help") {
    print_help(request);
    return true;
  }
  // A daemon stays out of the namespace: its adapter may not work there, and it would keep the
  // namespace from ending.
  if (request.command == "up") {
    become_daemon(request.words, request.netns ? netns_for_daemon(*request.netns) : std::nullopt);
  }
  if (request.command == "child add") add_child(request);

  const ChosenNamespace there(request.netns);
  if (request.command == "doctor")
    return doctor::run(request.name, request.peer, request.netns, request.wants_json);
  if (request.command == "selftest") return selftest::run(request.selftest, request.wants_json);
  carry_out(request);
  return true;
}

InterfaceLookup real_interfaces() {
  return {.served =
              [](const auto& netns) {
                const ChosenNamespace there(netns);
                return Client::interfaces();
              },
          .exists =
              [](const auto& netns, const std::string& name) {
                const ChosenNamespace there(netns);
                return ::if_nametoindex(name.c_str()) != 0;
              }};
}

}  // namespace
}  // namespace ipoib

int main(int count, char** arguments) {
  try {
    const auto request = ipoib::parse_request({arguments + std::min(count, 1), arguments + count},
                                              ipoib::real_interfaces());
    return !request || ipoib::run(*request) ? 0 : ipoib::raw(ipoib::ExitCode::kOperation);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ipoibctl: %s\n", error.what());
    const auto* ours = dynamic_cast<const ipoib::Error*>(&error);
    return ours != nullptr ? ours->exit_status() : ipoib::raw(ipoib::ExitCode::kOperation);
  }
}
