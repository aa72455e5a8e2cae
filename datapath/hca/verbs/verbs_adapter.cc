#include "datapath/hca/verbs/verbs_adapter.h"

#include <fcntl.h>
#include <sys/inotify.h>

#include <climits>

#include "datapath/hca/verbs/port_query.h"

namespace ipoib::verbs {
namespace {

// The most that one wake-up takes from a descriptor.
constexpr unsigned kBudget = 64;
constexpr Duration kShortagePause = 100ms;

// Our instances count a group's users with read locks on the adapter's device file, one byte a
// group. That needs no file of ours, and the kernel drops the locks of a process that dies.
flock lock_for(const Gid& mgid, uint8_t port, short type) {
  const auto offset = static_cast<off_t>(hash_combine(mgid.hash(), port) >> 2U);
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = offset, .l_len = 1, .l_pid = 0};
}

}  // namespace

VerbsAdapter::VerbsAdapter(const PortDescription& port, const Options& options)
    : options_(options), device_(port.device, port.number) {
  poller_.watch(device_.channel->fd, [this] { take_completion_notices(); });
  poller_.watch(device_.context->async_fd, [this] { take_async_events(); });
  watch_for_removal();
}

AdapterLimits VerbsAdapter::limits() const {
  const ibv_device_attr& most = device_.attributes;
  const bool has_srq = most.max_srq > 0 && !options_.avoid_srq;
  return {.queue_depth =
              static_cast<uint32_t>(std::min(most.max_qp_wr, has_srq ? most.max_srq_wr : INT_MAX)),
          .completion_queue_depth = static_cast<uint32_t>(most.max_cqe),
          .has_srq = has_srq};
}

std::unique_ptr<MemoryRegion> VerbsAdapter::register_memory(MutableBytes memory) {
  return make_region(device_, memory);
}

std::unique_ptr<CompletionQueue> VerbsAdapter::create_completion_queue(uint32_t depth) {
  return make_completion_queue(device_, depth);
}

std::unique_ptr<ReceiveRing> VerbsAdapter::create_srq(uint32_t depth) {
  return make_srq(device_, depth);
}

PortState VerbsAdapter::read_state(const Gid& previous) const {
  // A port that cannot be read is as good as down.
  ibv_port_attr port{};
  query_succeeds([&] { return ibv_query_port(device_.context.get(), device_.port, &port); });
  PortState state{.info = {.active = port.state == IBV_PORT_ACTIVE,
                           .number = device_.port,
                           .adapter = Guid{be64toh(device_.attributes.node_guid)},
                           .mtu = static_cast<uint8_t>(port.active_mtu),
                           .rate = rate_of(*device_.context, device_.port)}};
  complete(state, port, previous);
  return state;
}

void VerbsAdapter::refresh_port(ibv_event_type cause) {
  const auto state = std::make_shared<std::optional<PortState>>();
  const auto read = [this, state, previous = state_.info.gid] {
    try {
      *state = read_state(previous);
    } catch (const Shortage&) {
      state->reset();
    }
  };
  worker_.run(read, [this, state, cause] {
    if (!*state) {
      postponed_events_.insert(cause);
      return;
    }
    adopt(std::move(**state));
    raise({cause});
  });
}

void VerbsAdapter::advance(TimePoint now) {
  if (postponed_events_.empty() || now < retry_at_) return;
  retry_at_ = now + kShortagePause;
  for (const ibv_event_type cause : std::exchange(postponed_events_, {})) refresh_port(cause);
}

void VerbsAdapter::deliver(const MadPacket& packet) {
  if (!mads_.full()) mads_.push(packet);
}

void VerbsAdapter::raise(const AdapterEvent& event) {
  if (!events_.full()) events_.push(event);
}

std::optional<MadPacket> VerbsAdapter::receive_mad() { return mads_.take(); }
std::optional<AdapterEvent> VerbsAdapter::next_event() { return events_.take(); }

TimePoint VerbsAdapter::prepare_to_sleep() {
  if (completion_events_ != 0 || !mads_.empty() || !events_.empty()) return kAtOnce;
  return postponed_events_.empty() ? kNever : retry_at_;
}

void VerbsAdapter::hold_group(const Gid& mgid) {
  flock lock = lock_for(mgid, device_.port, F_RDLCK);
  ::fcntl(device_.context->cmd_fd, F_OFD_SETLK, &lock);
}

bool VerbsAdapter::release_group(const Gid& mgid) {
  flock ours = lock_for(mgid, device_.port, F_UNLCK);
  ::fcntl(device_.context->cmd_fd, F_OFD_SETLK, &ours);
  return !is_held_by_others(mgid);
}

bool VerbsAdapter::is_held_by_others(const Gid& mgid) const {
  flock others = lock_for(mgid, device_.port, F_WRLCK);
  return ::fcntl(device_.context->cmd_fd, F_OFD_GETLK, &others) != 0 || others.l_type != F_UNLCK;
}

void VerbsAdapter::take_completion_notices() {
  ibv_cq* cq = nullptr;
  void* unused = nullptr;
  for (unsigned count = 0; count < kBudget; ++count) {
    if (ibv_get_cq_event(device_.channel.get(), &cq, &unused) != 0) return;
    ibv_ack_cq_events(cq, 1);
    ++completion_events_;
  }
}

void VerbsAdapter::take_async_events() {
  ibv_async_event event{};
  for (unsigned count = 0; count < kBudget; ++count) {
    if (ibv_get_async_event(device_.context.get(), &event) != 0) return;
    switch (event.event_type) {
      case IBV_EVENT_PORT_ACTIVE:
      case IBV_EVENT_PORT_ERR:
      case IBV_EVENT_LID_CHANGE:
      case IBV_EVENT_GID_CHANGE:
      case IBV_EVENT_PKEY_CHANGE:
      case IBV_EVENT_SM_CHANGE:
      case IBV_EVENT_CLIENT_REREGISTER:
        if (event.element.port_num == device_.port) refresh_port(event.event_type);
        break;
      case IBV_EVENT_QP_FATAL:
      case IBV_EVENT_QP_REQ_ERR:
      case IBV_EVENT_QP_ACCESS_ERR:
      case IBV_EVENT_QP_LAST_WQE_REACHED:
        raise({event.event_type, Qpn{event.element.qp->qp_num}});
        break;
      default: raise({event.event_type});
    }
    ibv_ack_async_event(&event);
  }
}

// Some drivers raise no event when their device is removed, and wait for its users to close it.
// The device file goes at once.
void VerbsAdapter::watch_for_removal() {
  const std::string path = std::string("/dev/infiniband/") + device_.context->device->dev_name;
  removal_notices_ = FileDescriptor(::inotify_init1(IN_CLOEXEC));
  if (!removal_notices_ ||
      ::inotify_add_watch(removal_notices_.get(), path.c_str(), IN_ATTRIB) < 0) {
    return;
  }
  poller_.watch(removal_notices_.get(), [this, path] {
    std::array<char, 1024> notices;
    if (::read(removal_notices_.get(), notices.data(), notices.size()) > 0 &&
        ::access(path.c_str(), F_OK) != 0) {
      raise({IBV_EVENT_DEVICE_FATAL});
    }
  });
}

}  // namespace ipoib::verbs
