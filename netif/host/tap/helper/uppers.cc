#include "netif/host/tap/helper/uppers.h"

#include "datapath/base/number.h"
#include "netif/host/tap/helper/tap_setup.h"

namespace ipoib::helper {
namespace {

// An IPoIB address ends with its port's GUID.
std::optional<Guid> port_in(const std::string& alias) {
  if (!is_our_alias(alias)) return std::nullopt;
  std::string digits = alias;
  std::erase(digits, ':');
  constexpr size_t kDigits = 2 * sizeof(Guid);
  if (digits.size() < kDigits) return std::nullopt;
  const auto guid = parse_number<uint64_t>(digits.substr(digits.size() - kDigits), 16);
  return guid ? std::optional(Guid{*guid}) : std::nullopt;
}

}  // namespace

InterfaceInfo find_bridge_port(RouteSocket& socket, const InterfaceInfo& interface) {
  if (!interface.is_bonded) return interface;
  // If the bond has just been deleted, a notice is on its way.
  return socket.find_interface(interface.master).value_or(InterfaceInfo{});
}

std::optional<BondState> read_bond(RouteSocket& socket, const InterfaceInfo& interface) {
  if (!interface.is_bonded) return std::nullopt;
  BondState bond{.is_active = !interface.is_backup};
  for (const InterfaceInfo& other : socket.ports_of(interface.master)) {
    if (other.index == interface.index) continue;
    bond.other_carrier_gains += other.carrier_gains;
    const std::optional<Guid> port = port_in(other.alias);
    if (port && bond.other_ports.size() < BondState::kMaxOtherPorts)
      bond.other_ports.push_back(*port);
  }
  return bond;
}

}  // namespace ipoib::helper
