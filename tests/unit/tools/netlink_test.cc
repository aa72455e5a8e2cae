#include "datapath/os/netlink.h"

#include <gtest/gtest.h>

namespace ipoib {
namespace {

// The socket sends to itself, so the request is its own answer: that of an interrupted dump.
int query_interrupted(const NetlinkVisitor& visit, bool& was_interrupted) {
  const std::unique_ptr<nl_sock, void (*)(nl_sock*)> socket(nl_socket_alloc(), nl_socket_free);
  const std::unique_ptr<nl_msg, void (*)(nl_msg*)> request(
      nlmsg_alloc_simple(NLMSG_MIN_TYPE, NLM_F_DUMP_INTR), nlmsg_free);
  EXPECT_EQ(nl_connect(socket.get(), NETLINK_USERSOCK), 0);
  nl_socket_set_peer_port(socket.get(), nl_socket_get_local_port(socket.get()));
  return netlink_query(socket.get(), request.get(), visit, &was_interrupted);
}

TEST(NetlinkQuery, AnInterruptedDumpIsVisitedAndReported) {
  int visits = 0;
  bool was_interrupted = false;
  EXPECT_EQ(query_interrupted([&](nlmsghdr& /*message*/) { ++visits; }, was_interrupted), 0);
  EXPECT_EQ(visits, 1);
  EXPECT_TRUE(was_interrupted);
}

TEST(NetlinkQuery, AnInterruptionDoesNotHideALackOfMemory) {
  bool was_interrupted = false;
  EXPECT_EQ(
      query_interrupted([](nlmsghdr& /*message*/) { throw std::bad_alloc(); }, was_interrupted),
      -NLE_NOMEM);
}

}  // namespace
}  // namespace ipoib
