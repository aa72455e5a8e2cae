#include "tools/ipoibd/mtu_ownership.h"

#include <bit>

namespace ipoib {
namespace {

bool may_be_a_groups(size_t mtu) {
  return mtu >= decode_mtu(IBV_MTU_256) - kIpoibHeaderSize && mtu <= kLargestDatagramMtu &&
         std::has_single_bit(mtu + kIpoibHeaderSize);
}

}  // namespace

size_t own_mtu(const Interface& interface, const Options& running) {
  const size_t mtu = interface.host().mtu;
  return interface.has_automatic_mtu() || running.mtu == mtu ? mtu : 0;
}

bool may_be_automatic(size_t mtu) { return mtu == kConnectedMtu || may_be_a_groups(mtu); }

MtuTakeover::MtuTakeover(const Options& options, std::optional<size_t> inherited)
    : inherited_(inherited),
      awaits_group_(!options.mtu && options.mode == Mode::kDatagram &&
                    inherited != kUsualDatagramMtu && may_be_a_groups(inherited.value_or(0))),
      starts_automatic_(!options.mtu && inherited != 0 && !awaits_group_) {}

size_t MtuTakeover::start(Interface& interface, const Options& options) const {
  if (!options.mtu && !starts_automatic_) return *inherited_;
  if (inherited_) interface.set_mtu(options.mtu);
  return options.mtu.value_or(default_mtu(options.mode));
}

size_t MtuTakeover::own(const Interface& interface, const Options& running) const {
  return awaits_group_ && interface.host().mtu == inherited_ ? *inherited_
                                                             : own_mtu(interface, running);
}

void MtuTakeover::make_automatic(Interface& interface, const Options& running) {
  awaits_group_ = false;
  if (!running.mtu && interface.host().mtu == inherited_) interface.set_mtu(std::nullopt);
}

}  // namespace ipoib
