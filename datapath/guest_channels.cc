#include "datapath/guest_channels.h"

#include "datapath/base/error.h"
#include "datapath/base/log.h"

namespace ipoib {

void GuestChannels::order(Qpn endpoint, TimePoint now) {
  if (UdChannel* channel = find(endpoint)) return channel->renew(now);
  if (!settings_) return news_.push_back({endpoint, std::nullopt});
  Order& order = orders_.emplace_back(Order{endpoint, *settings_, config_.queue_pair});
  services_.adapter.worker().submit([this, &order] { make_queue_pair(order); },
                                    [this, &order] {
                                      order.is_done = true;
                                      services_.timer.schedule(kAtOnce);
                                    });
}

// Runs on the worker.
void GuestChannels::make_queue_pair(Order& order) {
  Adapter& adapter = services_.adapter;
  const auto make_receives = [&](uint32_t depth, uint32_t tag) {
    return std::make_unique<ReceiveQueue>(adapter, depth, config_.buffer_size, tag,
                                          services_.counters);
  };
  try {
    if (!adapter.limits().has_srq) {
      order.config.receive_depth = guest_depth(config_.receive_depth);
      order.own_receives = make_receives(order.config.receive_depth, tag_of(order.endpoint));
      order.receives = order.own_receives.get();
    } else if (config_.host_receives != nullptr) {
      order.receives = config_.host_receives;
    } else {
      if (!shared_receives_)
        shared_receives_ = make_receives(config_.receive_depth, config_.first_tag);
      order.receives = shared_receives_.get();
    }
    order.config.srq = order.receives->srq();
    auto qp = adapter.create_queue_pair(order.config);
    if (const int error = start_queue_pair(*qp, order.settings)) {
      throw_system_error(error, "start a queue pair");
    }
    order.qp = std::move(qp);
  } catch (const Error& error) {
    order.problem = error.what();
    order.own_receives.reset();
  }
}

void GuestChannels::finish(Order& order, TimePoint now) {
  if (!order.qp) {
    log::warning("no room for another guest: {}", order.problem);
    return news_.push_back({order.endpoint, std::nullopt});
  }
  by_tag_[order.own_receives ? tag_of(order.endpoint) : config_.first_tag] = order.receives;
  if (order.own_receives) own_receives_.push_back(std::move(order.own_receives));
  UdChannel& channel = channels_.emplace_back(services_, order.config, *order.receives,
                                              order.endpoint, std::move(order.qp), order.settings);
  by_endpoint_[order.endpoint] = by_qpn_[channel.qpn()] = &channel;
  // The keys may have changed, or the link closed, while the job ran.
  settings_ ? channel.configure(*settings_, now) : channel.close(now);
  news_.push_back({order.endpoint, channel.qpn()});
}

std::optional<GuestChannels::News> GuestChannels::take_news() {
  if (news_.empty()) return std::nullopt;
  const News news = news_.front();
  news_.pop_front();
  return news;
}

ReceiveQueue* GuestChannels::use_receives(uint32_t tag) {
  const auto found = by_tag_.find(tag);
  if (found == by_tag_.end()) return nullptr;
  mark_used(*found->second);
  return found->second;
}

void GuestChannels::mark_used(ReceiveQueue& receives) {
  if (to_refill_.empty() || to_refill_.back() != &receives) to_refill_.push_back(&receives);
}

bool GuestChannels::refill_used() {
  // A ring that keeps refusing must not be listed more and more often.
  std::erase_if(to_refill_, [](ReceiveQueue* receives) { return receives->refill(); });
  std::ranges::sort(to_refill_);
  to_refill_.erase(std::ranges::unique(to_refill_).begin(), to_refill_.end());
  return to_refill_.empty();
}

void GuestChannels::configure(const DatagramSettings& settings, TimePoint now) {
  settings_ = settings;
  for (UdChannel& channel : channels_) channel.configure(settings, now);
}

void GuestChannels::maintain(TimePoint now) {
  for (; !orders_.empty() && orders_.front().is_done; orders_.pop_front())
    finish(orders_.front(), now);
  for (UdChannel& channel : channels_) {
    services_.timer.schedule(channel.maintain(now));
    const std::optional<Qpn> old = channel.take_replaced_qpn();
    if (!old) continue;
    // Another channel may have been given that number already.
    if (find_by_qpn(*old) == &channel) by_qpn_.erase(*old);
    by_qpn_[channel.qpn()] = &channel;
    news_.push_back({channel.endpoint(), channel.qpn()});
  }
  // A ring that has just started may have refused some of its buffers.
  for (const auto& [tag, receives] : by_tag_) {
    if (!receives->refill()) mark_used(*receives);
  }
}

void GuestChannels::close(TimePoint now) {
  settings_.reset();
  for (UdChannel& channel : channels_) channel.close(now);
}

}  // namespace ipoib
