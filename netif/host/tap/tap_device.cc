#include "netif/host/tap/tap_device.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <cerrno>

#include "datapath/base/error.h"
#include "netif/host/tap/tap_frames.h"

namespace ipoib {
namespace {

// IFF_BACKPRESSURE. Older kernels ignore it.
constexpr unsigned kBackPressure = 0x80;

constexpr std::string_view kPrivilegeRemedy = "run as root, or with CAP_NET_ADMIN";

[[noreturn]] void throw_lost(int error) {
  if (error == EBADFD) throw Error("the interface was deleted");
  throw_system_error(error, "examine the interface");
}

FileDescriptor open_queue(const std::string& name, unsigned flags) {
  FileDescriptor queue(::open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC));
  if (!queue) {
    throw_system_error(
        errno, "open /dev/net/tun",
        errno == EACCES || errno == EPERM ? kPrivilegeRemedy : "load it with modprobe tun");
  }
  ifreq request{};
  request.ifr_flags =
      static_cast<short>(IFF_TAP | IFF_NO_PI | IFF_VNET_HDR | kBackPressure | flags);
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  if (::ioctl(queue.get(), TUNSETIFF, &request) != 0) {
    if (errno == EBUSY || errno == EEXIST) throw_name_taken(name);
    throw_system_error(errno, "create the interface", errno == EPERM ? kPrivilegeRemedy : "");
  }
  return queue;
}

FileDescriptor open_detached_queue(const std::string& name) {
  FileDescriptor queue = open_queue(name, IFF_MULTI_QUEUE);
  ifreq request{};
  request.ifr_flags = IFF_DETACH_QUEUE;
  if (::ioctl(queue.get(), TUNSETQUEUE, &request) != 0) {
    throw_system_error(errno, "set up the interface's queues");
  }
  return queue;
}

ifreq describe(const FileDescriptor& queue) {
  ifreq request{};
  if (::ioctl(queue.get(), TUNGETIFF, &request) != 0) throw_lost(errno);
  return request;
}

}  // namespace

bool is_interface_name(std::string_view name, size_t longest) {
  return !name.empty() && name.size() <= longest && name != "." && name != ".." && name != "all" &&
         name != "default" && std::ranges::all_of(name, [](char letter) {
           return letter > ' ' && letter <= '~' && letter != '/' && letter != ':' && letter != '%';
         });
}

void throw_name_taken(const std::string& name) {
  throw Error(fmt::format(
      "an interface named {} exists already; choose another name, or remove that one", name));
}

std::vector<TapDevice> TapDevice::create(const std::string& name, size_t queues, size_t rings) {
  return open(name, queues, rings, IFF_TUN_EXCL);
}

std::vector<TapDevice> TapDevice::attach(const std::string& name, size_t queues, size_t rings) {
  return open(name, queues, rings, 0);
}

std::vector<TapDevice> TapDevice::open(const std::string& name, size_t queues, size_t rings,
                                       unsigned flags) {
  std::vector<FileDescriptor> descriptors;
  descriptors.push_back(open_queue(name, flags | (queues * rings > 1 ? IFF_MULTI_QUEUE : 0)));
  offer_offloads(descriptors.front().get());
  // The owner tells ipoibctl whose control socket to trust.
  if (::ioctl(descriptors.front().get(), TUNSETOWNER, ::geteuid()) != 0) {
    throw_system_error(errno, "set up the interface");
  }

  // `name` may have been a pattern.
  const std::string given_name = describe(descriptors.front()).ifr_name;
  while (descriptors.size() < queues * rings)
    descriptors.push_back(open_queue(given_name, IFF_MULTI_QUEUE));
  while (queues > 1 && descriptors.size() < 2 * queues)
    descriptors.push_back(open_detached_queue(given_name));
  std::vector<TapDevice> made = reassemble(std::move(descriptors), queues);
  // Each new descriptor turns it on.
  made.front().set_carrier(false);
  return made;
}

std::vector<TapDevice> TapDevice::reassemble(std::vector<FileDescriptor> descriptors,
                                             size_t queues) {
  const auto writers = std::ranges::stable_partition(descriptors, [](const FileDescriptor& each) {
    return (describe(each).ifr_flags & IFF_DETACH_QUEUE) == 0;
  });
  const size_t rings = (descriptors.size() - writers.size()) / queues;
  if (rings == 0 || rings > SteeringTable::kMaxRingsPerQueue ||
      rings * queues > SteeringTable::kMaxRings ||
      rings * queues + writers.size() != descriptors.size()) {
    return {};
  }

  std::vector<TapDevice> all;
  for (size_t index = 0; index < queues; ++index) {
    TapDevice queue;
    for (FileDescriptor& ring : std::span(descriptors).subspan(index * rings, rings))
      queue.rings_.push_back(std::move(ring));
    if (index < writers.size()) queue.writer_ = std::move(writers[static_cast<ptrdiff_t>(index)]);
    all.push_back(std::move(queue));
  }
  return all;
}

std::vector<int> TapDevice::descriptors_of(std::span<const TapDevice> queues) {
  std::vector<int> all;
  for (const TapDevice& queue : queues) {
    for (const FileDescriptor& ring : queue.rings_) all.push_back(ring.get());
    if (queue.writer_) all.push_back(queue.writer_.get());
  }
  return all;
}

TapDevice::~TapDevice() {
  const int off = 0;
  if (!rings_.empty() && !is_carrier_frozen_) ::ioctl(descriptor(), TUNSETCARRIER, &off);
}

std::string TapDevice::name() const { return describe(rings_.front()).ifr_name; }

NetworkNamespace TapDevice::network_namespace() const {
  FileDescriptor found(::ioctl(descriptor(), TUNGETDEVNETNS));
  // EINVAL is for a namespace that is being deleted.
  if (!found) throw_lost(errno == EINVAL ? EBADFD : errno);
  return NetworkNamespace(std::move(found));
}

void TapDevice::set_carrier(bool carrier) const {
  const int value = carrier ? 1 : 0;
  // Deletion is noticed and reported elsewhere.
  if (::ioctl(descriptor(), TUNSETCARRIER, &value) != 0 && errno != EBADFD) {
    throw_system_error(errno, "set the interface's carrier", "Linux 5.2 or later is needed");
  }
}

void TapDevice::end_persistence() const {
  if (::ioctl(descriptor(), TUNSETPERSIST, 0) != 0)
    throw_system_error(errno, "take over the interface");
}

bool TapDevice::pushes_back() const {
  return (describe(rings_.front()).ifr_flags & kBackPressure) != 0;
}

}  // namespace ipoib
