#include "datapath/hca/verbs/kernel_interfaces.h"

#include <arpa/inet.h>
#include <linux/filter.h>
#include <linux/net_namespace.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>

#include <algorithm>
#include <cerrno>
#include <optional>

#include "datapath/base/error.h"
#include "datapath/hca/verbs/owned.h"
#include "datapath/os/netlink.h"

namespace ipoib::verbs {
namespace {

// With a `target`, the dump is of that network namespace. False if it may have missed some.
template <typename Header>
bool dump(int type, std::optional<int32_t> target, NetlinkVisitor visit) {
  const Owned<nl_sock, nl_socket_free> socket(nl_socket_alloc());
  const Owned<nl_msg, nlmsg_free> request(nlmsg_alloc_simple(type, NLM_F_DUMP));
  if (!socket || !request) return false;
  errno = 0;
  if (nl_connect(socket.get(), NETLINK_ROUTE) != 0) return !is_shortage(errno);
  Header header{};
  nlmsg_append(request.get(), &header, sizeof header, NLMSG_ALIGNTO);
  if (target) nla_put_s32(request.get(), IFLA_TARGET_NETNSID, *target);
  const int result = netlink_query(socket.get(), request.get(), std::move(visit));
  // Another namespace takes CAP_NET_ADMIN.
  const bool is_hidden = result == -NLE_NOACCESS && ::access("/sys/module/ib_ipoib", F_OK) == 0;
  return result != -NLE_NOMEM && !is_hidden;
}

std::optional<Gid> gid_in(nlmsghdr& link, int attribute) {
  const nlattr* address = nlmsg_find_attr(&link, sizeof(ifinfomsg), attribute);
  if (address == nullptr || nla_len(address) != LinkAddress::kSize) return std::nullopt;
  return LinkAddress::parse({static_cast<uint8_t*>(nla_data(address)), LinkAddress::kSize}, 0)
      .id.gid;
}

bool is_infiniband_link(nlmsghdr& message) {
  return nlmsg_valid_hdr(&message, sizeof(ifinfomsg)) != 0 &&
         static_cast<ifinfomsg*>(nlmsg_data(&message))->ifi_type == ARPHRD_INFINIBAND;
}

uint16_t partition_in(const Gid& mgid) { return partition_of(Pkey{load16(mgid.bytes, 4)}); }

}  // namespace

bool KernelInterface::is_in_partition_of(const Gid& mgid) const {
  return broadcast == Gid{} || partition_in(broadcast) == partition_in(mgid);
}

std::vector<KernelInterface> find_kernel_interfaces(Guid port) {
  // Moving an interface to another namespace gives that namespace an ID in this one.
  std::vector<std::optional<int32_t>> namespaces{std::nullopt};
  bool is_complete = dump<rtgenmsg>(RTM_GETNSID, std::nullopt, [&](nlmsghdr& message) {
    if (const nlattr* id = nlmsg_find_attr(&message, sizeof(rtgenmsg), NETNSA_NSID)) {
      namespaces.emplace_back(nla_get_s32(id));
    }
  });

  std::vector<KernelInterface> found;
  for (const auto& target : namespaces) {
    is_complete &= dump<ifinfomsg>(RTM_GETLINK, target, [&](nlmsghdr& message) {
      if (!is_infiniband_link(message)) return;
      const auto& link = *static_cast<ifinfomsg*>(nlmsg_data(&message));
      const auto address = gid_in(message, IFLA_ADDRESS);
      const auto broadcast = gid_in(message, IFLA_BROADCAST);
      if (!address || !broadcast || address->guid() != port) return;
      found.push_back({*broadcast, target ? 0 : link.ifi_index, (link.ifi_flags & IFF_UP) != 0});
    });
  }
  // The kernel's driver gives every port an interface. From a container we see none, and in a
  // shortage we may miss any.
  if (!is_complete || (found.empty() && ::access("/sys/module/ib_ipoib", F_OK) == 0))
    found.emplace_back();
  return found;
}

bool may_need(const std::vector<KernelInterface>& interfaces, const Gid& mgid) {
  return std::ranges::any_of(interfaces, [&](const KernelInterface& interface) {
    return interface.is_up && interface.is_in_partition_of(mgid);
  });
}

FileDescriptor open_link_notices() {
  FileDescriptor socket(
      ::socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE));
  const sockaddr_nl links{
      .nl_family = AF_NETLINK, .nl_pad = 0, .nl_pid = 0, .nl_groups = RTMGRP_LINK};
  if (!socket ||
      ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&links), sizeof links) != 0) {
    throw_system_error(errno, "watch the kernel's IPoIB interfaces");
  }
  // Other kinds of link need not wake us.
  auto program = std::to_array<sock_filter>({
      BPF_STMT(BPF_LD | BPF_H | BPF_ABS, NLMSG_HDRLEN + offsetof(ifinfomsg, ifi_type)),
      BPF_JUMP(BPF_JMP | BPF_JEQ, htons(ARPHRD_INFINIBAND), 0, 1),
      BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
      BPF_STMT(BPF_RET | BPF_K, 0),
  });
  const sock_fprog filter{program.size(), program.data()};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter);
  // Without the privilege for this, we see only our own namespace.
  const int yes = 1;
  ::setsockopt(socket.get(), SOL_NETLINK, NETLINK_LISTEN_ALL_NSID, &yes, sizeof yes);
  return socket;
}

KernelAccess& kernel_access() {
  static KernelAccess access{find_kernel_interfaces, open_link_notices};
  return access;
}

}  // namespace ipoib::verbs
