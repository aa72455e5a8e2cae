// Sending a netlink request through libnl, and reading its answers.
#pragma once

#include <netlink/msg.h>
#include <netlink/netlink.h>

#include <functional>
#include <new>

namespace ipoib {

using NetlinkVisitor = std::function<void(nlmsghdr&)>;

// Visits each message of the answer, and returns libnl's result. A dump may miss an entry that
// comes or goes meanwhile.
inline int netlink_query(nl_sock* socket, nl_msg* request, NetlinkVisitor visit) {
  const auto callback = [](nl_msg* message, void* visitor) -> int {
    try {
      (*static_cast<NetlinkVisitor*>(visitor))(*nlmsg_hdr(message));
      return NL_OK;
    } catch (const std::bad_alloc&) {
      return -NLE_NOMEM;
    }
  };
  nl_socket_modify_cb(socket, NL_CB_VALID, NL_CB_CUSTOM, callback, &visit);
  int result = nl_send_auto(socket, request);
  if (result >= 0) result = nl_recvmsgs_default(socket);
  nl_socket_modify_cb(socket, NL_CB_VALID, NL_CB_DEFAULT, nullptr, nullptr);
  return result == -NLE_DUMP_INTR ? 0 : result;
}

}  // namespace ipoib
