#include "netif/link.h"

namespace ipoib {

Link::Link(ManagementPort& management, HostControl& host, const Waker& waker,
           std::span<const QueueParts> queues, const LinkConfig& config) {
  std::vector<Waker> wakers;
  std::ranges::transform(queues, std::back_inserter(wakers), &QueueParts::waker);
  for (unsigned index = 0; index < queues.size(); ++index)
    rings_.emplace_back(waker, wakers, index);

  for (unsigned index = 0; index < queues.size(); ++index) {
    const DatapathConfig datapath =
        index == kHomeQueue ? config.datapath : config.datapath.for_further_queue();
    queues_.emplace_back(queues[index].adapter, queues[index].host, rings_, index, datapath,
                         hash_combine(config.seed, index));
  }
  Datapath& home = queues_[kHomeQueue].datapath();
  interface_.emplace(management, host, rings_,
                     InterfaceConfig{.mode = config.mode,
                                     .pkey = config.pkey,
                                     .follows_group_mtu = config.follows_group_mtu,
                                     .holds_frames_until = config.holds_frames_until,
                                     .accepting_queues = config.accepting_queues,
                                     .seed = config.seed,
                                     .qpn = home.datagram_channel().endpoint(),
                                     .guest_limit = home.guest_limit(),
                                     .supports_connections = home.supports_connections()});
}

}  // namespace ipoib
