#include "tools/ipoibd/privileges.h"

#include <sys/capability.h>
#include <sys/prctl.h>

#include <cerrno>
#include <memory>
#include <set>

#include "datapath/base/error.h"

namespace ipoib {
namespace {

std::set<cap_value_t> needed_by(const Options& options) {
  // The interface, by ioctl and netlink; entering the namespace that it may be moved to at any
  // time; and hearing netlink's notices from there.
  std::set<cap_value_t> needed = {CAP_NET_ADMIN, CAP_SYS_ADMIN, CAP_NET_BROADCAST};
  // Each new queue pair pins memory, and a broadcast group may have a controlled Q_Key.
  if (!options.soft_fabric()) needed.insert({CAP_IPC_LOCK, CAP_NET_RAW});
  // Its drivers pin memory, reach devices directly, and use other users' sockets.
  if (options.front == FrontKind::kDpdk) {
    needed.insert({CAP_IPC_LOCK, CAP_NET_RAW, CAP_SYS_RAWIO, CAP_DAC_OVERRIDE});
  }
  return needed;
}

}  // namespace

void drop_privileges(const Options& options) {
  constexpr std::string_view kAction = "drop capabilities";
  const std::set<cap_value_t> needed = needed_by(options);
  const std::unique_ptr<std::remove_pointer_t<cap_t>, int (*)(void*)> held(cap_get_proc(),
                                                                           cap_free);
  if (!held) throw_system_error(errno, kAction);
  for (cap_value_t capability = 0; capability < cap_max_bits(); ++capability) {
    if (needed.contains(capability)) continue;
    for (const cap_flag_t set : {CAP_EFFECTIVE, CAP_PERMITTED, CAP_INHERITABLE}) {
      cap_set_flag(held.get(), set, 1, &capability, CAP_CLEAR);
    }
  }
  // Otherwise root would have them all again after an exec.
  if (::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || cap_set_proc(held.get()) != 0) {
    throw_system_error(errno, kAction);
  }
}

}  // namespace ipoib
