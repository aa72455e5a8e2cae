// Hears netlink's notices about one interface, its addresses, its neighbours, its bond and its
// bridge, and about tunnel devices. The kernel discards all others before they wake us. It does not
// keep the interface's namespace alive.
#pragma once

#include "datapath/os/netlink.h"
#include "netif/host/tap/helper/uppers.h"

namespace ipoib::helper {

class NoticeSocket {
 public:
  static constexpr int kNoticesPerRead = 4096;

  // It hears only of tunnel devices until follow().
  explicit NoticeSocket(const NetworkNamespace& place);

  int descriptor() const { return socket_.get(); }
  // A tunnel's socket may be reached through any of the host's addresses, so `has_tunnels` adds
  // those, and all changes to the bridge itself.
  void follow(int index, const Uppers& uppers, bool has_tunnels) const;
  // False if notices were lost.
  bool read(const NetlinkVisitor& visit) const;

 private:
  void open();

  FileDescriptor socket_;
};

}  // namespace ipoib::helper
