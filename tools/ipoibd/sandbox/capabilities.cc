#include "tools/ipoibd/sandbox/capabilities.h"

#include <sys/prctl.h>

#include <cerrno>
#include <memory>
#include <sstream>

#include "datapath/base/error.h"

namespace ipoib {
namespace {

bool starts_with_any(std::string_view word, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return word.starts_with(prefix); });
}

// For a PCI device, and for a driver that we know nothing of.
const Capabilities kForAnyDevice = {CAP_IPC_LOCK,  CAP_NET_ADMIN, CAP_NET_RAW,
                                    CAP_SYS_ADMIN, CAP_SYS_RAWIO, CAP_DAC_OVERRIDE};

Capabilities for_virtual_device(std::string_view spec) {
  const auto has = [&](std::string_view text) { return spec.find(text) != std::string_view::npos; };
  if (starts_with_any(spec, {"net_null", "net_ring"})) return {};
  // A socket with a path may be another user's, or in their directory.
  if (spec.starts_with("net_memif"))
    return has("socket-abstract=no") ? Capabilities{CAP_DAC_OVERRIDE} : Capabilities{};
  if (starts_with_any(spec, {"net_vhost", "eth_vhost"})) return {CAP_DAC_OVERRIDE};
  // vhost-net makes a TAP.
  if (starts_with_any(spec, {"net_virtio_user", "virtio_user"}))
    return {has("path=/dev/") ? CAP_NET_ADMIN : CAP_DAC_OVERRIDE};
  if (spec.starts_with("net_tap")) return {CAP_NET_ADMIN};
  if (starts_with_any(spec, {"net_af_packet", "net_pcap"})) return {CAP_NET_ADMIN, CAP_NET_RAW};
  return kForAnyDevice;
}

Capabilities for_dpdk(const Options& options) {
  Capabilities needed = options.vdev.empty() ? Capabilities{} : for_virtual_device(options.vdev);
  std::istringstream words(options.eal);
  for (std::string word; words >> word;) {
    if (word == "--vdev" && words >> word) word.insert(0, "--vdev=");
    if (word.starts_with("--vdev="))
      needed.merge(for_virtual_device(word.substr(word.find('=') + 1)));
    if (starts_with_any(word, {"-a", "--allow", "-b", "--block"}))
      needed.merge(Capabilities(kForAnyDevice));
    if (starts_with_any(word, {"--huge-", "--in-memory", "--socket-mem", "--single-file-segments"}))
      needed.insert(CAP_IPC_LOCK);
  }
  return needed;
}

}  // namespace

Capabilities daemon_capabilities(const Options& options) {
  Capabilities needed = options.front == FrontKind::kDpdk ? for_dpdk(options) : Capabilities{};
  // Each new queue pair pins memory, and a broadcast group may have a controlled Q_Key.
  if (!options.soft_fabric()) needed.insert({CAP_IPC_LOCK, CAP_NET_RAW});
  return needed;
}

// To configure the interface, to enter the namespace that it may be moved to at any time, and to
// hear netlink's notices from there.
Capabilities helper_capabilities() { return {CAP_NET_ADMIN, CAP_SYS_ADMIN, CAP_NET_BROADCAST}; }

void keep_only(const Capabilities& kept) {
  constexpr std::string_view kAction = "drop capabilities";
  const std::unique_ptr<std::remove_pointer_t<cap_t>, int (*)(void*)> held(cap_get_proc(),
                                                                           cap_free);
  if (!held) throw_system_error(errno, kAction);
  for (cap_value_t capability = 0; capability < cap_max_bits(); ++capability) {
    if (kept.contains(capability)) continue;
    // It takes CAP_SETPCAP. With no_new_privs, what stays in the bounding set is out of reach.
    if (cap_drop_bound(capability) != 0 && errno != EPERM) throw_system_error(errno, kAction);
    for (const cap_flag_t set : {CAP_EFFECTIVE, CAP_PERMITTED})
      cap_set_flag(held.get(), set, 1, &capability, CAP_CLEAR);
  }
  // This empties the ambient set too.
  cap_clear_flag(held.get(), CAP_INHERITABLE);
  if (::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || cap_set_proc(held.get()) != 0)
    throw_system_error(errno, kAction);
}

}  // namespace ipoib
