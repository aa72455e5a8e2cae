#include "netif/tx/codel.h"

#include <cmath>

#include "datapath/wire/checksum.h"

namespace ipoib {
namespace {

// RFC 3168 5. False if the packet is not ECN-capable.
bool mark_congestion(MutableBytes packet, const IpHeader& ip) {
  const uint8_t both_bits = ip.is_v6 ? 0x30 : 0x03;
  if ((packet[1] & both_bits) == 0) return false;
  if (ip.is_v6) {
    packet[1] |= both_bits;
    return true;
  }
  // RFC 1624, so that a checksum that was wrong stays wrong.
  const uint16_t before = load16(packet, 0);
  packet[1] |= both_bits;
  store16(packet, ipv4::kChecksumAt,
          checksum_from(uint64_t{checksum_from(load16(packet, ipv4::kChecksumAt))} +
                        checksum_from(before) + load16(packet, 0)));
  return true;
}

}  // namespace

Codel::Verdict Codel::judge_closely(const Packet& packet, Duration delay, TimePoint now) {
  State& state = states_[packet.meta().flow % kPlaces];
  if (delay < kTarget) {
    state.late_at = {};
    return Verdict::kPass;
  }

  quiet_at_ = now + kInterval;
  if (state.passed < kPacketsPerDrop) ++state.passed;
  // A queue stands only while packets keep leaving it. One long wait is not the sender's doing.
  if (now >= std::exchange(state.late_at, now) + kInterval) {
    state.is_signalling = false;
    state.signal_at = now + kInterval;
  }
  if (now < state.signal_at) return Verdict::kPass;

  const bool is_marked = mark_congestion(payload_of(packet), *packet.meta().ip);
  if (!is_marked && (!may_drop_ || state.passed < kPacketsPerDrop)) return Verdict::kPass;
  state.passed = 0;
  schedule_next_signal(state, now);
  return is_marked ? Verdict::kMarked : Verdict::kDrop;
}

void Codel::schedule_next_signal(State& state, TimePoint now) {
  if (std::exchange(state.is_signalling, true)) {
    if (state.count < UINT16_MAX) ++state.count;
  } else {
    // The rate that ended a recent episode is a good one to start with.
    const bool is_recent = now < state.signalled_at + 16 * kInterval;
    state.count = state.first_count =
        static_cast<uint16_t>(is_recent ? std::max(state.count - state.first_count, 1) : 1);
  }
  state.signalled_at = now;
  state.signal_at = now + std::chrono::duration_cast<Duration>(kInterval / std::sqrt(state.count));
}

}  // namespace ipoib
