#include "tools/ipoibd/reload.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "datapath/base/error.h"
#include "tools/ipoibd/mtu_ownership.h"
#include "tools/ipoibd/settings.h"

namespace ipoib {
namespace {

void check_reloadable(const Options& running, const Options& wanted) {
  std::vector<std::string> keys;
  for (const Setting& setting : all_settings()) {
    if (!setting.is_reloadable && setting.write(running) != setting.write(wanted)) {
      keys.push_back(fmt::format("{}=", setting.key));
    }
  }
  if (!keys.empty()) {
    throw Error(fmt::format("restart the daemon to change {}", fmt::join(keys, ", ")),
                ExitCode::kUsage);
  }
}

}  // namespace

void reload(const Subject& subject, const Options& wanted) {
  Options& running = subject.options;
  check_reloadable(running, wanted);
  // This alone can fail, so it comes first.
  if (wanted.addresses != running.addresses) {
    subject.front.set_addresses(wanted.addresses);
  } else {
    subject.front.renew_addresses();
  }
  subject.driver.with_interface([&](Interface& interface) {
    const bool has_drifted = wanted.mtu && wanted.mtu != interface.host().mtu;
    const bool has_changed = wanted.mode != running.mode || wanted.mtu != running.mtu;
    // One that another program has set stays, unless the file names one.
    const bool is_ours = (wanted.mtu && !wanted.inherits_mtu) || own_mtu(interface, running) != 0;
    interface.set_mode(wanted.mode);
    if (is_ours && (has_drifted || has_changed)) interface.set_mtu(wanted.mtu);
  });
  subject.driver.set_poll_mode(wanted.poll);
  log::set_threshold(wanted.log_level);
  running = wanted;
}

}  // namespace ipoib
