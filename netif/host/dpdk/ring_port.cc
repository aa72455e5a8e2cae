#include "netif/host/dpdk/ring_port.h"

#include <fmt/core.h>
#include <rte_bus_vdev.h>
#include <rte_eth_ring.h>
#include <rte_ethdev.h>
#include <rte_malloc.h>

#include <atomic>

#include "datapath/base/error.h"

namespace ipoib::dpdk {
namespace {

void** as_entries(Mbufs mbufs) { return reinterpret_cast<void**>(mbufs.data()); }

void empty(rte_ring& ring) {
  std::array<rte_mbuf*, kBurst> room;
  while (const unsigned count = rte_ring_sc_dequeue_burst(&ring, as_entries(room), kBurst, nullptr))
    free_mbufs(Mbufs(room).first(count));
}

uint16_t after_receive(uint16_t /*port*/, uint16_t /*queue*/, rte_mbuf** /*mbufs*/, uint16_t count,
                       uint16_t most, void* owner) {
  // What this brings is left for the next burst, so that DPDK's statistics count it.
  static_cast<RingPort::Owner*>(owner)->run_for_receiver(count < most);
  return count;
}

uint16_t before_send(uint16_t /*port*/, uint16_t /*queue*/, rte_mbuf** mbufs, uint16_t count,
                     void* owner) {
  return static_cast<uint16_t>(
      static_cast<RingPort::Owner*>(owner)->run_for_sender({mbufs, count}));
}

// By port. An event's callback cannot be taken off a port that has closed, so it holds no pointer.
std::array<std::atomic<RingPort::Owner*>, RTE_MAX_ETHPORTS> owners;

int before_closing(uint16_t port, rte_eth_event_type /*event*/, void* /*unused*/,
                   void* /*result*/) {
  if (RingPort::Owner* owner = owners.at(port)) owner->note_closing();
  return 0;
}

[[noreturn]] void throw_cannot_make(const std::string& name) {
  if (rte_errno == EEXIST) {
    throw Error(fmt::format("a port named {} exists already; choose another name", name),
                ExitCode::kUsage);
  }
  throw Error(fmt::format("cannot make the port {}: {}; give DPDK more memory, or close a port",
                          name, rte_strerror(rte_errno)));
}

}  // namespace

void RingPort::FreeRing::operator()(rte_ring* ring) const {
  empty(*ring);
  rte_ring_free(ring);
}

RingPort::RingPort(const FrontConfig& config, rte_mempool& pool, Owner& owner)
    : name_(config.name),
      pool_(pool),
      owner_(owner),
      received_(make_ring("rx")),
      spent_(make_ring("tx")) {
  if ((pool.flags & (RTE_MEMPOOL_F_SP_PUT | RTE_MEMPOOL_F_SC_GET)) != 0 ||
      rte_pktmbuf_data_room_size(&pool) <= RTE_PKTMBUF_HEADROOM) {
    throw Error(
        "the pool must have room for data, and suit many threads; make it with "
        "rte_pktmbuf_pool_create()",
        ExitCode::kUsage);
  }
  rte_ring* const receive_ring = received_.get();
  rte_ring* const send_ring = spent_.get();
  const int id = rte_eth_from_rings(name_.c_str(), &receive_ring, 1, &send_ring, 1,
                                    static_cast<unsigned>(pool.socket_id));
  if (id < 0) throw_cannot_make(name_);
  id_ = static_cast<uint16_t>(id);
  is_made_ = true;
  attach(config.mac);
}

RingPort::OwnedRing RingPort::make_ring(std::string_view suffix) const {
  OwnedRing ring(rte_ring_create(fmt::format("ipoib_{}_{}", name_, suffix).c_str(), kRingSize,
                                 pool_.socket_id, RING_F_SP_ENQ | RING_F_SC_DEQ | RING_F_EXACT_SZ));
  if (!ring) throw_cannot_make(name_);
  return ring;
}

void RingPort::attach(const Mac& address) {
  // The driver refuses to set a MAC, but the first that is added becomes the port's.
  rte_ether_addr mac{};
  std::ranges::copy(address.bytes, mac.addr_bytes);
  rte_eth_dev_mac_addr_add(id_, &mac, 0);

  owners.at(id_) = &owner_;
  after_receive_ = rte_eth_add_rx_callback(id_, 0, after_receive, &owner_);
  before_send_ = rte_eth_add_tx_callback(id_, 0, before_send, &owner_);
  if (after_receive_ == nullptr || before_send_ == nullptr ||
      rte_eth_dev_callback_register(id_, RTE_ETH_EVENT_DESTROY, before_closing, nullptr) != 0) {
    detach();
    close();
    throw_cannot_make(name_);
  }
}

// DPDK would leave the callbacks to the next port with this number.
void RingPort::detach() {
  owners.at(id_) = nullptr;
  if (after_receive_ != nullptr) rte_eth_remove_rx_callback(id_, 0, after_receive_);
  if (before_send_ != nullptr) rte_eth_remove_tx_callback(id_, 0, before_send_);
  for (const auto* callback :
       {std::exchange(after_receive_, nullptr), std::exchange(before_send_, nullptr)}) {
    rte_free(const_cast<rte_eth_rxtx_callback*>(callback));
  }
}

void RingPort::close() {
  if (!std::exchange(is_made_, false)) return;
  if (before_send_ != nullptr) rte_eth_dev_stop(id_);
  rte_vdev_uninit(("net_ring_" + name_).c_str());
}

void RingPort::set_carrier(bool carrier) {
  has_carrier_ = carrier;
  carrier_change_.signal();
}

void RingPort::watch(Poller& poller) {
  poller.watch(carrier_change_.descriptor(), EPOLLIN,
               [this](uint32_t /*events*/) { carrier_change_.clear(); });
}

void RingPort::update(TimePoint /*now*/) {
  if (before_send_ == nullptr) return;
  const bool showed_carrier = std::exchange(shows_carrier_, has_carrier_);
  // Starting the port brings its link up regardless.
  if (!shows_carrier_) rte_eth_dev_set_link_down(id_);
  if (shows_carrier_ && !showed_carrier) rte_eth_dev_set_link_up(id_);
}

void RingPort::note_failure() {
  if (before_send_ != nullptr) rte_eth_dev_set_link_down(id_);
}

void RingPort::offer(Mbufs burst) {
  // So the ring has room for all that the link takes.
  empty(*spent_);
  offered_ = burst.first(std::min<size_t>(burst.size(), kRingSize));
}

size_t RingPort::withdraw() {
  offered_ = {};
  return std::exchange(taken_, 0);
}

bool RingPort::read_frames(size_t /*ring*/, size_t /*bytes*/, PacketPool& pool, PacketList& frames,
                           Counters& counters) {
  counters.add(Count::kRxClientFull, std::exchange(lost_to_fullness_, 0));
  if (offered_.empty()) {
    empty(*spent_);
    return false;
  }
  const size_t count = read_mbufs(offered_, pool, frames, counters);
  offered_ = offered_.subspan(count);
  taken_ += count;
  return count > 0;
}

size_t RingPort::write_frames(std::span<const HostFrame> frames) {
  const size_t refused = deliver_in_bursts(frames, pool_, Segmenter::kNic, [this](Mbufs burst) {
    for (rte_mbuf* mbuf : burst) mbuf->port = id_;
    return rte_ring_sp_enqueue_burst(received_.get(), as_entries(burst),
                                     static_cast<unsigned>(burst.size()), nullptr);
  });
  lost_to_fullness_ += refused;
  return refused;
}

}  // namespace ipoib::dpdk
