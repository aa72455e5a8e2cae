// Keeps peers up to date when a bond moves. Each port of a bond has IPoIB addresses of its own, and
// the bond announces only its own IP addresses and its macvlans'. The ports learn of the other
// guests from each other's announcements, which they hear as any peer does.
#pragma once

#include "netif/control/tables.h"

namespace ipoib {

class BondFollower {
 public:
  // By then a port that has only just started has said hello, so that we can reach it.
  static constexpr Duration kPauseBeforeHandover = 300ms;
  // After a change, the active port takes back whatever another claims in this time.
  static constexpr Duration kSettlingTime = 3s;

  enum class Change { kNone, kBecameActive, kOtherPortReturned };

  explicit BondFollower(Tables& tables) : tables_(tables) {}

  // After any change, the caller announces everything again.
  Change set_state(const std::optional<BondState>& bond, TimePoint now);
  // If we are active, asks our guests for every address that the other ports have had.
  void search(TimePoint now);
  // An ARP or ND message from that port says that it has the address.
  void note_claim(const IpAddress& address, Guid port, TimePoint now);

  void poll(TimePoint now);
  TimePoint next_deadline() const { return handover_timer_.deadline(); }

 private:
  void hand_over(const Mac& to, TimePoint now);

  Tables& tables_;
  std::optional<BondState> bond_;
  TimePoint settled_at_{};
  Timer handover_timer_;
};

}  // namespace ipoib
