#include "tools/net_ipoib/ethdev_port.h"

#include "datapath/hca/verbs/failed_calls.h"
#include "tools/net_ipoib/attempt.h"

namespace ipoib::dpdk {

EthdevPort::EthdevPort(rte_eth_dev& device, Options options)
    : device_(device), options_(std::move(options)), events_(device) {
  settings_.mtu = device_.data->mtu =
      static_cast<uint16_t>(options_.guest_mtu.value_or(kEthernetMtu));
  link();
  std::ranges::copy(settings_.mac.bytes, device_.data->mac_addrs->addr_bytes);
}

// A callback that is under way may yet call us.
EthdevPort::~EthdevPort() {
  {
    const std::scoped_lock lock(mutex_);
    if (settings_.is_started) stop();
    close_link();
    if (last_counters_ != nullptr) *last_counters_ = totals().link;
  }
  events_.cancel();
}

PortLink& EthdevPort::link() {
  if (link_) return *link_;
  events_.note({});
  link_ = PortLink::open(device_.data->name, options_, settings_,
                         [this](const PortState& state) { events_.note(state); });
  return *link_;
}

void EthdevPort::close_link() {
  if (!link_) return;
  link_->leave();
  options_.mode = link_->mode();
  earlier_.link += link_->driver().counters();
  link_.reset();
}

void EthdevPort::apply_settings() {
  settings_.groups.assign(joined_.begin(), joined_.end());
  std::ranges::set_difference(listed_, joined_, std::back_inserter(settings_.groups));
  if (link_) link_->apply(settings_);
}

void EthdevPort::configure() {
  rte_eth_dev_data& data = *device_.data;
  const rte_eth_conf& conf = data.dev_conf;
  if ((conf.rxmode.mq_mode != RTE_ETH_MQ_RX_NONE && conf.rxmode.mq_mode != RTE_ETH_MQ_RX_RSS) ||
      conf.txmode.mq_mode != RTE_ETH_MQ_TX_NONE) {
    throw Refusal(EINVAL, "it has neither DCB nor VMDq; set mq_mode to none or RSS");
  }
  if (conf.lpbk_mode != 0) throw Refusal(ENOTSUP, "it has no loopback mode");

  RssSettings rss{.key = rss_.key};
  if (conf.rxmode.mq_mode == RTE_ETH_MQ_RX_RSS) update(rss, conf.rx_adv_conf.rss_conf);
  for (size_t entry = 0; entry < rss.table.size(); ++entry)
    rss.table[entry] = static_cast<uint8_t>(entry % std::max<size_t>(data.nb_rx_queues, 1));
  rss_ = rss;

  // DPDK has put its default in place of a zero, so the two cannot be told apart.
  if (options_.guest_mtu && data.mtu == kEthernetMtu)
    data.mtu = static_cast<uint16_t>(*options_.guest_mtu);
  settings_.mtu = data.mtu;
  const unsigned receive_queues = std::max<unsigned>(data.nb_rx_queues, 1);
  const unsigned queues = std::max<unsigned>(receive_queues, data.nb_tx_queues);
  if (options_.queues != queues || settings_.receive_queues != receive_queues) close_link();
  options_.queues = queues;
  settings_.receive_queues = receive_queues;
  link().apply(settings_);
}

void EthdevPort::set_up_rx_queue(uint16_t index, uint16_t descriptors, rte_mempool& pool) {
  const RxQueue::Config config{pool_ != nullptr ? pool_ : &pool, descriptors,
                               device_.data->port_id};
  rx_[index] = std::make_unique<BurstContext<RxQueue>>(config);
  device_.data->rx_queues[index] = rx_[index].get();
}

void EthdevPort::set_up_tx_queue(uint16_t index, uint16_t descriptors) {
  tx_[index] = std::make_unique<BurstContext<TxQueue>>(descriptors);
  device_.data->tx_queues[index] = tx_[index].get();
}

void EthdevPort::release_rx_queue(uint16_t index) {
  if (const auto gone = std::move(rx_[index])) earlier_.add(index, gone->queue);
}

void EthdevPort::release_tx_queue(uint16_t index) {
  if (const auto gone = std::move(tx_[index])) earlier_.add(index, gone->queue);
}

std::shared_ptr<const Rss> EthdevPort::make_rss() const {
  return rss_.types != 0 && device_.data->nb_rx_queues != 0 ? std::make_shared<Rss>(rss_) : nullptr;
}

void EthdevPort::start() {
  rte_eth_dev_data& data = *device_.data;
  for (unsigned index = 0; index < options_.queues; ++index) {
    if ((index < data.nb_rx_queues && !rx_[index]) || (index < data.nb_tx_queues && !tx_[index]))
      throw Refusal(EINVAL, fmt::format("queue {} has not been set up", index));
  }
  if (events_.is_lost()) close_link();
  PortLink& link = this->link();

  Wiring wiring{.rss = make_rss(), .rx_offloads = data.dev_conf.rxmode.offloads};
  for (unsigned index = 0; index < data.nb_rx_queues; ++index) {
    rx_[index]->queue.start(options_.queues);
    wiring.rx.push_back(&rx_[index]->queue);
  }
  for (unsigned index = 0; index < options_.queues; ++index) {
    const auto attach = [&](auto& context, uint8_t& state) {
      if (!context) return;
      context->host = &link.queue(index);
      context->loop = &link.loop(index);
      state = RTE_ETH_QUEUE_STATE_STARTED;
    };
    attach(rx_[index], data.rx_queue_state[index]);
    attach(tx_[index], data.tx_queue_state[index]);
    wiring.tx = tx_[index] ? &tx_[index]->queue : nullptr;
    link.driver().with_queue(index, [&](Queue& queue, FrontQueue& /*host*/) {
      link.queue(index).connect(wiring, queue.datapath().host_memory());
    });
  }
  settings_.is_started = true;
  follow_mtu();
  events_.set_enabled(true);
}

bool EthdevPort::has_sent_all() {
  for (unsigned index = 0; index < options_.queues; ++index) {
    const auto is_busy = [&tx = tx_[index]](Queue& /*queue*/, FrontQueue& /*host*/) {
      return tx && !tx->queue.is_idle();
    };
    if (link_->driver().with_queue(index, is_busy)) return false;
  }
  return true;
}

// The program may free its pools next, so every mbuf has to be back.
void EthdevPort::stop() {
  events_.set_enabled(false);
  const TimePoint give_up_at = clock_now() + kStopLimit;
  while (!has_sent_all() && !events_.is_lost() && clock_now() < give_up_at)
    std::this_thread::sleep_for(1ms);

  bool has_loans = false;
  for (unsigned index = 0; index < options_.queues; ++index) {
    link_->driver().with_queue(index, [&](Queue& queue, FrontQueue& /*host*/) {
      HostMemory& memory = queue.datapath().host_memory();
      link_->queue(index).connect({}, memory);
      if (tx_[index]) has_loans |= !tx_[index]->queue.stop(memory, earlier_.unsent);
    });
  }
  settings_.is_started = false;
  // Only destroying a queue pair takes a buffer back from an adapter that does not complete it.
  has_loans ? close_link() : apply_settings();

  for (unsigned index = 0; index < options_.queues; ++index) {
    if (tx_[index]) tx_[index]->queue.free_spent();
    if (rx_[index]) earlier_.unread += rx_[index]->queue.stop();
    device_.data->rx_queue_state[index] = RTE_ETH_QUEUE_STATE_STOPPED;
    device_.data->tx_queue_state[index] = RTE_ETH_QUEUE_STATE_STOPPED;
  }
}

void EthdevPort::set_up(bool is_up) {
  settings_.is_up = is_up;
  link().apply(settings_);
}

void EthdevPort::set_mtu(uint16_t mtu) {
  options_.guest_mtu.reset();
  settings_.mtu = mtu;
  follow_mtu();
}

// As Intel's drivers do, it makes chains when the MTU needs them, asked or not.
void EthdevPort::follow_mtu() {
  const auto needs_chains = [this](const auto& rx) {
    return rx && rx->queue.segment_size() < EthernetHeader::kSize + settings_.mtu;
  };
  device_.data->scattered_rx = std::ranges::any_of(rx_, needs_chains) ? 1 : 0;
  apply_settings();
}

void EthdevPort::set_mac(const Mac& mac) {
  if (std::exchange(settings_.mac, mac) != mac) apply_settings();
}

void EthdevPort::set_multicast_list(std::span<const Mac> macs) {
  std::set<IpAddress> groups;
  for (const Mac& mac : macs) {
    if (!mac.is_multicast()) throw Refusal(EINVAL, to_string(mac) + " is not a multicast MAC");
    std::ranges::copy(groups_at(mac), std::inserter(groups, groups.end()));
    if (groups.size() <= kMaxListed) continue;
    throw Refusal(ENOSPC,
                  fmt::format("the list stands for over {} groups, at 32 for each IPv4 MAC; "
                              "send IGMP reports instead",
                              kMaxListed));
  }
  listed_ = std::move(groups);
  apply_settings();
}

void EthdevPort::set_member(const IpAddress& group, bool is_member) {
  if (!is_member) {
    joined_.erase(group);
  } else if (joined_.size() < kMaxJoined || joined_.contains(group)) {
    joined_.insert(group);
  } else {
    throw Refusal(ENOSPC,
                  fmt::format("the port is in {} groups already; leave one first", kMaxJoined));
  }
  apply_settings();
}

void EthdevPort::set_rss(const RssSettings& rss) {
  rss_ = rss;
  if (!settings_.is_started) return;
  const auto shared = make_rss();
  for (unsigned index = 0; index < options_.queues; ++index) {
    link_->driver().with_queue(index, [&](Queue& /*queue*/, FrontQueue& /*host*/) {
      link_->queue(index).set_rss(shared);
    });
  }
}

std::string EthdevPort::why_no_carrier() {
  Driver& driver = link().driver();
  if (const std::exception_ptr loss = driver.status().loss) std::rethrow_exception(loss);
  return driver.with_interface(
      [](Interface& interface) { return interface.control().why_no_carrier(); });
}

Totals EthdevPort::totals() {
  Totals totals = earlier_;
  if (link_) totals.link += link_->driver().counters();
  totals.link.add(Count::kFailedAdapterCalls, verbs::failed_calls());
  for (unsigned index = 0; index < kMaxQueues; ++index) {
    if (rx_[index]) totals.add(index, rx_[index]->queue);
    if (tx_[index]) totals.add(index, tx_[index]->queue);
  }
  return totals;
}

}  // namespace ipoib::dpdk
