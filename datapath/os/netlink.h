// Sending a netlink request through libnl, and reading its answers.
#pragma once

#include <netlink/msg.h>
#include <netlink/netlink.h>

#include <functional>
#include <new>

namespace ipoib {

using NetlinkVisitor = std::function<void(nlmsghdr&)>;

// Visits each message of the answer, and returns libnl's result. If entries come or go during a
// dump, it may miss any, and `was_interrupted` is set.
inline int netlink_query(nl_sock* socket, nl_msg* request, NetlinkVisitor visit,
                         bool* was_interrupted = nullptr) {
  // Left to libnl, an interruption hides any later error, and so a dump that is half read.
  const auto note_interruption = [](nl_msg* /*message*/, void* flag) -> int {
    if (flag != nullptr) *static_cast<bool*>(flag) = true;
    return NL_OK;
  };
  const auto callback = [](nl_msg* message, void* visitor) -> int {
    try {
      (*static_cast<NetlinkVisitor*>(visitor))(*nlmsg_hdr(message));
      return NL_OK;
    } catch (const std::bad_alloc&) {
      return -NLE_NOMEM;
    }
  };
  nl_socket_modify_cb(socket, NL_CB_VALID, NL_CB_CUSTOM, callback, &visit);
  nl_socket_modify_cb(socket, NL_CB_DUMP_INTR, NL_CB_CUSTOM, note_interruption, was_interrupted);
  int result = nl_send_auto(socket, request);
  if (result >= 0) result = nl_recvmsgs_default(socket);
  for (const nl_cb_type type : {NL_CB_VALID, NL_CB_DUMP_INTR})
    nl_socket_modify_cb(socket, type, NL_CB_DEFAULT, nullptr, nullptr);
  return result;
}

}  // namespace ipoib
