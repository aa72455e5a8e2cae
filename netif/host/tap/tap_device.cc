#include "netif/host/tap/tap_device.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

#include <cerrno>
#include <cstring>

#include "datapath/base/error.h"

namespace ipoib {
namespace {

// One batch: enough to share a doorbell, and little enough to be still in cache when it is sent.
constexpr size_t kFramesPerBatch = 32;
constexpr size_t kBytesPerBatch = size_t{128} * 1024;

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
  request.ifr_flags = static_cast<short>(IFF_TAP | IFF_NO_PI | IFF_VNET_HDR | flags);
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

bool is_interface_name(std::string_view name) {
  return !name.empty() && name.size() < IFNAMSIZ && name != "." && name != ".." && name != "all" &&
         name != "default" &&
         std::ranges::all_of(
             name,
             [](char letter) {
               return letter > ' ' && letter <= '~' && letter != '/' && letter != ':' &&
                      letter != '%';
             });
}

void throw_name_taken(const std::string& name) {
  throw Error(fmt::format(
      "an interface named {} exists already; choose another name, or remove that one", name));
}

TapDevice::TapDevice(const std::string& name, bool has_many_queues)
    : descriptor_(open_queue(name, IFF_TUN_EXCL | (has_many_queues ? IFF_MULTI_QUEUE : 0))) {
  offer_offloads(descriptor());
  frames_ = TapFrames(descriptor());
  // The owner tells ipoibctl whose control socket to trust.
  if (::ioctl(descriptor(), TUNSETOWNER, ::geteuid()) != 0) {
    throw_system_error(errno, "set up the interface");
  }
  if (has_many_queues) writer_ = open_detached_queue(this->name());
  set_carrier(false);
}

TapDevice TapDevice::add_queue() const {
  TapDevice queue(open_queue(name(), IFF_MULTI_QUEUE), open_detached_queue(name()));
  // Each new queue turns it on.
  set_carrier(false);
  return queue;
}

std::vector<TapDevice> TapDevice::reassemble(std::vector<FileDescriptor> descriptors) {
  std::vector<TapDevice> queues;
  std::vector<FileDescriptor> writers;
  for (FileDescriptor& descriptor : descriptors) {
    if ((describe(descriptor).ifr_flags & IFF_DETACH_QUEUE) != 0) {
      writers.push_back(std::move(descriptor));
    } else {
      queues.push_back({std::move(descriptor), {}});
    }
  }
  for (size_t index = 0; index < std::min(queues.size(), writers.size()); ++index) {
    queues[index].writer_ = std::move(writers[index]);
  }
  return queues;
}

std::vector<int> TapDevice::descriptors_of(std::span<const TapDevice> queues) {
  std::vector<int> all;
  for (const TapDevice& queue : queues) {
    all.push_back(queue.descriptor());
    if (queue.writer_) all.push_back(queue.writer_.get());
  }
  return all;
}

TapDevice::~TapDevice() {
  const int off = 0;
  if (descriptor_ && !is_carrier_frozen_) ::ioctl(descriptor(), TUNSETCARRIER, &off);
}

std::string TapDevice::name() const { return describe(descriptor_).ifr_name; }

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

bool TapDevice::read_frames(PacketPool& pool, PacketList& frames, Counters& counters) {
  size_t count = 0;
  for (size_t bytes = 0; may_have_frames_ && count < kFramesPerBatch && bytes < kBytesPerBatch;
       ++count) {
    Packet frame = pool.take(PacketPool::kLargeFrame);
    if (!frame) break;
    const TapFrames::Outcome outcome = frames_.read(descriptor(), frame);
    if (outcome == TapFrames::Outcome::kEmpty) {
      may_have_frames_ = false;
      break;
    }
    if (outcome == TapFrames::Outcome::kMalformed) {
      counters.add(Drop::kTxMalformed);
      continue;
    }
    bytes += frame.bytes().size();
    frames.push(pool.compact(std::move(frame)));
  }
  counters.add(Count::kTxHostFrames, count);
  return count > 0;
}

size_t TapDevice::write_frames(std::span<const HostFrame> frames) {
  // The host's stack runs inside write(), so its answer is often there already.
  may_have_frames_ = true;
  return static_cast<size_t>(
      std::ranges::count_if(frames, [this](const HostFrame& frame) { return !write(frame); }));
}

bool TapDevice::write(const HostFrame& frame) {
  return frames_.write(writer_ ? writer_.get() : descriptor(), frame);
}

}  // namespace ipoib
