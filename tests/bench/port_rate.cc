// Usage: port_rate EAL-OPTIONS -- send|receive 'PORT-OPTIONS'
//
// testpmd's txonly and rxonly, on a port of libipoib-dpdk. The sender aims at the first peer that
// it hears. The receiver prints its packets a second, each second. Both run until SIGTERM.
#include <fmt/core.h>
#include <ipoib/dpdk.h>
#include <rte_ethdev.h>

#include <csignal>

#include "datapath/wire/ethernet.h"
#include "datapath/wire/ip.h"

namespace ipoib {
namespace {

// testpmd's defaults.
constexpr uint16_t kBurst = 32;
constexpr uint16_t kFrameSize = 64;

volatile std::sig_atomic_t is_stopping = 0;

Mac first_to_send_arp(uint16_t id) {
  while (is_stopping == 0) {
    rte_mbuf* heard = nullptr;
    if (rte_eth_rx_burst(id, 0, &heard, 1) == 0) continue;
    const auto header = EthernetHeader::parse({rte_pktmbuf_mtod(heard, uint8_t*), heard->data_len});
    rte_pktmbuf_free(heard);
    if (header->type == EtherType::kArp) return header->source;
  }
  return {};
}

std::array<uint8_t, kFrameSize> frame_for_first_peer(uint16_t id) {
  rte_ether_addr own{};
  rte_eth_macaddr_get(id, &own);
  std::array<uint8_t, kFrameSize> frame{};
  EthernetHeader{first_to_send_arp(id), Mac::parse(own.addr_bytes, 0), EtherType::kIpv4}.write(
      frame);

  const MutableBytes packet = MutableBytes(frame).subspan(EthernetHeader::kSize);
  const MutableBytes udp = packet.subspan(ipv4::kHeaderSize);
  write_ip_header(packet, IpAddress::v4({192, 0, 2, 1}), IpAddress::v4({192, 0, 2, 2}),
                  IpProtocol::kUdp, udp.size());
  store16(udp, 4, udp.size());
  return frame;
}

void send(uint16_t id, rte_mempool* pool) {
  const auto frame = frame_for_first_peer(id);
  while (is_stopping == 0) {
    std::array<rte_mbuf*, kBurst> burst;
    if (rte_pktmbuf_alloc_bulk(pool, burst.data(), kBurst) != 0) continue;
    for (rte_mbuf* mbuf : burst) {
      std::memcpy(rte_pktmbuf_mtod(mbuf, void*), frame.data(), kFrameSize);
      mbuf->pkt_len = mbuf->data_len = kFrameSize;
    }
    const uint16_t sent = rte_eth_tx_burst(id, 0, burst.data(), kBurst);
    rte_pktmbuf_free_bulk(burst.data() + sent, kBurst - sent);
  }
}

void receive(uint16_t id) {
  while (is_stopping == 0) {
    const uint64_t started = rte_get_timer_cycles();
    uint64_t packets = 0;
    uint64_t elapsed = 0;
    for (; elapsed < rte_get_timer_hz(); elapsed = rte_get_timer_cycles() - started) {
      for (int round = 0; round < 64; ++round) {
        std::array<rte_mbuf*, kBurst> burst;
        const uint16_t count = rte_eth_rx_burst(id, 0, burst.data(), kBurst);
        rte_pktmbuf_free_bulk(burst.data(), count);
        packets += count;
      }
    }
    fmt::print("Rx-pps: {}\n", packets * rte_get_timer_hz() / elapsed);
    std::fflush(stdout);
  }
}

void run(int count, char** arguments) {
  const int taken = rte_eal_init(count, arguments);
  if (taken < 0 || count - taken != 3) rte_exit(1, "see tests/bench/dpdk for how to run this\n");
  std::signal(SIGTERM, [](int) { is_stopping = 1; });
  rte_mempool* pool = rte_pktmbuf_pool_create("frames", 8192, 250, 0, RTE_MBUF_DEFAULT_BUF_SIZE, 0);
  ipoib_port* port = ipoib_port_open("ib0", arguments[taken + 2], pool);
  if (port == nullptr) rte_exit(2, "%s\n", ipoib_last_error());

  const uint16_t id = ipoib_port_id(port);
  const rte_eth_conf plain{};
  if (rte_eth_dev_configure(id, 1, 1, &plain) != 0 ||
      rte_eth_rx_queue_setup(id, 0, 0, 0, nullptr, pool) != 0 ||
      rte_eth_tx_queue_setup(id, 0, 0, 0, nullptr) != 0 || rte_eth_dev_start(id) != 0) {
    rte_exit(2, "cannot start the port\n");
  }
  if (std::string_view(arguments[taken + 1]) == "send") {
    send(id, pool);
  } else {
    receive(id);
  }
  ipoib_port_close(port);
}

}  // namespace
}  // namespace ipoib

int main(int count, char** arguments) { ipoib::run(count, arguments); }
