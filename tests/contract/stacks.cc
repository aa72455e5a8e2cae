#include "tests/contract/stacks.h"

#include <unistd.h>

#include <sstream>

#include "datapath/hca/soft/shm/shared_medium.h"
#include "datapath/hca/soft/soft_port.h"
#include "datapath/hca/verbs/ports.h"

namespace ipoib::contract {
namespace {

Stack real_stack(const std::string& choice) {
  Stack stack;
  std::string family;
  std::istringstream(choice) >> stack.name >> stack.ports[0] >> stack.ports[1] >> family;
  if (stack.name == "roce" || stack.name == "soft_roce") {
    stack.lacks = {{Ability::kPartitions, "RoCE has one P_Key"},
                   {Ability::kSubnetManager, "RoCE has no subnet manager"},
                   {Ability::kCmDatagrams, "on RoCE the kernel keeps QP1"}};
  }
  if (stack.name == "soft_roce" || stack.name == "ib_guest") {
    stack.lacks.insert(
        stack.lacks.end(),
        {{Ability::kSendQueueError, "rxe moves a UD queue pair to ERR, never to SQE"},
         {Ability::kOversizeDatagramError, "rxe drops an oversize datagram and reports success"},
         {Ability::kCauseOfAFailedSend, "rxe in Linux 6.12 reports it as flushed"},
         {Ability::kSlotsHeldUntilPolled, "rxe frees a slot as soon as its send is done"}});
  }
  if (stack.name == "soft_roce") {
    stack.lacks.emplace_back(Ability::kLastWqeEvent, "rxe in Linux 6.1 never raises the event");
  }
  if (family == "irdma") {
    stack.lacks.emplace_back(Ability::kStartAfterReset, "irdma takes RESET as ERROR");
  }
  return stack;
}

}  // namespace

Port Stack::open(unsigned port, size_t queues) const {
  if (!ports.at(port).empty()) {
    return verbs::open_port({.port = ports[port], .own_cm = why_not(Ability::kCmDatagrams).empty()},
                            queues);
  }
  std::vector<std::unique_ptr<soft::Medium>> media(queues);
  for (auto& medium : media) {
    medium = soft::open_shared_medium("contract-" + std::to_string(getpid()), Guid{0x100U + port});
  }
  return soft::open_port(
      std::move(media),
      name == "soft_eager"
          ? soft::DeviceProfile{.event_for_queued_entries = true,
                                .shared_receives = soft::ReceiveOrder::kOldestFirst}
          : soft::DeviceProfile{});
}

std::string Stack::why_not(Ability ability) const {
  const auto found = std::ranges::find(lacks, ability, &decltype(lacks)::value_type::first);
  return found != lacks.end() ? found->second : "";
}

std::vector<Stack> chosen_stacks() {
  if (const char* choice = std::getenv("IPOIB_CONTRACT")) return {real_stack(choice)};
  return {{"soft"}, {"soft_eager"}};
}

}  // namespace ipoib::contract
