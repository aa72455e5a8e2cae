#include <fmt/format.h>

#include <cstdio>

#include "datapath/base/error.h"
#include "tools/control/client.h"
#include "tools/ipoibctl/doctor/doctor.h"
#include "tools/ipoibctl/fabric.h"
#include "tools/ipoibctl/launch.h"
#include "tools/ipoibctl/metrics.h"
#include "tools/ipoibctl/ports.h"
#include "tools/ipoibctl/request.h"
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

void show(const Request& request) {
  Json all = Json::array();
  const std::exception_ptr failure =
      visit_each(interfaces_meant_by(request.name),
                 [&](const auto& name) { all.push_back(ask(name, "show")); });
  if (!failure || !all.empty()) print_report(request, all);
  if (failure) std::rethrow_exception(failure);
}

void show_configuration(const std::string& name) {
  const Json reply = ask(name, "showconf");
  std::string text;
  for (const Json& line : reply.at("lines")) text += printable(line.get<std::string>()) + '\n';
  print(text);
}

void set(const Request& request) {
  // The daemon judges the words. Escaping keeps them on the one line that it reads.
  ask(*request.name, printable(fmt::format("set {} {}", request.setting, request.value)));
}

void carry_out(const Request& request) {
  const std::string& command = request.command;
  if (command == "up") become_daemon(request.words);
  if (command == "down") return Client::connect(*request.name).stop_daemon();
  if (command == "set") return set(request);
  if (command == "child") return run_child_command(request.words);
  if (command == "fabric") return print(run_fabric_command(request.words, request.wants_json));
  if (command == "capture") return run_capture(*request.name, request.capture);
  if (command == "top") return run_top(request.name, request.watch, request.wants_json);
  if (command == "monitor") return run_monitor(request.name, request.watch, request.wants_json);
  if (command == "metrics") return print_metrics(request.name);
  if (command == "ports") return print_report(request, ports());
  if (command == "show") return show(request);
  if (command == "showconf") return show_configuration(*request.name);
  if (command == "stats") return print_report(request, ask(*request.name, command));
  print_report(request, ask_rows(*request.name, command));
}

// False if a step has failed, and the report says so.
bool run(const Request& request) {
  if (request.command == "doctor")
    return doctor::run(request.name, request.peer, request.wants_json);
  if (request.command == "selftest") return selftest::run(request.selftest, request.wants_json);
  carry_out(request);
  return true;
}

}  // namespace
}  // namespace ipoib

int main(int count, char** arguments) {
  try {
    const auto request = ipoib::parse_request(count, arguments);
    return !request || ipoib::run(*request) ? 0 : ipoib::raw(ipoib::ExitCode::kOperation);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ipoibctl: %s\n", error.what());
    const auto* ours = dynamic_cast<const ipoib::Error*>(&error);
    return ours != nullptr ? ours->exit_status() : ipoib::raw(ipoib::ExitCode::kOperation);
  }
}
