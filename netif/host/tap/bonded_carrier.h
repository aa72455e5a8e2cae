// A bond leaves an interface only when its carrier goes, and a TAP keeps its carrier for as long as
// anyone has it open, as systemd does. So each of our two processes turns off a bonded interface's
// carrier as it ends. A lone interface keeps it, or network managers would remove its addresses.
#pragma once

#include "datapath/base/non_movable.h"

namespace ipoib {

// A process has at most one.
class BondedCarrier final : public NonMovable {
 public:
  BondedCarrier() = default;
  ~BondedCarrier() override;

  // The TAP's descriptor must stay open for as long as this lives.
  void set_bonded(int tap, bool is_bonded);
  bool is_bonded() const { return is_bonded_; }
  void drop_if_bonded() const;

  // Drops it at a crash too, before the core dump, which can take seconds.
  static void handle_fatal_signals();

 private:
  bool is_bonded_ = false;
};

}  // namespace ipoib
