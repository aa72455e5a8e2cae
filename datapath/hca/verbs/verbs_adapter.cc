#include "datapath/hca/verbs/verbs_adapter.h"

#include <fmt/format.h>
#include <unistd.h>

#include <climits>

#include "datapath/hca/transitions.h"

namespace ipoib::verbs {
namespace {

class InfinibandAddressHandle final : public AddressHandle {
 public:
  // On InfiniBand this resolves nothing, and so does not block.
  InfinibandAddressHandle(const Device& device, const AddressVector& vector) {
    ibv_ah_attr attributes = to_verbs(vector, device.port);
    handle_.reset(ibv_create_ah(device.domain.get(), &attributes));
    if (!handle_) device.fail("create an address handle");
  }

  ibv_ah* get() override { return handle_.get(); }

 private:
  OwnedAddressHandle handle_;
};

AdapterLimits limits_of(const Device& device, const PortDescription& port, const Options& options) {
  const ibv_device_attr& most = device.attributes;
  const bool has_srq = most.max_srq > 0 && !options.avoid_srq;
  return {.queue_depth =
              static_cast<uint32_t>(std::min(most.max_qp_wr, has_srq ? most.max_srq_wr : INT_MAX)),
          .completion_queue_depth = static_cast<uint32_t>(most.max_cqe),
          .has_srq = has_srq,
          // mlx5 reports it too, but its library ignores the flag on a UD queue pair.
          .checksums_datagrams = !port.is_roce() &&
                                 (most.device_cap_flags & IBV_DEVICE_UD_IP_CSUM) != 0 &&
                                 device.driver == "mlx4_core",
          .largest_datagram =
              decode_mtu(device.is_omni_path() ? kLargestOpaMtuCode : kLargestIbMtuCode)};
}

}  // namespace

VerbsAdapter::VerbsAdapter(const PortDescription& port, const Options& options)
    : VerbsEventSource(port, options), limits_(limits_of(device_, port, options)) {
  poller_.watch(device_.channel->fd, EPOLLIN, [this](uint32_t) { read_completion_events(); });
  poller_.watch(inbox_->descriptor(), EPOLLIN, [this](uint32_t) {
    inbox_->clear_descriptor();
    inbox_->run();
  });
}

// Each has an interrupt of its own. Daemons start at different ones, so that they spread too.
void VerbsAdapter::choose_completion_vector(size_t queue) {
  const int vectors = std::max(device_.context->num_comp_vectors, 1);
  completion_vector_ = static_cast<int>((::getpid() + queue) % vectors);
}

std::optional<PkeyEntry> VerbsAdapter::find_pkey(Pkey partition) {
  // The caller may have heard of a port event from the control thread first.
  inbox_->run();
  return state_.find_pkey(partition);
}

std::unique_ptr<MemoryRegion> VerbsAdapter::register_memory(MutableBytes memory) {
  return make_region(device_, memory);
}

std::unique_ptr<CompletionQueue> VerbsAdapter::create_completion_queue(uint32_t depth) {
  return make_completion_queue(device_, depth, completion_vector_);
}

std::unique_ptr<ReceiveRing> VerbsAdapter::create_srq(uint32_t depth) {
  return make_srq(device_, depth);
}

std::unique_ptr<QueuePair> VerbsAdapter::create_queue_pair(const QueuePairConfig& config) {
  return std::make_unique<VerbsQueuePair>(device_, config);
}

std::unique_ptr<AddressHandle> VerbsAdapter::create_address_handle(const AddressVector& vector) {
  return std::make_unique<InfinibandAddressHandle>(device_, vector);
}

TimePoint VerbsAdapter::prepare_to_sleep() {
  return completion_events_ != 0 ? kAtOnce : VerbsEventSource::prepare_to_sleep();
}

void VerbsAdapter::handle(const ibv_async_event& event) {
  switch (event.event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      return raise({event.event_type, Qpn{event.element.qp->qp_num}});
    default:
      // The management port passes those on, with the port's new state.
      if (!is_port_event(event.event_type)) raise({event.event_type});
  }
}

void VerbsAdapter::read_completion_events() {
  ibv_cq* cq = nullptr;
  void* unused = nullptr;
  for (unsigned count = 0; count < kEventBudget; ++count) {
    if (ibv_get_cq_event(device_.channel.get(), &cq, &unused) != 0) {
      if (errno != EAGAIN) count_failure("ibv_get_cq_event", errno);
      return;
    }
    ibv_ack_cq_events(cq, 1);
    ++completion_events_;
  }
}

}  // namespace ipoib::verbs
