// Frames to and from DPDK's buffers, with their offloads. Both ways copy: the link's buffers are
// registered with the adapter, and a client's may be gone at any moment.
#pragma once

#include "netif/host/host_queue.h"

struct rte_mbuf;
struct rte_mempool;

namespace ipoib::dpdk {

inline constexpr size_t kBurst = 64;

using Mbufs = std::span<rte_mbuf*>;

void free_mbufs(Mbufs mbufs);

// Does HostQueue::read_frames()'s work on the first of `mbufs`, and returns on how many. It neither
// changes nor frees them.
size_t read_mbufs(Mbufs mbufs, PacketPool& pool, PacketList& frames, Counters& counters);

// Who will segment a TCP GSO packet. Only a NIC has to be asked for their IPv4 checksums.
enum class Segmenter { kNic, kVirtioDevice, kVhostGuest };

// Copies as many of the frames as the pool has room for, and returns their mbufs, in `room`.
Mbufs write_mbufs(std::span<const HostFrame> frames, rte_mempool& pool, Segmenter segmenter,
                  Mbufs room);

// Does HostQueue::write_frames()'s work. `send` takes the first of some mbufs, and returns how
// many.
template <typename Send>
size_t deliver_in_bursts(std::span<const HostFrame> frames, rte_mempool& pool, Segmenter segmenter,
                         Send send) {
  size_t refused = 0;
  while (!frames.empty()) {
    const size_t count = std::min(frames.size(), kBurst);
    std::array<rte_mbuf*, kBurst> room;
    const Mbufs burst = write_mbufs(frames.first(count), pool, segmenter, room);
    const size_t sent = send(burst);
    free_mbufs(burst.subspan(sent));
    refused += count - sent;
    frames = frames.subspan(count);
  }
  return refused;
}

}  // namespace ipoib::dpdk
