#include "tests/contract/stacks.h"

#include <unistd.h>

#include "datapath/hca/soft/shm/shared_medium.h"
#include "datapath/hca/soft/soft_adapter.h"

namespace ipoib::contract {

std::unique_ptr<Adapter> Stack::open(unsigned port) const {
  return soft::make_adapter(
      soft::open_shared_medium("contract-" + std::to_string(getpid()), Guid{0x100U + port}),
      {.event_for_queued_entries = name == "soft_eager"});
}

std::string Stack::why_not(Ability ability) const {
  const auto found = std::ranges::find(lacks, ability, &decltype(lacks)::value_type::first);
  return found != lacks.end() ? found->second : "";
}

std::vector<Stack> chosen_stacks() { return {{"soft"}, {"soft_eager"}}; }

}  // namespace ipoib::contract
