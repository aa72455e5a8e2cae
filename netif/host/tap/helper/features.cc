#include "netif/host/tap/helper/features.h"

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <cerrno>
#include <cstring>

#include "datapath/base/error.h"

namespace ipoib {
namespace {

using Block = ethtool_get_features_block;
constexpr uint32_t kPerBlock = 32;

size_t words_in(size_t bytes) { return bytes / sizeof(uint32_t); }
uint32_t blocks_for(uint32_t count) { return (count + kPerBlock - 1) / kPerBlock; }

void ask_ethtool(int socket, const std::string& interface, void* data, const char* action) {
  ifreq request{};
  interface.copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_data = static_cast<char*>(data);
  if (::ioctl(socket, SIOCETHTOOL, &request) < 0) throw_system_error(errno, action);
}

}  // namespace

Features::Features(int socket, std::string interface)
    : socket_(socket), interface_(std::move(interface)) {
  constexpr const char* kAction = "read the interface's offloads";
  std::vector<uint32_t> sizes(words_in(sizeof(ethtool_sset_info)) + 1);
  const ethtool_sset_info wanted{ETHTOOL_GSSET_INFO, 0, 1U << ETH_SS_FEATURES};
  std::memcpy(sizes.data(), &wanted, sizeof wanted);
  ask(sizes, kAction);
  count_ = sizes.back();

  names_ = {ETHTOOL_GSTRINGS, ETH_SS_FEATURES, count_};
  names_.resize(words_in(sizeof(ethtool_gstrings) + size_t{count_} * ETH_GSTRING_LEN));
  ask(names_, kAction);

  states_ = {ETHTOOL_GFEATURES, blocks_for(count_)};
  states_.resize(words_in(sizeof(ethtool_gfeatures) + blocks_for(count_) * sizeof(Block)));
  ask(states_, kAction);
}

bool Features::is_active(const char* name) const {
  const auto number = number_of(name);
  if (!number) return false;
  const size_t block_at = sizeof(ethtool_gfeatures) + *number / kPerBlock * sizeof(Block);
  return (states_[words_in(block_at + offsetof(Block, active))] >> *number % kPerBlock & 1U) != 0;
}

void Features::turn_off(const char* name) const {
  using Change = ethtool_set_features_block;
  const auto number = number_of(name);
  if (!number) return;
  std::vector<uint32_t> changes{ETHTOOL_SFEATURES, blocks_for(count_)};
  changes.resize(words_in(sizeof(ethtool_sfeatures) + blocks_for(count_) * sizeof(Change)));
  const size_t block_at = sizeof(ethtool_sfeatures) + *number / kPerBlock * sizeof(Change);
  changes[words_in(block_at + offsetof(Change, valid))] = 1U << *number % kPerBlock;
  ask(changes, "change the interface's offloads");
}

std::optional<size_t> Features::number_of(const char* name) const {
  const char* names = reinterpret_cast<const char*>(names_.data()) + sizeof(ethtool_gstrings);
  for (size_t number = 0; number < count_; ++number) {
    if (std::strncmp(names + number * ETH_GSTRING_LEN, name, ETH_GSTRING_LEN) == 0) return number;
  }
  return std::nullopt;
}

void Features::ask(std::vector<uint32_t>& words, const char* action) const {
  ask_ethtool(socket_, interface_, words.data(), action);
}

void settle_tunnel_features(int socket, const std::string& interface) {
  constexpr const char* kWithChecksum = "tx-udp_tnl-csum-segmentation";
  const Features features(socket, interface);
  if (features.is_active(kWithChecksum) && !features.is_active("tx-udp_tnl-segmentation")) {
    features.turn_off(kWithChecksum);
  }
}

void show_speed(int socket, const std::string& interface, uint32_t speed) {
  ethtool_cmd settings{};
  settings.cmd = ETHTOOL_SSET;
  ethtool_cmd_speed_set(&settings, speed != 0 ? speed : static_cast<uint32_t>(SPEED_UNKNOWN));
  settings.duplex = speed != 0 ? DUPLEX_FULL : DUPLEX_UNKNOWN;
  settings.port = PORT_OTHER;
  ask_ethtool(socket, interface, &settings, "set the interface's speed");
}

}  // namespace ipoib
