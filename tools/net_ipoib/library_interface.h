// What libipoib-dpdk needs of the driver beyond DPDK's own calls. The two are of one version.
#pragma once

#include <optional>
#include <string_view>

#include "datapath/counters.h"

struct rte_mempool;

namespace ipoib::dpdk {

// The device of a port that the library has named.
inline constexpr std::string_view kNamedPortPrefix = "net_ipoib_";

}  // namespace ipoib::dpdk

#pragma GCC visibility push(default)
extern "C" {

// Each returns 0 or a negative errno. `device` is the name of one of the driver's.

// Receive queues take their mbufs from `pool`, whichever they are set up with. When the port is
// closed, it leaves its counters in `last`.
int rte_pmd_ipoib_adopt(const char* device, rte_mempool* pool,
                        std::optional<ipoib::Counters>* last);
int rte_pmd_ipoib_wait_for_carrier(const char* device, unsigned milliseconds);
int rte_pmd_ipoib_set_member(const char* device, const char* group, bool is_member);
// Since the port was made, whatever has been reset.
int rte_pmd_ipoib_counters(const char* device, ipoib::Counters* counters);

// Null past the last.
const char* rte_pmd_ipoib_counter_name(unsigned index);
// Why the driver last refused a call or a device on this thread. The text is given once.
const char* rte_pmd_ipoib_take_error();
}
#pragma GCC visibility pop
