#include "datapath/hca/soft/device.h"

namespace ipoib::soft {

Device::Device(Medium& seat_medium, DeviceProfile chosen)
    : medium(seat_medium),
      discards(medium.discards()),
      profile(chosen),
      fabric_switch(medium),
      wire(medium.subnet(), medium.seat()),
      faults(medium.subnet().faults, medium.seat().incarnation),
      // The factor is odd, so a process that starts again gets other numbers, as on hardware.
      qpns_issued(static_cast<uint32_t>(medium.seat().incarnation * 0x9e37)) {
  busy.reserve(kMaxQueuePairs);
}

SoftQueuePair* Device::find(Qpn qpn) const {
  const auto found = queue_pairs.find(qpn);
  return found != queue_pairs.end() ? found->second : nullptr;
}

Qpn Device::free_qpn() {
  static_assert(kMaxQueuePairs < kQpnsPerSeat);
  for (;;) {
    const Qpn qpn = qpn_at(medium.seat().index, qpns_issued++);
    if (!queue_pairs.contains(qpn)) return qpn;
  }
}

bool Device::accepts(const AddressVector& path) const {
  return (path.rate == 0 || decode_rate(path.rate) != 0) &&
         (path.global ||
          (is_unicast(path.lid) && !medium.subnet().requires_grh(medium.seat().port)));
}

void Device::raise(ibv_event_type type, Qpn qpn) {
  if (!events.full()) events.push({type, qpn});
}

}  // namespace ipoib::soft
