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

// A piece of a classic BPF program.
using Code = std::vector<sock_filter>;

Code join(std::initializer_list<Code> pieces) {
  Code all;
  for (const Code& piece : pieces) all.insert(all.end(), piece.begin(), piece.end());
  return all;
}

// Both test the accumulator.
Code if_equal(uint32_t value, const Code& body) {
  return join({{BPF_JUMP(BPF_JMP | BPF_JEQ, value, 0, static_cast<uint8_t>(body.size()))}, body});
}

Code unless_zero(const Code& body) {
  return join({{BPF_JUMP(BPF_JMP | BPF_JEQ, 0, static_cast<uint8_t>(body.size()), 0)}, body});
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
  follow(0, {}, false);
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

void NoticeSocket::follow(int index, const Uppers& uppers, bool has_tunnels) const {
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
  const auto load = [](uint16_t size, uint32_t at) {
    return Code{BPF_STMT(static_cast<uint16_t>(BPF_LD | BPF_ABS | size), at)};
  };
  const Code accept{BPF_STMT(BPF_RET | BPF_K, UINT32_MAX)};
  const Code discard{BPF_STMT(BPF_RET | BPF_K, 0)};
  // BPF loads big-endian numbers.
  const auto accept_index = [&](int wanted) { return if_equal(htonl(wanted), accept); };
  const auto find_attribute = [](uint32_t type, uint32_t header) {
    return Code{BPF_STMT(BPF_LDX | BPF_IMM, type), BPF_STMT(BPF_LD | BPF_IMM, NLMSG_SPACE(header)),
                BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kFindAttribute)};
  };
  const Code load_value{BPF_STMT(BPF_MISC | BPF_TAX, 0),
                        BPF_STMT(BPF_LD | BPF_W | BPF_IND, NLA_HDRLEN)};
  const auto accept_ports = [&](uint32_t type, uint32_t header) {
    return join({find_attribute(type, header), if_equal(0, discard), load_value,
                 accept_index(uppers.bridge), accept_index(uppers.bond), discard});
  };

  const Code neighbour = join(
      {load(BPF_W, kIndexAt), accept_index(uppers.top()), accept_ports(NDA_MASTER, sizeof(ndmsg))});
  const Code& address = has_tunnels ? accept : discard;
  const Code link = join({load(BPF_W, kIndexAt), accept_index(uppers.bond),
                          has_tunnels ? accept_index(uppers.bridge) : Code{},
                          find_attribute(IFLA_LINKINFO, sizeof(ifinfomsg)),
                          unless_zero(join({{BPF_STMT(BPF_LDX | BPF_IMM, IFLA_INFO_KIND),
                                             BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kFindNested)},
                                            unless_zero(join({load_value, if_equal(kVxlan, accept),
                                                              if_equal(kGeneve, accept)}))})),
                          accept_ports(IFLA_MASTER, sizeof(ifinfomsg))});
  Code program =
      join({load(BPF_W, kIndexAt), accept_index(index), load(BPF_H, kTypeAt),
            if_equal(htons(RTM_DELNSID), accept), if_equal(htons(RTM_NEWNEIGH), neighbour),
            if_equal(htons(RTM_DELNEIGH), neighbour), if_equal(htons(RTM_NEWADDR), address),
            if_equal(htons(RTM_DELADDR), address), link});
  set_option(descriptor(), SOL_SOCKET, SO_ATTACH_FILTER,
             sock_fprog{static_cast<uint16_t>(program.size()), program.data()});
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
