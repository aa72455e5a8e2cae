#include "tools/ipoibd/descriptor_store.h"

#include <sys/mman.h>
#include <systemd/sd-daemon.h>

#include <cerrno>
#include <cstdlib>

#include "tools/ipoibd/config_file.h"
#include "tools/ipoibd/service_manager.h"

namespace ipoib {
namespace {

constexpr std::string_view kTap = "tap";
constexpr std::string_view kSettings = "settings";
constexpr uint64_t kRemovalLimitMicroseconds = 5'000'000;

// The few that the next daemon asks about, so that an older release can read them too.
Options lasting_part(const Options& options) {
  Options part;
  part.netns = options.netns;
  part.queues = options.queues;
  part.addresses = options.addresses;
  return part;
}

void store(std::string_view name, std::span<const int> descriptors) {
  // Without FDPOLL=0, the kernel would consult systemd's epoll at each frame.
  const std::string message = fmt::format("FDSTORE=1\nFDNAME={}\nFDPOLL=0", name);
  const int result = sd_pid_notify_with_fds(0, 0, message.c_str(), descriptors.data(),
                                            static_cast<unsigned>(descriptors.size()));
  if (result < 0) log::warning("a restart will remove the interface: {}", describe_errno(-result));
}

}  // namespace

DescriptorStore::DescriptorStore(const Options& options) : is_available_(is_a_service(options)) {}

std::optional<KeptTap> DescriptorStore::take_interface(const Options& options) {
  char** names = nullptr;
  const int count = is_available_ ? sd_listen_fds_with_names(1, &names) : 0;
  if (count <= 0) return std::nullopt;
  std::vector<FileDescriptor> taps;
  for (int index = 0; index < count; ++index) {
    FileDescriptor descriptor(SD_LISTEN_FDS_START + index);
    if (names[index] == kTap)
      taps.push_back(std::move(descriptor));
    else if (names[index] == kSettings)
      settings_ = std::move(descriptor);
    std::free(names[index]);
  }
  std::free(static_cast<void*>(names));

  try {
    if (!settings_) throw Error("the last daemon stored no settings");
    const Options before =
        options_from(read_config_file(fmt::format("/proc/self/fd/{}", settings_.get())));
    if (options.front != FrontKind::kTap || options.netns != before.netns ||
        options.queues != before.queues || taps.empty()) {
      throw Error("its front, its namespace or its number of queues has changed");
    }
    KeptTap kept{TapDevice::reassemble(std::move(taps)), before.addresses};
    if (kept.queues.size() != options.queues) throw Error("not all of its queues were stored");
    log::info("taking over {} from the last daemon", printable(kept.queues.front().name()));
    return kept;
  } catch (const Error& error) {
    log::info("the last daemon's interface is not kept: {}", error.what());
    empty();
    return std::nullopt;
  }
}

void DescriptorStore::keep(const Front& front, const Options& options) {
  const std::vector<int> taps = front.lasting_descriptors();
  if (!is_available_ || taps.empty()) return;
  const bool is_new = !settings_;
  if (is_new) settings_ = FileDescriptor(::memfd_create("settings", MFD_CLOEXEC));
  const std::string text = to_config_text(lasting_part(options));
  const auto size = static_cast<ssize_t>(text.size());
  if (::pwrite(settings_.get(), text.data(), text.size(), 0) != size ||
      ::ftruncate(settings_.get(), size) != 0) {
    log::warning("a restart will remove the interface: {}", describe_errno(errno));
    return empty();
  }
  if (!is_new) return;
  store(kSettings, std::array{settings_.get()});
  store(kTap, taps);
}

void DescriptorStore::empty() {
  for (const std::string_view name : {kTap, kSettings}) {
    sd_notify(0, fmt::format("FDSTOREREMOVE=1\nFDNAME={}", name).c_str());
  }
  // Until systemd has closed them, the interface's name is taken.
  sd_notify_barrier(0, kRemovalLimitMicroseconds);
  settings_ = {};
}

}  // namespace ipoib
