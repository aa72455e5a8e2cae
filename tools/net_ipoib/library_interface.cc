#include "tools/net_ipoib/library_interface.h"

#include "tools/net_ipoib/attempt.h"
#include "tools/net_ipoib/ethdev_port.h"

namespace ipoib::dpdk {
namespace {

// The library reports a failure itself.
template <typename Action>
int with_named_port(const char* name, Action action) {
  return attempt(nullptr, [&] {
    const rte_eth_dev* device = rte_eth_dev_allocated(name);
    if (device == nullptr) throw Refusal(ENODEV, "the port has been closed");
    EthdevPort& port = EthdevPort::of(device);
    std::unique_lock lock(port.mutex());
    action(port, lock);
  });
}

}  // namespace
}  // namespace ipoib::dpdk

using namespace ipoib;
using namespace ipoib::dpdk;

int rte_pmd_ipoib_adopt(const char* device, rte_mempool* pool, std::optional<Counters>* last) {
  return with_named_port(device,
                         [&](EthdevPort& port, auto& /*lock*/) { port.adopt(*pool, *last); });
}

int rte_pmd_ipoib_wait_for_carrier(const char* device, unsigned milliseconds) {
  const TimePoint give_up_at = clock_now() + std::chrono::milliseconds(milliseconds);
  return with_named_port(device, [&](EthdevPort& port, auto& lock) {
    for (;;) {
      const std::string reason = port.why_no_carrier();
      if (port.events().has_carrier()) return;
      if (!reason.empty() && clock_now() >= give_up_at) throw Error("no carrier: " + reason);
      lock.unlock();
      std::this_thread::sleep_for(1ms);
      lock.lock();
    }
  });
}

int rte_pmd_ipoib_set_member(const char* device, const char* group, bool is_member) {
  return with_named_port(device, [&](EthdevPort& port, auto& /*lock*/) {
    const auto address = IpAddress::parse(group);
    if (!address || !address->is_multicast()) {
      throw Refusal(EINVAL, fmt::format("'{}' is not a multicast address such as 239.1.2.3",
                                        printable(group)));
    }
    port.set_member(*address, is_member);
  });
}

int rte_pmd_ipoib_counters(const char* device, Counters* counters) {
  return with_named_port(device,
                         [&](EthdevPort& port, auto& /*lock*/) { *counters = port.totals().link; });
}

const char* rte_pmd_ipoib_counter_name(unsigned index) {
  return index < xstat_names().size() ? xstat_names()[index].data() : nullptr;
}

const char* rte_pmd_ipoib_take_error() { return take_error(); }
