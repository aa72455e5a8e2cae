// The back ends that the contract suite runs on.
//
// By default they are the soft fabric's two device profiles. IPOIB_CONTRACT="KIND PORT PORT" names
// two ports of rdma-core's instead, where KIND is infiniband, roce, soft_roce or ib_guest. For
// that family, add the word irdma.
#pragma once

#include <ostream>
#include <vector>

#include "datapath/hca/port.h"

namespace ipoib::contract {

// What the suite asks of an adapter, and some stacks cannot give.
enum class Ability {
  kPartitions,
  kSubnetManager,
  kSendQueueError,
  kOversizeDatagramError,
  kLastWqeEvent,
  kSlotsHeldUntilPolled,
  kCmDatagrams,
  kStartAfterReset,
  kCauseOfAFailedSend,
};

struct Stack {
  std::string name;
  // Empty on the soft fabric.
  std::array<std::string, 2> ports{};
  // Each with the reason.
  std::vector<std::pair<Ability, std::string>> lacks{};

  // Opens port 0 or port 1. A port can be open several times.
  Port open(unsigned port, size_t queues = 1) const;
  // Empty if the stack has the ability.
  std::string why_not(Ability ability) const;
};

std::vector<Stack> chosen_stacks();
inline std::ostream& operator<<(std::ostream& out, const Stack& stack) { return out << stack.name; }

}  // namespace ipoib::contract
