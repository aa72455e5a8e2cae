#include "datapath/hca/verbs/cm_channel.h"

#include <cerrno>

#include "datapath/base/error.h"

namespace ipoib::verbs {
namespace {

constexpr Duration kShortagePause = 20ms;

}  // namespace

std::unique_ptr<CmChannel> CmChannel::open(Poller& poller, Worker& worker, Handler handler) {
  // Checked first, because librdmacm would print a warning of its own.
  if (::access("/dev/infiniband/rdma_cm", R_OK | W_OK) != 0) return nullptr;
  OwnedChannel channel(rdma_create_event_channel());
  if (!channel) {
    count_failure("rdma_create_event_channel", errno);
    return nullptr;
  }
  try {
    return std::unique_ptr<CmChannel>(
        new CmChannel(poller, worker, std::move(channel), std::move(handler)));
  } catch (const Shortage&) {
    return nullptr;
  }
}

CmChannel::CmChannel(Poller& poller, Worker& worker, OwnedChannel channel, Handler handler)
    : channel_(std::move(channel)), handler_(std::move(handler)) {
  set_non_blocking(channel_->fd);
  // The descriptor stays readable until the worker has taken the events.
  constexpr uint32_t kOnce = EPOLLIN | EPOLLONESHOT;
  poller.watch(channel_->fd, kOnce, [this, &poller, &worker](uint32_t) {
    worker.submit([this] { take_events(); },
                  [this, &poller] { poller.change(channel_->fd, kOnce); });
  });
}

CmId CmChannel::make_id(rdma_port_space space, void* context) const {
  rdma_cm_id* id = nullptr;
  const int error = checked("rdma_create_id", rdma_create_id(channel_.get(), &id, context, space));
  return CmId(error == 0 ? id : nullptr);
}

void CmChannel::take_events() const {
  for (rdma_cm_event* event = nullptr; rdma_get_cm_event(channel_.get(), &event) == 0;) {
    const Task afterwards = handler_(*event);
    checked("rdma_ack_cm_event", rdma_ack_cm_event(event));
    if (afterwards) afterwards();
  }
  const int error = errno;
  if (error != EAGAIN) count_failure("rdma_get_cm_event", error);
  // The event is still there, and would bring us back at once.
  if (is_shortage(error)) std::this_thread::sleep_for(kShortagePause);
}

}  // namespace ipoib::verbs
