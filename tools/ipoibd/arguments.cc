#include "tools/ipoibd/arguments.h"

#include <filesystem>

#include "netif/host/dpdk/secrets.h"
#include "netif/host/tap/tap_device.h"
#include "tools/command_line.h"
#include "tools/ipoibd/settings.h"

namespace ipoib {
namespace {

CLI::Option* describe(CLI::App& app, const Setting& setting) {
  const std::string name(setting.option);
  const std::string help(setting.help);
  if (setting.form == Setting::Form::kFlag) return app.add_flag(name, help);
  CLI::Option* option = app.add_option(name, help)->type_name(std::string(setting.value_name));
  return setting.form == Setting::Form::kList ? option->take_all() : option;
}

void check_name(const std::string& name) {
  if (is_interface_name(name)) return;
  throw Error(fmt::format("'{}' cannot name an interface; use 1 to 15 printable characters, with "
                          "no space, /, : or %, and not 'all' or 'default'",
                          dpdk::printable_without_secrets(name)),
              ExitCode::kUsage);
}

// A daemon in the background reloads from another working directory.
std::string absolute_path(const std::string& file) {
  std::error_code failure;
  const std::string path = std::filesystem::absolute(file, failure);
  if (!failure) return path;
  throw Error(fmt::format("--config '{}' is not the path of a file", printable(file)),
              ExitCode::kUsage);
}

}  // namespace

std::optional<CommandLine> parse_arguments(int count, const char* const* arguments) {
  CLI::App app("Serves one IP-over-InfiniBand interface until SIGTERM.", "ipoibd");
  app.footer("Example: ipoibd ib0 --hca soft:lab --mode connected --address 192.0.2.1/24");
  CommandLine given;
  const CLI::Option* name =
      app.add_option("NAME", given.name, "The interface to create, such as ib0")->type_name("");
  for (const Setting& setting : all_settings()) describe(app, setting);
  CLI::Option* config =
      app.add_option("--config", "Read this file first, and again at SIGHUP")->type_name("FILE");
  app.add_flag("--check-config", given.only_checks,
               "Print the settings that the file and the options come to, and start nothing")
      ->needs(config);
  app.add_flag("--background", given.in_background,
               "Return once there is carrier, and log to syslog, as ipoibctl up does");
  app.add_flag("--no-wait", given.skips_carrier_wait,
               "Count as started once the interface exists, with or without carrier");
  if (!parse_command_line(app, count, arguments)) return std::nullopt;

  if (name->count() > 0) {
    check_name(given.name);
  } else if (!given.only_checks) {
    throw Error("NAME is required; see ipoibd --help", ExitCode::kUsage);
  }
  if (config->count() > 0) given.config_file = absolute_path(config->results().front());
  for (const Setting& setting : all_settings()) {
    for (const std::string& value : app[std::string(setting.option)]->results()) {
      given.assignments.push_back({&setting, value});
    }
  }
  return given;
}

}  // namespace ipoib
