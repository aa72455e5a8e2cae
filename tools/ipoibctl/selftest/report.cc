#include "tools/ipoibctl/selftest/report.h"

#include <fmt/format.h>
#include <sys/utsname.h>

#include <future>
#include <thread>

#include "datapath/base/error.h"
#include "datapath/hca/verbs/adapter_facts.h"
#include "datapath/os/clock.h"
#include "tools/ipoibctl/ports.h"
#include "tools/ipoibctl/text.h"

namespace ipoib::selftest {
namespace {

constexpr size_t kWidth = 100;
constexpr size_t kIndent = 13;

// "KEY VALUE" for each of the object's entries, after the title, on as many lines as that takes.
std::string paragraph(std::string_view title, const Json& object) {
  if (object.empty()) return {};
  std::string text;
  std::string line = fmt::format("  {:{}}", title, kIndent - 4);
  for (const auto& item : object.items()) {
    const std::string entry =
        fmt::format("  {} {}", printable(item.key()), cell(object, item.key()));
    if (line.size() > kIndent && line.size() + entry.size() > kWidth)
      text += std::exchange(line, std::string(kIndent - 2, ' ')) + '\n';
    line += entry;
  }
  return text + line + '\n';
}

Json only(const Json& object, std::initializer_list<const char*> keys) {
  Json part;
  for (const char* key : keys) {
    if (object.contains(key)) part[key] = object.at(key);
  }
  return part;
}

Json above_zero(const Json& counters) {
  Json part;
  for (const auto& item : counters.items()) {
    if (item.value() != 0) part[item.key()] = item.value();
  }
  return part;
}

std::string interface_text(const Json& interface) {
  std::string text =
      paragraph("link", only(interface.at("show"), {"hca", "lid", "pkey", "cm", "pinned_bytes"}));
  if (!interface.at("stats").is_null())
    text += paragraph("counters", above_zero(interface.at("stats")));
  std::string_view title = "log";
  for (const Json& line : interface.at("log")) {
    text += fmt::format("  {:{}}{}\n", std::exchange(title, ""), kIndent - 2,
                        printable(line.get<std::string>()));
  }
  return text;
}

Json describe_adapter(const std::string& hca) {
  Json parts = Json::object();
  try {
    const verbs::PortDescription port = verbs::choose_port(verbs::list_ports(), hca);
    parts["port"] = port_row(port);
    const verbs::AdapterFacts facts = verbs::read_adapter_facts(port);
    for (const auto& [key, text] : facts.identity)
      parts["adapter"][key] = text.empty() ? Json() : Json(text);
    for (const auto& [key, limit] : facts.limits) parts["limits"][key] = limit;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the daemons have met it, and say why.
  }
  return parts;
}

}  // namespace

Json describe_machine(const std::string& hca, TimePoint deadline) {
  utsname system{};
  ::uname(&system);
  Json report = {{"ipoibd", IPOIB_VERSION},
                 {"kernel", fmt::format("{} {}", system.release, system.machine)},
                 {"port", nullptr},
                 {"adapter", nullptr},
                 {"limits", nullptr}};
  if (hca.starts_with("soft:")) return report;
  // On a thread that can be left behind, since an adapter that hangs is worth a report too.
  std::packaged_task<Json()> task([hca] { return describe_adapter(hca); });
  std::future<Json> parts = task.get_future();
  std::thread(std::move(task)).detach();
  if (parts.wait_for(deadline - clock_now()) == std::future_status::ready)
    report.update(parts.get());
  return report;
}

std::string details_text(const Json& report) {
  std::string text =
      "\nThis machine:\n" + paragraph("software", only(report, {"ipoibd", "kernel"}));
  for (const char* part : {"port", "adapter", "limits"}) text += paragraph(part, report.at(part));
  size_t number = 0;
  for (const Json& interface : report.at("interfaces"))
    text += fmt::format("\nInterface {}:\n{}", ++number, interface_text(interface));
  return text;
}

}  // namespace ipoib::selftest
