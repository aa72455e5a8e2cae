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

#include <cerrno>
#include <fstream>

#include "datapath/base/error.h"
#include "datapath/base/number.h"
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

// Each line is an index, a name, two counts, and the address in hexadecimal.
std::set<Gid> groups_of(int interface) {
  std::set<Gid> groups;
  std::ifstream table("/proc/thread-self/net/dev_mcast");
  int index = 0;
  for (std::string skipped, hex; table >> index >> skipped >> skipped >> skipped >> hex;) {
    std::array<uint8_t, LinkAddress::kSize> address{};
    if (index != interface || hex.size() != 2 * address.size()) continue;
    for (size_t at = 0; at < address.size(); ++at) {
      address[at] = parse_number<uint8_t>(hex.substr(2 * at, 2), 16).value_or(0);
    }
    groups.insert(LinkAddress::parse(address, 0).id.gid);
  }
  return groups;
}

bool is_infiniband_link(nlmsghdr& message) {
  return nlmsg_valid_hdr(&message, sizeof(ifinfomsg)) != 0 &&
         static_cast<ifinfomsg*>(nlmsg_data(&message))->ifi_type == ARPHRD_INFINIBAND;
}

uint16_t partition_in(const Gid& mgid) { return partition_of(Pkey{load16(mgid.bytes, 4)}); }

}  // namespace

std::vector<KernelInterface> find_kernel_interfaces(Guid port) {
  // Moving an interface to another namespace gives that namespace an ID in this one.
  std::vector<std::optional<int32_t>> namespaces{std::nullopt};
  bool is_complete = dump<rtgenmsg>(RTM_GETNSID, std::nullopt, [&](nlmsghdr& message) {
    if (const nlattr* id = nlmsg_find_attr(&message, sizeof(rtgenmsg), NETNSA_NSID)) {
      namespaces.emplace_back(nla_get_s32(id));
    }
  });

  std::vector<KernelInterface> found;
  bool saw_any = false;
  for (const auto& target : namespaces) {
    is_complete &= dump<ifinfomsg>(RTM_GETLINK, target, [&](nlmsghdr& message) {
      if (!is_infiniband_link(message)) return;
      const auto& link = *static_cast<ifinfomsg*>(nlmsg_data(&message));
      const auto address = gid_in(message, IFLA_ADDRESS);
      const auto broadcast = gid_in(message, IFLA_BROADCAST);
      if (!address || !broadcast || address->guid() != port) return;
      saw_any = true;
      if ((link.ifi_flags & IFF_UP) == 0) return;
      found.push_back({.broadcast = *broadcast});
      if (!target) found.back().groups = groups_of(link.ifi_index);
    });
  }
  // The kernel's driver gives every port an interface. From a container we see none, and in a
  // shortage we may miss any.
  if (!is_complete || (!saw_any && ::access("/sys/module/ib_ipoib", F_OK) == 0))
    found.emplace_back();
  return found;
}

bool may_need(const std::vector<KernelInterface>& interfaces, const Gid& mgid) {
  return std::ranges::any_of(interfaces, [&](const KernelInterface& interface) {
    return interface.broadcast == Gid{} || partition_in(interface.broadcast) == partition_in(mgid);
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

KernelWatch::KernelWatch(Poller& poller, Worker& worker, Guid port)
    : worker_(worker), port_(port), link_notices_(kernel_access().open_notices()) {
  poller.watch(link_notices_.get(), EPOLLIN, [this](uint32_t /*events*/) { take_link_notices(); });
}

void KernelWatch::take_link_notices() {
  // The kernel sends one notice a datagram, and its start is all that we need.
  struct {
    nlmsghdr header;
    ifinfomsg link;
  } notice{};
  const ssize_t size = ::recv(link_notices_.get(), &notice, sizeof notice, 0);
  const bool lost_some = size < 0 && errno == ENOBUFS;
  if (!lost_some && (size != sizeof notice || notice.link.ifi_type != ARPHRD_INFINIBAND)) return;
  saw_notice_ = true;
  look_at_ = kAtOnce;
}

void KernelWatch::advance(TimePoint now) {
  now_ = now;
  if (now >= rejoin_at_) {
    is_rejoin_due_ = true;
    if (rejoins_owed_ > 0) --rejoins_owed_;
    rejoin_at_ = interfaces_.empty() ? kNever : now + kRejoinPause;
    if (rejoins_owed_ > 0) rejoin_at_ = now + kLookPause;
  }
  if (now < look_at_) return;
  look_at_ = kNever;
  if (std::exchange(is_looking_, true)) return;
  const auto found = std::make_shared<std::vector<KernelInterface>>();
  worker_.submit([found, port = port_] { *found = kernel_access().find(port); },
                 [this, found] { take_findings(std::move(*found)); });
}

void KernelWatch::take_findings(std::vector<KernelInterface> found) {
  is_looking_ = false;
  const bool saw_notice = std::exchange(saw_notice_, false);
  if (saw_notice || found != interfaces_) {
    rejoins_owed_ = 2;
    rejoin_at_ = std::min(rejoin_at_, now_ + kLookPause / 4);
  }
  interfaces_ = std::move(found);
  // A notice may have come while we looked.
  if (saw_notice || !interfaces_.empty()) look_at_ = std::min(look_at_, now_ + kLookPause);
}

}  // namespace ipoib::verbs
