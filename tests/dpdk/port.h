// A port of the driver in the test's own process. It stands for host b.
#pragma once

#include <rte_bus_vdev.h>
#include <rte_ethdev.h>

#include "tests/dpdk/eal_options.h"
#include "tests/dpdk/frames.h"

namespace ipoib::lab {

struct Received {
  std::string frame;
  uint16_t queue = 0;
  uint64_t flags = 0;
  uint32_t packet_type = 0;
  uint32_t hash = 0;
  uint16_t segments = 0;
};

class PortTest : public ModeTest {
 protected:
  static constexpr const char* kDevice = "net_ipoib0";

  void SetUp() override {
    static Words words = split("test --log-level=warning " + eal_options());
    static rte_mempool* const only_pool = [] {
      std::vector<char*> arguments;
      for (std::string& word : words) arguments.push_back(word.data());
      if (rte_eal_init(static_cast<int>(arguments.size()), arguments.data()) < 0) std::abort();
      return make_pool("frames", 4095);
    }();
    pool = only_pool;
  }

  void TearDown() override {
    rte_vdev_uninit(kDevice);
    EXPECT_EQ(rte_mempool_in_use_count(pool), 0U);
    ModeTest::TearDown();
  }

  static rte_mempool* make_pool(const char* name, unsigned count) {
    return rte_pktmbuf_pool_create(name, count, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, 0);
  }

  static void check(int result) {
    if (result != 0) throw std::runtime_error(rte_strerror(-result));
  }

  void probe(const std::string& arguments = "") {
    const std::string all = fmt::format("hca=soft:{},mode={}", lab.fabric(), GetParam());
    check(rte_vdev_init(kDevice, (all + arguments).c_str()));
    check(rte_eth_dev_get_port_by_name(kDevice, &id));
  }

  void start_port(uint16_t count = 1, const rte_eth_conf& conf = {}) {
    check(rte_eth_dev_configure(id, count, count, &conf));
    for (queues = 0; queues < count; ++queues) {
      check(rte_eth_rx_queue_setup(id, queues, 0, 0, nullptr, pool));
      check(rte_eth_tx_queue_setup(id, queues, 0, 0, nullptr));
    }
    check(rte_eth_dev_start(id));
  }

  // Returns once it has its link.
  void bring_up(uint16_t count = 1, const rte_eth_conf& conf = {}) {
    probe();
    start_port(count, conf);
    wait_for_link();
  }

  rte_eth_link link() const {
    rte_eth_link now{};
    check(rte_eth_link_get_nowait(id, &now));
    return now;
  }
  bool has_link() const { return link().link_status == RTE_ETH_LINK_UP; }
  void wait_for_link() const {
    check(eventually([this] { return has_link(); }) ? 0 : -ENOLINK);
  }

  // Whether the port hears a group whose MGID ends so.
  static bool hears(std::string_view end) {
    const Json groups = Json::parse(must_run({ipoibctl(), "--json", "groups"}));
    return std::ranges::any_of(groups, [&](const Json& row) {
      return row.at("mgid").get<std::string>().ends_with(end) && row.at("state") == "joined" &&
             row.at("membership") == "full";
    });
  }

  Mac mac() const {
    rte_ether_addr address{};
    check(rte_eth_macaddr_get(id, &address));
    return Mac::parse(address.addr_bytes, 0);
  }

  rte_eth_stats stats() const {
    rte_eth_stats all{};
    check(rte_eth_stats_get(id, &all));
    return all;
  }

  uint64_t xstat(const char* name) const {
    uint64_t number = 0;
    uint64_t value = 0;
    check(rte_eth_xstats_get_id_by_name(id, name, &number));
    check(rte_eth_xstats_get_by_id(id, &number, &value, 1) - 1);
    return value;
  }

  // Each drop counter that is not zero.
  std::string drops() const {
    std::vector<rte_eth_xstat_name> names(rte_eth_xstats_get_names(id, nullptr, 0));
    rte_eth_xstats_get_names(id, names.data(), static_cast<unsigned>(names.size()));
    std::string text;
    for (const auto& [name] : names) {
      if (contains(name, "_drop_") && xstat(name) != 0)
        text += fmt::format("{} {} ", name, xstat(name));
    }
    return text;
  }

  // A chain, if one mbuf is too short.
  rte_mbuf* mbuf_of(const std::string& packet, rte_mempool* from = nullptr) const {
    const std::string frame = ethernet_frame(kUnknownMac, mac(), packet);
    rte_mbuf* first = nullptr;
    for (size_t at = 0; at < frame.size(); at += RTE_MBUF_DEFAULT_DATAROOM) {
      rte_mbuf* mbuf = rte_pktmbuf_alloc(from != nullptr ? from : pool);
      if (mbuf == nullptr) throw std::runtime_error("the pool is empty");
      const std::string part = frame.substr(at, RTE_MBUF_DEFAULT_DATAROOM);
      std::ranges::copy(part, rte_pktmbuf_append(mbuf, static_cast<uint16_t>(part.size())));
      if (first != nullptr) check(rte_pktmbuf_chain(first, mbuf));
      if (first == nullptr) first = mbuf;
    }
    return first;
  }

  // For host a's UdpSocket.
  rte_mbuf* udp_to_a(const std::string& text, rte_mempool* from = nullptr) const {
    return mbuf_of(ip_packet(b.v4(), a.v4(), udp_with(text)), from);
  }

  void send(rte_mbuf* mbuf, uint16_t queue = 0) const {
    check(eventually([&] { return rte_eth_tx_burst(id, queue, &mbuf, 1) == 1; }) ? 0 : -ENOBUFS);
  }

  std::optional<Received> poll(uint16_t queue) const {
    rte_mbuf* mbuf = nullptr;
    if (rte_eth_rx_burst(id, queue, &mbuf, 1) == 0) return std::nullopt;
    Received received{{}, queue, mbuf->ol_flags, mbuf->packet_type, mbuf->hash.rss, mbuf->nb_segs};
    for (const rte_mbuf* part = mbuf; part != nullptr; part = part->next)
      received.frame.append(rte_pktmbuf_mtod(part, char*), part->data_len);
    EXPECT_EQ(mbuf->pkt_len, received.frame.size());
    EXPECT_EQ(mbuf->port, id);
    rte_pktmbuf_free(mbuf);
    return received;
  }

  // The first frame, on any queue, that ends with `text`.
  Received receive(const std::string& text) const {
    std::optional<Received> found;
    const bool came = eventually([&] {
      for (uint16_t queue = 0; queue < queues; ++queue) {
        while ((found = poll(queue))) {
          if (found->frame.ends_with(text)) return true;
        }
      }
      return false;
    });
    check(came ? 0 : -ETIMEDOUT);
    return *found;
  }

  rte_mempool* pool = nullptr;
  uint16_t id = 0;
  uint16_t queues = 0;
};

}  // namespace ipoib::lab
