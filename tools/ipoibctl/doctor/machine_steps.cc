// The steps that ask the kernel, and no daemon.
#include <fcntl.h>
#include <fmt/format.h>
#include <linux/capability.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

#include "datapath/base/error.h"
#include "datapath/hca/verbs/ports.h"
#include "datapath/pinned_memory.h"
#include "tools/ipoibctl/doctor/step.h"

namespace ipoib::doctor {
namespace {

constexpr uint64_t kKiB = 1024;

// What follows `label` in a file of /proc that any user can read.
std::istringstream process_fact(std::optional<pid_t> process, std::string_view file,
                                std::string_view label) {
  std::ifstream lines(
      fmt::format("/proc/{}/{}", process ? std::to_string(*process) : "self", file));
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(label)) return std::istringstream(line.substr(label.size()));
  }
  return {};
}

// Nothing if /proc hides the process.
std::optional<bool> has_capability(std::optional<pid_t> process, unsigned capability) {
  uint64_t effective = 0;
  if (!(process_fact(process, "status", "CapEff:") >> std::hex >> effective)) return std::nullopt;
  return (effective >> capability & 1U) != 0;
}

Finding hidden() { return skipped("/proc does not show the daemon to this user"); }

using Ports = std::vector<verbs::PortDescription>;

Finding check_adapter(const Ports& ports) {
  if (ports.empty()) {
    return failed("this machine has no RDMA adapter",
                  "load its driver, or use a soft fabric: ipoibctl up ib0 --hca soft:lab");
  }
  std::string names;
  for (const auto& port : ports) add_to_list(names, port.name());
  return ok(names);
}

Finding check_port(const Ports& ports) {
  for (const auto& port : verbs::default_candidates(ports)) {
    if (port.is_active() || port.awaits_sm()) {
      return ok(fmt::format("{} has a link at {:g} Gbit/s", port.name(), port.rate));
    }
  }
  return failed("no port has a link", "check the cables; ipoibctl ports gives each port's state");
}

Finding check_sm(const Ports& ports) {
  for (const auto& port : verbs::default_candidates(ports)) {
    if (!port.is_active()) continue;
    if (port.is_roce()) return skipped("RoCE has no subnet manager");
    return ok(fmt::format("LID {} has made {} active", raw(port.sm_lid), port.name()));
  }
  return failed("no subnet manager has made a port active",
                "start one on some host of the fabric: systemctl start opensm");
}

Finding check_privileges() {
  const auto may_administer = has_capability(std::nullopt, CAP_NET_ADMIN);
  if (!may_administer) return hidden();
  if (!*may_administer) {
    return failed("this user lacks CAP_NET_ADMIN", "start it as root, or with CAP_NET_ADMIN");
  }
  if (::faccessat(AT_FDCWD, "/dev/net/tun", R_OK | W_OK, AT_EACCESS) != 0) {
    const int error = errno;
    return failed("cannot use /dev/net/tun: " + describe_errno(error),
                  error == ENOENT ? "modprobe tun" : "chmod 666 /dev/net/tun");
  }
  return ok("CAP_NET_ADMIN");
}

}  // namespace

Finding check_memlock(std::optional<pid_t> daemon) {
  const auto may_pin_all = has_capability(daemon, CAP_IPC_LOCK);
  if (!may_pin_all) return hidden();
  if (*may_pin_all) return ok("CAP_IPC_LOCK");
  // A daemon raises its soft limit to the hard one.
  std::string soft;
  uint64_t limit = 0;
  if (!(process_fact(daemon, "limits", "Max locked memory") >> soft >> limit))
    return ok("unlimited");
  uint64_t pinned_kib = 0;
  process_fact(daemon, "status", "VmPin:") >> pinned_kib;
  const PinnedMemory usual = pinned_memory({}, 1);
  const uint64_t needed = (daemon ? pinned_kib * kKiB : usual.at_start) + usual.per_connection;
  const std::string detail = fmt::format("locked memory is limited to {} KiB, and {} KiB is needed",
                                         limit / kKiB, needed / kKiB);
  if (limit >= needed) return ok(detail);
  return failed(detail, "start it after ulimit -l unlimited, or with LimitMEMLOCK=infinity");
}

Steps machine_steps(PortLister list_ports) {
  return {{"privileges", check_privileges},
          {"memlock", [] { return check_memlock(std::nullopt); }},
          {"adapter", [list_ports] { return check_adapter(list_ports()); }},
          {"port", [list_ports] { return check_port(list_ports()); }},
          {"sm", [list_ports] { return check_sm(list_ports()); }}};
}

}  // namespace ipoib::doctor
