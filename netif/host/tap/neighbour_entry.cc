#include "netif/host/tap/neighbour_entry.h"

#include <linux/neighbour.h>
#include <linux/rtnetlink.h>
#include <netlink/msg.h>

#include "netif/host/tap/netlink_attribute.h"

namespace ipoib {

NeighbourEntry NeighbourEntry::parse(nlmsghdr& message) {
  const auto find = [&](int type) { return nlmsg_find_attr(&message, sizeof(ndmsg), type); };
  const auto& header = *static_cast<const ndmsg*>(nlmsg_data(&message));
  NeighbourEntry entry{
      .index = header.ndm_ifindex,
      .is_deleted = message.nlmsg_type == RTM_DELNEIGH,
      .is_in_use = (header.ndm_state & (NUD_REACHABLE | NUD_DELAY | NUD_PROBE)) != 0,
      .is_configured = (header.ndm_state & (NUD_PERMANENT | NUD_NOARP)) != 0 ||
                       (header.ndm_flags & NTF_EXT_LEARNED) != 0,
      .master = value_in<int>(find(NDA_MASTER)).value_or(0),
      .vlan = value_in<uint16_t>(find(NDA_VLAN)).value_or(0)};
  const auto mac = value_in<decltype(Mac::bytes)>(find(NDA_LLADDR));
  if (mac && !Mac{*mac}.is_multicast()) entry.mac = Mac{*mac};
  entry.address = address_in(find(NDA_DST), header.ndm_family);
  return entry;
}

}  // namespace ipoib
