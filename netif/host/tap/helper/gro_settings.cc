#include "netif/host/tap/helper/gro_settings.h"

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <cerrno>
#include <cstring>
#include <vector>

#include "datapath/base/error.h"
#include "netif/host/tap/helper/kernel_release.h"

namespace ipoib {
namespace {

// An interface's ethtool features. Their numbers differ between kernels, and their names do not.
class Features {
 public:
  Features(int socket, const std::string& interface) {
    const auto ask = [&](std::vector<uint32_t>& words) {
      ifreq request{};
      interface.copy(request.ifr_name, IFNAMSIZ - 1);
      request.ifr_data = reinterpret_cast<char*>(words.data());
      if (::ioctl(socket, SIOCETHTOOL, &request) != 0) {
        throw_system_error(errno, "read the interface's offloads");
      }
    };
    std::vector<uint32_t> sizes(words_in(sizeof(ethtool_sset_info)) + 1);
    const ethtool_sset_info wanted{ETHTOOL_GSSET_INFO, 0, 1U << ETH_SS_FEATURES};
    std::memcpy(sizes.data(), &wanted, sizeof wanted);
    ask(sizes);
    count_ = sizes.back();

    names_ = {ETHTOOL_GSTRINGS, ETH_SS_FEATURES, count_};
    names_.resize(words_in(sizeof(ethtool_gstrings) + size_t{count_} * ETH_GSTRING_LEN));
    ask(names_);

    const uint32_t blocks = (count_ + kPerBlock - 1) / kPerBlock;
    states_ = {ETHTOOL_GFEATURES, blocks};
    states_.resize(words_in(sizeof(ethtool_gfeatures) + blocks * sizeof(Block)));
    ask(states_);
  }

  // False for one that this kernel lacks.
  bool is_active(const char* name) const {
    const char* names = reinterpret_cast<const char*>(names_.data()) + sizeof(ethtool_gstrings);
    for (size_t index = 0; index < count_; ++index) {
      if (std::strncmp(names + index * ETH_GSTRING_LEN, name, ETH_GSTRING_LEN) != 0) continue;
      const size_t block_at = sizeof(ethtool_gfeatures) + index / kPerBlock * sizeof(Block);
      return (states_[words_in(block_at + offsetof(Block, active))] >> index % kPerBlock & 1U) != 0;
    }
    return false;
  }

 private:
  using Block = ethtool_get_features_block;
  static constexpr uint32_t kPerBlock = 32;

  static size_t words_in(size_t bytes) { return bytes / sizeof(uint32_t); }

  uint32_t count_ = 0;
  // Each is a request's header, and then the array that the kernel fills.
  std::vector<uint32_t> names_;
  std::vector<uint32_t> states_;
};

// Linux takes merged UDP from a TAP since 6.2, but until 6.9 it loses what is bound for a VXLAN or
// Geneve socket.
bool kernel_takes_merged_udp() { return is_linux_at_least("6.9"); }

}  // namespace

GroPolicy read_gro_policy(int socket, const InterfaceInfo& interface) {
  const Features features(socket, interface.name);
  const uint32_t max_size = interface.gro_max_size.value_or(GroPolicy::kDefaultMaxSize);
  // A NIC runs native XDP before GRO, and Linux skips GRO for generic XDP.
  return {.is_enabled = features.is_active("rx-gro") && !interface.has_xdp_program,
          .merges_udp = features.is_active("rx-udp-gro-forwarding") && kernel_takes_merged_udp(),
          .host_verifies_checksums = true,
          .ipv4_max_size = interface.gro_ipv4_max_size.value_or(max_size),
          .ipv6_max_size = max_size};
}

}  // namespace ipoib
