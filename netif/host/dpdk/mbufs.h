// Frames to and from DPDK's buffers, with their offloads.
#pragma once

#include "netif/host/dpdk/tx_offload.h"
#include "netif/host/host_queue.h"

namespace ipoib::dpdk {

inline constexpr size_t kBurst = 64;

using Mbufs = std::span<rte_mbuf*>;

void free_mbufs(Mbufs mbufs);

inline uint8_t* data_of(const rte_mbuf& mbuf) {
  return static_cast<uint8_t*>(mbuf.buf_addr) + mbuf.data_off;
}

// Empty if the mbuf's lengths make no sense.
Packet copy_from(const rte_mbuf& mbuf, PacketPool& pool);
// For an mbuf that is empty. It becomes a chain if need be. False if its pool has too few.
bool append_to(rte_mbuf& mbuf, Bytes bytes);

// Does HostQueue::read_frames()'s work on the first of `mbufs`, and returns on how many. take(mbuf)
// gives each one's bytes, as copy_from() does.
template <typename Take>
size_t read_mbufs(Mbufs mbufs, PacketPool& pool, PacketList& frames, Counters& counters,
                  Take take) {
  // Little enough to be still in cache when it is sent.
  constexpr size_t kBytesPerBatch = size_t{128} * 1024;
  size_t count = 0;
  for (size_t bytes = 0; count < mbufs.size() && bytes < kBytesPerBatch && pool.has_large();
       ++count) {
    rte_mbuf& mbuf = *mbufs[count];
    Packet frame = take(mbuf);
    if (!frame) {
      counters.add(Drop::kTxMalformed);
    } else if (const auto drop = has_offload(mbuf) ? take_offload(mbuf, frame) : std::nullopt) {
      counters.add(*drop);
    } else {
      bytes += frame.bytes().size();
      frames.push(std::move(frame));
    }
  }
  counters.add(Count::kTxHostFrames, count);
  return count;
}

// Who will segment a TCP GSO packet. Only a NIC has to be asked for their IPv4 checksums.
enum class Segmenter { kNic, kVirtioDevice, kVhostGuest };

// Copies as many of the frames as the pool has room for, and returns their mbufs, in `room`.
Mbufs write_mbufs(std::span<const HostFrame> frames, rte_mempool& pool, Segmenter segmenter,
                  Mbufs room);

}  // namespace ipoib::dpdk
