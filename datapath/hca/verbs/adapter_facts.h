// What an adapter says of itself, for a report that someone without it will read.
#pragma once

#include <utility>

#include "datapath/hca/verbs/ports.h"

namespace ipoib::verbs {

struct AdapterFacts {
  // Empty where the adapter does not say.
  std::vector<std::pair<std::string_view, std::string>> identity;
  // Under the names of ibv_devinfo.
  std::vector<std::pair<std::string_view, uint64_t>> limits;
};

// Throws Error.
AdapterFacts read_adapter_facts(const PortDescription& port);

}  // namespace ipoib::verbs
