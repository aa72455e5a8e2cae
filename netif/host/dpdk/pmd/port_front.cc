#include "netif/host/dpdk/pmd/port_front.h"

#include "datapath/base/log.h"

namespace ipoib::dpdk {

// An IPv4 group's MAC lacks 5 of its bits (RFC 1112 6.4), and its MGID has them all (RFC 4391 4).
// An IPv6 group's has the whole group ID (RFC 3307), and a solicited-node group is known by it.
std::vector<IpAddress> groups_at(const Mac& mac) {
  const auto& bytes = mac.bytes;
  std::vector<IpAddress> groups;
  if (load16(bytes, 0) == 0x3333) {
    const auto group = IpAddress::v6(
        {0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, bytes[2], bytes[3], bytes[4], bytes[5]});
    groups.push_back(bytes[2] == 0xff ? solicited_node_group(group) : group);
  } else if (load24(bytes, 0) == 0x01005e && bytes[3] < 0x80) {
    for (unsigned lost = 0; lost < 32; ++lost) {
      groups.push_back(
          IpAddress::v4({static_cast<uint8_t>(0xe0U | lost >> 1U),
                         static_cast<uint8_t>(lost << 7U | bytes[3]), bytes[4], bytes[5]}));
    }
  }
  return groups;
}

PortFront::PortFront(const FrontConfig& config, uint64_t namespace_inode, Observer observer)
    : ClientFront(config, namespace_inode), observer_(std::move(observer)) {
  while (queues_.size() < config.queues)
    queues_.emplace_back(static_cast<unsigned>(queues_.size()), config.queues);
}

void PortFront::apply(const PortSettings& settings) {
  HostState& state = change_state();
  state.mac = settings.mac;
  state.mtu = settings.mtu;
  state.is_up = settings.is_up;
  state.is_running = settings.is_started;
  set_abilities({.mtu = settings.mtu});
  new_groups_ = settings.groups;
}

void PortFront::update(Interface& interface, TimePoint now) {
  ClientFront::update(interface, now);
  if (auto groups = std::exchange(new_groups_, std::nullopt))
    interface.set_host_groups(std::move(*groups));
  publish({state_.has_carrier, interface.control().port().info.rate, state_.is_lost});
}

void PortFront::note_loss(const std::exception_ptr& cause) {
  try {
    std::rethrow_exception(cause);
  } catch (const std::exception& error) {
    log::warning("{}", error.what());
  }
  publish({.is_lost = true});
}

void PortFront::publish(const PortState& state) {
  if (std::exchange(state_, state) != state) observer_(state);
}

}  // namespace ipoib::dpdk
