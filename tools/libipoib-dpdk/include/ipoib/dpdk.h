/* An ethdev port on an InfiniBand fabric, in a DPDK program's own process.
 *
 * The program sends and receives Ethernet frames with rte_eth_tx_burst() and rte_eth_rx_burst(),
 * and the fabric sees IP over InfiniBand. The port is one of the net_ipoib driver's, as
 * --vdev net_ipoib0 would make it.
 *
 * Any thread may call these functions. One that fails returns -1 or NULL, and ipoib_last_error()
 * then says why. */
#ifndef IPOIB_DPDK_H
#define IPOIB_DPDK_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

struct ipoib_port;
struct rte_mempool;

/* Makes the device net_ipoib_NAME. Call it after rte_eal_init(), and then configure and start
 * the port like any other. Received frames are put in mbufs from `pool`, which must outlive it.
 *
 * `name` has 1 to 15 characters. `options` is NULL, or some of these options of ipoibd's with
 * spaces between the words: --hca, --mode, --pkey, --guid, --address, --guest-mtu, --own-cm,
 * --gid-index, --roce-group, --traffic-class, --service-level, --datagram-only, --send-queue,
 * --recv-queue and --no-srq. For example: "--hca mlx5_0/1 --mode connected". */
struct ipoib_port* ipoib_port_open(const char* name, const char* options, struct rte_mempool* pool);

/* Sends what the port has taken, leaves the fabric, and closes the ethdev if it is still open.
 * No other call on the port may be under way. Call it before rte_eal_cleanup(). NULL is ignored. */
void ipoib_port_close(struct ipoib_port* port);

/* The port's number, for the rte_eth_ functions. */
uint16_t ipoib_port_id(const struct ipoib_port* port);

/* Returns 0 once the port is on the link. Until then, frames are counted and dropped. If the time
 * runs out, the error says what stands in the way. */
int ipoib_port_wait_for_carrier(struct ipoib_port* port, unsigned milliseconds);

/* Start and stop receiving an IP multicast group, such as "239.1.2.3" or "ff05::2". A program
 * that sends IGMP or MLD reports has no need to. The join completes in the background. */
int ipoib_port_join(struct ipoib_port* port, const char* group);
int ipoib_port_leave(struct ipoib_port* port, const char* group);

/* Reads a counter, by the name that `ipoibctl stats` has for it. */
int ipoib_port_counter(struct ipoib_port* port, const char* name, uint64_t* value);

/* The counters' names, from 0 until it returns NULL. Their order may change between versions. */
const char* ipoib_counter_name(unsigned index);

/* The cause and the remedy of this thread's last failure. It is valid until the next. */
const char* ipoib_last_error(void);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
