/* Answers ARP and ping for one IPv4 address, and sends back UDP that comes to its port 7. Only
 * main() knows that the port is InfiniBand.
 *
 *   cc -O2 echo.c -o ipoib-echo $(pkg-config --cflags --libs ipoib-dpdk)
 *   ./ipoib-echo --no-huge --no-pci --no-shconf -l 0 -- 192.0.2.9 '--hca soft:lab'
 */
#include <arpa/inet.h>
#include <inttypes.h>
#include <ipoib/dpdk.h>
#include <rte_arp.h>
#include <rte_ethdev.h>
#include <rte_icmp.h>
#include <rte_ip.h>
#include <rte_udp.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

enum { kBurst = 32, kEchoPort = 7, kEchoRequest = 8, kEchoReply = 0 };

static struct rte_ether_addr our_mac;
static rte_be32_t our_address;
static volatile sig_atomic_t is_stopping;

static void stop(int number) { is_stopping = number; }

/* Each of these turns a question into its answer, or returns false. */

static bool answer_arp(struct rte_arp_hdr* arp, size_t size) {
  if (size < sizeof *arp || arp->arp_opcode != RTE_BE16(RTE_ARP_OP_REQUEST) ||
      arp->arp_data.arp_tip != our_address) {
    return false;
  }
  arp->arp_opcode = RTE_BE16(RTE_ARP_OP_REPLY);
  arp->arp_data.arp_tha = arp->arp_data.arp_sha;
  arp->arp_data.arp_tip = arp->arp_data.arp_sip;
  arp->arp_data.arp_sha = our_mac;
  arp->arp_data.arp_sip = our_address;
  return true;
}

static bool answer_icmp(struct rte_icmp_hdr* icmp, size_t size) {
  if (size < sizeof *icmp || icmp->icmp_type != kEchoRequest) return false;
  icmp->icmp_type = kEchoReply;
  const unsigned sum = ntohs(icmp->icmp_cksum) + (kEchoRequest << 8U);
  icmp->icmp_cksum = htons((uint16_t)(sum + (sum >> 16U)));
  return true;
}

static bool answer_udp(struct rte_udp_hdr* udp, size_t size) {
  if (size < sizeof *udp || udp->dst_port != RTE_BE16(kEchoPort)) return false;
  udp->dst_port = udp->src_port;
  udp->src_port = RTE_BE16(kEchoPort);
  /* Two of us would otherwise never stop. */
  return udp->dst_port != udp->src_port;
}

/* Exchanging two fields changes no checksum. */
static bool answer_ipv4(struct rte_ipv4_hdr* ip, size_t size) {
  if (size < sizeof *ip || ip->version_ihl != RTE_IPV4_VHL_DEF || ip->dst_addr != our_address ||
      (ip->fragment_offset & RTE_BE16(RTE_IPV4_HDR_MF_FLAG | RTE_IPV4_HDR_OFFSET_MASK)) != 0) {
    return false;
  }
  ip->dst_addr = ip->src_addr;
  ip->src_addr = our_address;
  void* payload = ip + 1;
  if (ip->next_proto_id == IPPROTO_ICMP) return answer_icmp(payload, size - sizeof *ip);
  return ip->next_proto_id == IPPROTO_UDP && answer_udp(payload, size - sizeof *ip);
}

static bool answer(struct rte_mbuf* frame) {
  struct rte_ether_hdr* ethernet = rte_pktmbuf_mtod(frame, struct rte_ether_hdr*);
  ethernet->dst_addr = ethernet->src_addr;
  ethernet->src_addr = our_mac;
  void* payload = ethernet + 1;
  const size_t size = frame->data_len - sizeof *ethernet;
  if (ethernet->ether_type == RTE_BE16(RTE_ETHER_TYPE_ARP)) return answer_arp(payload, size);
  return ethernet->ether_type == RTE_BE16(RTE_ETHER_TYPE_IPV4) && answer_ipv4(payload, size);
}

static uint64_t serve(uint16_t id) {
  uint64_t answered = 0;
  while (!is_stopping) {
    struct rte_mbuf* frames[kBurst];
    const uint16_t received = rte_eth_rx_burst(id, 0, frames, kBurst);
    uint16_t answers = 0;
    for (uint16_t index = 0; index < received; ++index) {
      if (answer(frames[index])) {
        frames[answers++] = frames[index];
      } else {
        rte_pktmbuf_free(frames[index]);
      }
    }
    if (answers == 0) continue;
    const uint16_t sent = rte_eth_tx_burst(id, 0, frames, answers);
    rte_pktmbuf_free_bulk(frames + sent, (unsigned)(answers - sent));
    answered += sent;
  }
  return answered;
}

static bool start(uint16_t id, struct rte_mempool* pool) {
  const struct rte_eth_conf plain = {0};
  return rte_eth_dev_configure(id, 1, 1, &plain) == 0 &&
         rte_eth_rx_queue_setup(id, 0, 0, rte_socket_id(), NULL, pool) == 0 &&
         rte_eth_tx_queue_setup(id, 0, 0, rte_socket_id(), NULL) == 0 &&
         rte_eth_dev_start(id) == 0 && rte_eth_macaddr_get(id, &our_mac) == 0;
}

int main(int count, char** arguments) {
  const int taken = rte_eal_init(count, arguments);
  if (taken < 0 || count - taken != 3 ||
      inet_pton(AF_INET, arguments[taken + 1], &our_address) != 1) {
    fputs("Usage: ipoib-echo EAL-OPTIONS -- IPV4-ADDRESS 'PORT-OPTIONS'\n", stderr);
    return 1;
  }
  signal(SIGINT, stop);
  signal(SIGTERM, stop);
  struct rte_mempool* pool =
      rte_pktmbuf_pool_create("frames", 4095, 256, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
  if (pool == NULL) rte_exit(2, "there is no memory for mbufs; raise -m\n");

  int status = 2;
  struct ipoib_port* port = ipoib_port_open("ib0", arguments[taken + 2], pool);
  if (port == NULL || ipoib_port_wait_for_carrier(port, 10000) != 0) {
    fprintf(stderr, "ipoib-echo: %s\n", ipoib_last_error());
  } else if (!start(ipoib_port_id(port), pool)) {
    fputs("ipoib-echo: cannot start the port\n", stderr);
  } else {
    printf("Answered %" PRIu64 " frames\n", serve(ipoib_port_id(port)));
    status = 0;
  }
  ipoib_port_close(port);
  rte_eal_cleanup();
  return status;
}
