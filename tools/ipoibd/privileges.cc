#include "tools/ipoibd/privileges.h"

#include <infiniband/verbs.h>
#include <sys/stat.h>

#include <ctime>
#include <filesystem>

#include "datapath/base/sanitizer.h"
#include "netif/host/tap/bonded_carrier.h"
#include "tools/control/listener.h"
#include "tools/control/protocol.h"
#include "tools/ipoibd/open_front.h"
#include "tools/ipoibd/sandbox/capabilities.h"
#include "tools/ipoibd/sandbox/file_access.h"
#include "tools/ipoibd/sandbox/syscall_filter.h"

namespace ipoib {
namespace {

using Use = AllowedDirectory::Use;

std::vector<AllowedDirectory> allowed_directories(const Options& options) {
  std::vector<AllowedDirectory> allowed;
  try {
    control::prepare_runtime_directory();
    allowed.push_back({control::runtime_directory(::geteuid()), Use::kSockets});
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the control socket reports it.
  }
  if (const auto fabric = options.soft_fabric()) {
    allowed.push_back({soft::fabric_path(*fabric), Use::kSharedFiles});
    allowed.push_back({soft::kSharedMemory, Use::kRemoveEmpty});
  } else {
    allowed.push_back({"/dev/infiniband", Use::kDevices});
    for (const char* path : {"/sys/class", "/sys/devices"}) allowed.push_back({path, Use::kRead});
  }
  if (kHasSanitizer) {
    for (const char* path : {"/proc", "/usr", "/lib"}) allowed.push_back({path, Use::kRead});
    allowed.push_back({std::filesystem::read_symlink("/proc/self/exe").parent_path(), Use::kRead});
  }
  return allowed;
}

// What libraries read at their first use.
void preload(bool has_real_adapter) {
  ::tzset();
  if (!has_real_adapter) return;
  if (ibv_device** devices = ibv_get_device_list(nullptr)) ibv_free_device_list(devices);
}

}  // namespace

Privileges::Privileges(const CommandLine& command_line, const Options& options,
                       const NetworkNamespace& place)
    : home_label_(namespace_label()), has_real_adapter_(!options.soft_fabric()) {
  if (options.front == FrontKind::kTap) {
    BondedCarrier::handle_fatal_signals();
    helper_.emplace(command_line, options, place);
    verbs::kernel_access() = broker().kernel_access();
    restrict_files(options, place);
  } else {
    own_broker_.emplace(command_line);
  }
  keep_only(daemon_capabilities(options));
}

void Privileges::restrict_files(const Options& options, const NetworkNamespace& place) {
  preload(has_real_adapter_);
  if (const auto fabric = options.soft_fabric()) {
    fabric_.emplace(*fabric, soft_guid(options, place), soft::FabricDirectory::FreeSeat::kLast);
  }
  has_restricted_files_ = ipoib::restrict_files(allowed_directories(options));
}

void Privileges::seal() {
  if (!helper_) return;
  fabric_.reset();
  if (!has_restricted_files_) {
    log::warning(
        "the daemon can open all of its user's files; to prevent that, enable Landlock or start it "
        "with CAP_SYS_ADMIN");
  }
  // For the control socket after a rename. All other files are made with a private mode.
  ::umask(S_IXUSR | S_IXGRP | S_IXOTH);
  filter_daemon_calls(has_real_adapter_);
}

}  // namespace ipoib
