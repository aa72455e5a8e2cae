#include "datapath/hca/verbs/verbs_management.h"

#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include "datapath/hca/verbs/port_query.h"

namespace ipoib::verbs {
namespace {

constexpr size_t kMaxPostedTasks = 4096;
constexpr Duration kShortagePause = 100ms;

// Our instances count a group's users with read locks on the adapter's device file, one byte a
// group. That needs no file of ours, and the kernel drops the locks of a process that dies.
flock lock_for(const Gid& mgid, uint8_t port, short type) {
  const auto offset = static_cast<off_t>(hash_combine(mgid.hash(), port) >> 2U);
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = offset, .l_len = 1, .l_pid = 0};
}

}  // namespace

VerbsManagementPort::VerbsManagementPort(const PortDescription& port, const Options& options)
    : VerbsEventSource(port, options) {
  watch_for_removal();
}

std::unique_ptr<Adapter> VerbsManagementPort::open_adapter(const PortDescription& port) {
  auto adapter = make_adapter(port);
  adapter->choose_completion_vector(adapters_.size());
  adapter->set_state(state_);
  adapters_.emplace_back(adapter.get(), adapter->inbox());
  return adapter;
}

bool VerbsManagementPort::post_to_adapters(const std::function<void(VerbsAdapter&)>& task) const {
  for (const auto& [adapter, inbox] : adapters_) {
    if (inbox->size() >= kMaxPostedTasks) return false;
  }
  for (const auto& [adapter, inbox] : adapters_) {
    inbox->post([task, target = adapter] { task(*target); });
  }
  return true;
}

void VerbsManagementPort::handle(const ibv_async_event& event) {
  if (!is_port_event(event.event_type)) return raise({event.event_type});
  if (event.element.port_num == device_.port) refresh_port(event.event_type);
}

PortState VerbsManagementPort::read_state(const Gid& previous) const {
  // A port that cannot be read is as good as down.
  ibv_port_attr port{};
  query_succeeds([&] { return ibv_query_port(device_.context.get(), device_.port, &port); },
                 "ibv_query_port");
  PortState state{.info = {.active = port.state == IBV_PORT_ACTIVE,
                           .number = device_.port,
                           .adapter = Guid{be64toh(device_.attributes.node_guid)},
                           .mtu = static_cast<uint8_t>(port.active_mtu),
                           .rate = rate_of(*device_.context, device_.port)}};
  complete(state, port, previous);
  return state;
}

void VerbsManagementPort::refresh_port(ibv_event_type cause) {
  const auto state = std::make_shared<std::optional<PortState>>();
  const auto read = [this, state, previous = state_.info.gid] {
    try {
      *state = read_state(previous);
    } catch (const Shortage&) {
      state->reset();
    }
  };
  worker_.submit(read, [this, state, cause] {
    const auto pass_on = [state, cause](VerbsAdapter& adapter) {
      adapter.set_state(**state);
      adapter.raise({cause});
    };
    if (!*state || !post_to_adapters(pass_on)) {
      postponed_events_.insert(cause);
      return;
    }
    set_state(**state);
    raise({cause});
  });
}

void VerbsManagementPort::advance(TimePoint now) {
  if (postponed_events_.empty() || now < retry_at_) return;
  retry_at_ = now + kShortagePause;
  for (const ibv_event_type cause : std::exchange(postponed_events_, {})) refresh_port(cause);
}

void VerbsManagementPort::deliver(const MadPacket& packet) {
  if (!mads_.full()) mads_.push(packet);
}

TimePoint VerbsManagementPort::prepare_to_sleep() {
  if (!mads_.empty()) return kAtOnce;
  return std::min(VerbsEventSource::prepare_to_sleep(),
                  postponed_events_.empty() ? kNever : retry_at_);
}

void VerbsManagementPort::hold_group(const Gid& mgid) {
  flock lock = lock_for(mgid, device_.port, F_RDLCK);
  ::fcntl(device_.context->cmd_fd, F_OFD_SETLK, &lock);
}

bool VerbsManagementPort::release_group(const Gid& mgid) {
  flock ours = lock_for(mgid, device_.port, F_UNLCK);
  ::fcntl(device_.context->cmd_fd, F_OFD_SETLK, &ours);
  return !is_held_by_others(mgid);
}

bool VerbsManagementPort::is_held_by_others(const Gid& mgid) const {
  flock others = lock_for(mgid, device_.port, F_WRLCK);
  return ::fcntl(device_.context->cmd_fd, F_OFD_GETLK, &others) != 0 || others.l_type != F_UNLCK;
}

// Some drivers raise no event when their device is removed, and wait for its users to close it.
// The device file is unlinked at once. Only its link count shows that: its path can still be found
// when the last notice comes, and for ever where a container has the file bind-mounted.
void VerbsManagementPort::watch_for_removal() {
  const std::string path = std::string("/dev/infiniband/") + device_.context->device->dev_name;
  removal_notices_ = FileDescriptor(::inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  if (!removal_notices_ ||
      ::inotify_add_watch(removal_notices_.get(), path.c_str(), IN_ATTRIB) < 0) {
    return;
  }
  poller_.watch(removal_notices_.get(), EPOLLIN, [this](uint32_t) {
    std::array<char, 1024> notices;
    struct stat file{};
    if (::read(removal_notices_.get(), notices.data(), notices.size()) > 0 &&
        ::fstat(device_.context->cmd_fd, &file) == 0 && file.st_nlink == 0) {
      raise({IBV_EVENT_DEVICE_FATAL});
      post_to_adapters([](VerbsAdapter& adapter) { adapter.raise({IBV_EVENT_DEVICE_FATAL}); });
    }
  });
}

}  // namespace ipoib::verbs
