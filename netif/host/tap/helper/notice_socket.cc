#include "netif/host/tap/helper/notice_socket.h"

#include <arpa/inet.h>
#include <linux/filter.h>
#include <linux/neighbour.h>
#include <linux/rtnetlink.h>

#include <cerrno>

#include "datapath/base/error.h"
#include "netif/host/tap/route_socket.h"

namespace ipoib::helper {
namespace {

constexpr std::string_view kAction = "watch the interface";
// For a burst of changes. The kernel lowers it to net.core.rmem_max.
constexpr int kBufferSize = 1024 * 1024;

void set_option(int socket, int level, int name, const auto& value, std::string_view remedy = {}) {
  if (::setsockopt(socket, level, name, &value, sizeof value) != 0)
    throw_system_error(errno, kAction, remedy);
}

}  // namespace

// A socket inside another namespace would keep it alive. One outside hears every namespace that has
// an ID in the socket's own, so that is an empty one in which only `place` has an ID.
NoticeSocket::NoticeSocket(const NetworkNamespace& place) {
  if (place.inode() == NetworkNamespace::current().inode()) {
    open();
    return;
  }
  const NamespaceVisit visit(NetworkNamespace::make_empty());
  open();
  set_option(descriptor(), SOL_NETLINK, NETLINK_LISTEN_ALL_NSID, 1,
             "run as root, or with CAP_NET_BROADCAST");
  // The loss of its ID is the only notice of a namespace's deletion.
  set_option(descriptor(), SOL_NETLINK, NETLINK_ADD_MEMBERSHIP, int{RTNLGRP_NSID});
  RouteSocket().assign_id(place);
}

void NoticeSocket::open() {
  socket_ =
      FileDescriptor(::socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE));
  if (!socket_) throw_system_error(errno, kAction);
  follow(0, 0, false);
  set_option(descriptor(), SOL_SOCKET, SO_RCVBUF, kBufferSize);
  const sockaddr_nl groups{.nl_family = AF_NETLINK,
                           .nl_pad = 0,
                           .nl_pid = 0,
                           .nl_groups = RTMGRP_LINK | RTMGRP_NEIGH | RTMGRP_IPV4_IFADDR |
                                        RTMGRP_IPV6_IFADDR | RTMGRP_TC};
  if (::bind(descriptor(), reinterpret_cast<const sockaddr*>(&groups), sizeof groups) != 0) {
    throw_system_error(errno, kAction);
  }
}

void NoticeSocket::follow(int index, int master, bool has_tunnels) const {
  constexpr uint32_t kTypeAt = offsetof(nlmsghdr, nlmsg_type);
  constexpr uint32_t kIndexAt = NLMSG_HDRLEN + offsetof(ifinfomsg, ifi_index);
  static_assert(offsetof(ifinfomsg, ifi_index) == offsetof(ifaddrmsg, ifa_index) &&
                offsetof(ifinfomsg, ifi_index) == offsetof(ndmsg, ndm_ifindex) &&
                offsetof(ifinfomsg, ifi_index) == offsetof(tcmsg, tcm_ifindex));
  constexpr auto kFindAttribute = static_cast<uint32_t>(SKF_AD_OFF + SKF_AD_NLATTR);
  constexpr auto kFindNested = static_cast<uint32_t>(SKF_AD_OFF + SKF_AD_NLATTR_NEST);
  // "vxla" and "gene".
  constexpr uint32_t kVxlan = 0x76786c61;
  constexpr uint32_t kGeneve = 0x67656e65;
  // BPF loads big-endian numbers. A jump gives the instructions to skip if equal, and if not.
  auto program = std::to_array<sock_filter>({
      // Accept the loss of a namespace, and whatever is about our index.
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kIndexAt),
      BPF_JUMP(BPF_JMP | BPF_JEQ, htonl(index), 31, 0),
      BPF_STMT(BPF_LD | BPF_H | BPF_ABS, kTypeAt),
      BPF_JUMP(BPF_JMP | BPF_JEQ, htons(RTM_DELNSID), 29, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ, htons(RTM_NEWNEIGH), 21, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ, htons(RTM_DELNEIGH), 20, 0),
      // With tunnels, accept any address, and the master's own link.
      BPF_JUMP(BPF_JMP | BPF_JEQ, htons(RTM_NEWADDR), 1, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ, htons(RTM_DELADDR), 0, 1),
      BPF_STMT(BPF_RET | BPF_K, has_tunnels ? UINT32_MAX : 0),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kIndexAt),
      BPF_JUMP(BPF_JMP | BPF_JEQ, htonl(has_tunnels && master != 0 ? master : index), 22, 0),
      // Look for the kind of a link,
      BPF_STMT(BPF_LDX | BPF_IMM, IFLA_LINKINFO),
      BPF_STMT(BPF_LD | BPF_IMM, NLMSG_SPACE(sizeof(ifinfomsg))),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kFindAttribute),
      BPF_JUMP(BPF_JMP | BPF_JEQ, 0, 8, 0),
      BPF_STMT(BPF_LDX | BPF_IMM, IFLA_INFO_KIND),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kFindNested),
      BPF_JUMP(BPF_JMP | BPF_JEQ, 0, 5, 0),
      // and accept if it is a tunnel.
      BPF_STMT(BPF_MISC | BPF_TAX, 0),
      BPF_STMT(BPF_LD | BPF_W | BPF_IND, NLA_HDRLEN),
      BPF_JUMP(BPF_JMP | BPF_JEQ, kVxlan, 1, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ, kGeneve, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
      // Look for the master of a link,
      BPF_STMT(BPF_LDX | BPF_IMM, IFLA_MASTER),
      BPF_STMT(BPF_LD | BPF_IMM, NLMSG_SPACE(sizeof(ifinfomsg))),
      BPF_STMT(BPF_JMP | BPF_JA, 2),
      // or of a forwarding entry,
      BPF_STMT(BPF_LDX | BPF_IMM, NDA_MASTER),
      BPF_STMT(BPF_LD | BPF_IMM, NLMSG_SPACE(sizeof(ndmsg))),
      // and accept if it is ours.
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kFindAttribute),
      BPF_JUMP(BPF_JMP | BPF_JEQ, 0, 4, 0),
      BPF_STMT(BPF_MISC | BPF_TAX, 0),
      BPF_STMT(BPF_LD | BPF_W | BPF_IND, NLA_HDRLEN),
      BPF_JUMP(BPF_JMP | BPF_JEQ, htonl(master), 0, 1),
      BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
      BPF_STMT(BPF_RET | BPF_K, 0),
  });
  set_option(descriptor(), SOL_SOCKET, SO_ATTACH_FILTER,
             sock_fprog{program.size(), program.data()});
}

bool NoticeSocket::read(const NetlinkVisitor& visit) const {
  bool is_complete = true;
  for (int count = 0; count < kNoticesPerRead; ++count) {
    // A notice is one message.
    struct {
      nlmsghdr header;
      std::array<uint8_t, 16384> body;
    } notice;
    const ssize_t size = ::recv(descriptor(), &notice, sizeof notice, 0);
    if (size < 0 && errno != ENOBUFS) break;
    if (nlmsg_ok(&notice.header, static_cast<int>(size)) != 0) {
      visit(notice.header);
    } else {
      is_complete = false;
    }
  }
  return is_complete;
}

}  // namespace ipoib::helper
