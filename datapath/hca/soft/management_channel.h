// What passes between a soft management port and the adapter whose seat it shares. Each ring has
// one writer, which wakes the reader after it has pushed. What does not fit is lost.
#pragma once

#include "datapath/base/spsc_ring.h"
#include "datapath/hca/management_port.h"
#include "datapath/hca/soft/medium.h"

namespace ipoib::soft {

template <typename T>
class ValueRing {
 public:
  explicit ValueRing(size_t bytes) : ring_(bytes) {}

  bool push(const T& value) {
    const std::span<uint8_t> room = ring_.reserve(sizeof value);
    if (room.empty()) return false;
    new (room.data()) T(value);
    ring_.commit();
    return true;
  }

  // Null if it is empty.
  const T* front() { return reinterpret_cast<const T*>(ring_.front().data()); }
  void pop() { ring_.pop(); }
  bool empty() const { return ring_.empty(); }

 private:
  SpscRing ring_;
};

struct OutboundMad {
  MadPacket packet;
  Pkey pkey;
};

struct ManagementChannel {
  explicit ManagementChannel(Medium& medium) : doorbell(medium.make_doorbell()) {}

  // To the adapter. About 3600, since an interface that stops sends a DREQ for each connection.
  ValueRing<OutboundMad> outbound{size_t{1024} * 1024};
  // To the management port: about 900 CM datagrams, and 256 port events.
  ValueRing<MadPacket> inbound{size_t{256} * 1024};
  ValueRing<ibv_event_type> events{4096};
  const std::unique_ptr<Doorbell> doorbell;
  std::atomic<bool> hears_cm = false;
  // The adapter may sleep through a whole outage, and must then report its end all the same.
  std::atomic<bool> has_seen_port_down = false;
};

}  // namespace ipoib::soft
