// What our programs do alike: one message on standard error, and the exit statuses of ip(8).
#pragma once

#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "datapath/base/error.h"
#include "netif/host/dpdk/secrets.h"

namespace ipoib {

// False if the command line asked only for help or the version, which is then printed.
inline bool parse_command_line(CLI::App& app, int count, const char* const* arguments) {
  app.set_version_flag("-V,--version", app.get_name() + " " + IPOIB_VERSION);
  try {
    app.parse(count, arguments);
    return true;
  } catch (const CLI::Success& request) {
    app.exit(request);
    return false;
  } catch (const CLI::ParseError& error) {
    throw Error(fmt::format("{}; see {} --help", dpdk::printable_without_secrets(error.what()),
                            app.get_name()),
                ExitCode::kUsage);
  }
}

}  // namespace ipoib
