#include "tools/ipoibd/descriptor_store.h"

#include <linux/if_tun.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <systemd/sd-daemon.h>

#include <cerrno>
#include <cstdlib>

#include "datapath/base/number.h"
#include "tools/ipoibd/config_file.h"
#include "tools/ipoibd/mtu_ownership.h"
#include "tools/ipoibd/service_manager.h"

namespace ipoib {
namespace {

constexpr std::string_view kTap = "tap";
constexpr std::string_view kRing = "ring-";
constexpr std::string_view kOwnRings = "# OwnRings=";
constexpr std::string_view kSettings = "settings";
constexpr std::string_view kOwnMtu = "# OwnMTU=";
constexpr std::string_view kOwnMaster = "# OwnMaster=";

// The few that the next daemon asks about.
Options lasting_part(const Options& options) {
  Options part;
  part.netns = options.netns;
  part.queues = options.queues;
  part.addresses = options.addresses;
  return part;
}

std::string contents_of(const FileDescriptor& file) {
  std::string text(kLargestConfigFile, '\0');
  const ssize_t size = ::pread(file.get(), text.data(), text.size(), 0);
  if (size < 0) throw_system_error(errno, "read the last daemon's settings");
  text.resize(static_cast<size_t>(size));
  return text;
}

std::optional<int> number_after(std::string_view label, std::string_view text) {
  const size_t at = text.find(label);
  if (at == std::string_view::npos) return std::nullopt;
  text.remove_prefix(at + label.size());
  return parse_between(text.substr(0, text.find('\n')), 0, std::numeric_limits<int>::max());
}

std::string ring_name(int number) { return fmt::format("{}{}", kRing, number); }

void warn_of_removal(std::string_view reason) {
  log::warning("a restart will remove the interface: {}", reason);
}

}  // namespace

DescriptorStore::DescriptorStore(const Options& options, const Privileges& privileges)
    : privileges_(privileges), is_available_(is_a_service(options)) {}

void DescriptorStore::store(std::string_view name, std::span<const int> descriptors) const {
  try {
    // Without FDPOLL=0, the kernel would consult systemd's epoll at each frame.
    privileges_.broker().notify(fmt::format("FDSTORE=1\nFDNAME={}\nFDPOLL=0", name), descriptors);
  } catch (const Error& error) {
    warn_of_removal(error.what());
  }
}

std::optional<KeptTap> DescriptorStore::take_interface(const Options& options) {
  char** names = nullptr;
  const int count = is_available_ ? sd_listen_fds_with_names(1, &names) : 0;
  if (count <= 0) return std::nullopt;
  std::vector<FileDescriptor> taps;
  std::map<int, FileDescriptor> rings;
  for (int index = 0; index < count; ++index) {
    FileDescriptor descriptor(SD_LISTEN_FDS_START + index);
    if (names[index] == kTap) {
      taps.push_back(std::move(descriptor));
    } else if (names[index] == kSettings) {
      settings_ = std::move(descriptor);
    } else if (const auto ring = number_after(kRing, names[index])) {
      rings[*ring] = std::move(descriptor);
      stored_rings_ = std::max(stored_rings_, *ring + 1);
    }
    std::free(names[index]);
  }
  std::free(static_cast<void*>(names));
  const size_t ring_count = rings.size();
  for (auto& [number, ring] : rings) taps.push_back(std::move(ring));

  try {
    if (!settings_) throw Error("the last daemon stored no settings");
    const std::string text = contents_of(settings_);
    const Options before = options_from(parse_config_text(text, "its settings"));
    if (options.front != FrontKind::kTap || options.netns != before.netns ||
        options.queues != before.queues || taps.empty()) {
      throw Error("its front, its namespace or its number of queues has changed");
    }
    if (std::cmp_not_equal(ring_count, number_after(kOwnRings, text).value_or(0)))
      throw Error("not all of its rings were stored");
    KeptTap kept{TapDevice::reassemble(std::move(taps), options.queues), before.addresses,
                 number_after(kOwnMaster, text)};
    if (kept.queues.empty()) throw Error("not all of its queues were stored");
    const size_t mtu =
        call(privileges_.tap_helper(), helper::Examine{}, TapDevice::descriptors_of(kept.queues))
            .number;
    const auto own_mtu = number_after(kOwnMtu, text);
    // Release 0.2.0 does not say whose the MTU is.
    const bool is_ours = own_mtu ? std::cmp_equal(*own_mtu, mtu) : may_be_automatic(mtu);
    inherited_mtu_ = is_ours ? mtu : 0;
    log::info("taking over {} from the last daemon", printable(kept.queues.front().name()));
    return kept;
  } catch (const Shortage&) {
    // The interface waits in the store for the next start.
    throw;
  } catch (const Error& error) {
    log::info("the last daemon's interface is not kept: {}", error.what());
    taps.clear();
    empty();
    return std::nullopt;
  }
}

void DescriptorStore::drop_carrier_of_untaken() {
  const int off = 0;
  for (int index = sd_listen_fds(1); index > 0; --index)
    ::ioctl(SD_LISTEN_FDS_START + index - 1, TUNSETCARRIER, &off);
}

void DescriptorStore::keep(const Front& front, const Options& options, const OwnSettings& own) {
  const std::vector<int> taps = front.lasting_descriptors();
  if (!is_available_ || taps.empty()) return;
  if (settings_) return update(options, own);
  settings_ = FileDescriptor(::memfd_create("settings", MFD_CLOEXEC));
  if (!settings_) return warn_of_removal(describe_errno(errno));
  // The steering program knows rings by number, and systemd keeps no order.
  const bool is_steered = taps.size() > size_t{2} * options.queues;
  stored_rings_ = is_steered ? static_cast<int>(taps.size()) : 0;
  update(options, own);
  if (!settings_) return;
  store(kSettings, std::array{settings_.get()});
  if (!is_steered) store(kTap, taps);
  for (int ring = 0; ring < stored_rings_; ++ring) store(ring_name(ring), std::array{taps[ring]});
}

void DescriptorStore::update(const Options& options, const OwnSettings& own) {
  if (!settings_ || (stored_own_ == own && stored_addresses_ == options.addresses)) return;
  const std::string text =
      fmt::format("{}{}{}\n{}{}\n{}{}\n", to_config_text(lasting_part(options)), kOwnMtu, own.mtu,
                  kOwnMaster, own.master, kOwnRings, stored_rings_);
  const auto size = static_cast<ssize_t>(text.size());
  // A write is cut short only for lack of memory, and then sets no errno.
  errno = ENOMEM;
  if (::pwrite(settings_.get(), text.data(), text.size(), 0) != size ||
      ::ftruncate(settings_.get(), size) != 0) {
    if (is_shortage(errno)) throw_system_error(errno, "store the interface's settings");
    warn_of_removal(describe_errno(errno));
    return empty();
  }
  stored_own_ = own;
  stored_addresses_ = options.addresses;
}

void DescriptorStore::empty() {
  try {
    const auto remove = [this](std::string_view name) {
      privileges_.broker().notify(fmt::format("FDSTOREREMOVE=1\nFDNAME={}", name));
    };
    while (stored_rings_ > 0) remove(ring_name(--stored_rings_));
    remove(kTap);
    remove(kSettings);
    // Until systemd has closed them, the interface's name is taken.
    privileges_.broker().await_service_manager();
  } catch (const Error& error) {
    log::warning("the interface stays in systemd's store: {}", error.what());
  }
  settings_ = {};
}

}  // namespace ipoib
