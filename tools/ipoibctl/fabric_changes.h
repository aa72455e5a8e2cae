// The words of `ipoibctl fabric set`, and what each does to a soft fabric.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "datapath/hca/soft/subnet.h"

namespace ipoib {

// Throws Error, having changed nothing, if this subnet cannot take it.
using FabricChange = std::function<void(soft::Subnet&)>;

// `words` follow the fabric's name, and there is at least one. Throws Error if they are wrong.
FabricChange parse_fabric_change(std::span<const std::string> words);

// Both are in words that parse_fabric_change() takes.
struct InjectedFault {
  std::string setting;
  std::string undo;
};

// All that is set, and could harm an interface in that partition.
std::vector<InjectedFault> list_injected_faults(soft::Subnet& subnet, Pkey partition);

// For --help.
std::string describe_fabric_changes();

// In words that parse_fabric_change() takes.
std::string level_text(soft::FaultUnit unit, uint32_t level);
std::string rate_text(uint32_t kbit_per_second);
// Of one of the SA's rate codes.
std::string speed_text(uint8_t code);

}  // namespace ipoib
