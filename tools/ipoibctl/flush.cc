#include "tools/ipoibctl/flush.h"

#include <fmt/format.h>
#include <linux/neighbour.h>
#include <netlink/netlink.h>
#include <netlink/route/neighbour.h>

#include "datapath/base/error.h"
#include "tools/control/client.h"
#include "tools/ipoibctl/targets.h"

namespace ipoib {
namespace {

// As `ip neigh flush` does, it keeps what was configured and not resolved.
bool was_resolved(rtnl_neigh* entry) {
  const int family = rtnl_neigh_get_family(entry);
  return (family == AF_INET || family == AF_INET6) &&
         (rtnl_neigh_get_state(entry) & (NUD_PERMANENT | NUD_NOARP)) == 0 &&
         (rtnl_neigh_get_flags(entry) & NTF_EXT_LEARNED) == 0;
}

void flush_kernel_entries(const InterfaceInfo& interface) {
  const auto check = [&](int result) {
    if (result >= 0) return;
    throw Error(fmt::format("the daemon has flushed, but not the kernel's neighbours of {}: {}{}",
                            printable(interface.name), nl_geterror(result),
                            result == -NLE_PERM ? "; try sudo" : ""));
  };
  const std::unique_ptr<nl_sock, void (*)(nl_sock*)> socket(nl_socket_alloc(), nl_socket_free);
  check(socket ? nl_connect(socket.get(), NETLINK_ROUTE) : -NLE_NOMEM);
  nl_cache* entries = nullptr;
  check(rtnl_neigh_alloc_cache(socket.get(), &entries));
  const std::unique_ptr<nl_cache, void (*)(nl_cache*)> owner(entries, nl_cache_free);
  for (nl_object* each = nl_cache_get_first(entries); each != nullptr;
       each = nl_cache_get_next(each)) {
    auto* entry = reinterpret_cast<rtnl_neigh*>(each);
    if (rtnl_neigh_get_ifindex(entry) != interface.index || !was_resolved(entry)) continue;
    const int result = rtnl_neigh_delete(socket.get(), entry, 0);
    // It may have expired meanwhile.
    if (result != -NLE_OBJ_NOTFOUND) check(result);
  }
}

void flush(const Target& target) {
  // The daemon is first, since it says who may.
  target.ask("flush");
  // A DPDK port may have the name of an interface that is not ours.
  if (!control::is_served({target.name, NetworkNamespace::current().inode()}, control::Face::kTap))
    return;
  if (const auto interface = RouteSocket().find_interface(target.name))
    flush_kernel_entries(*interface);
}

}  // namespace

void flush_neighbours(const std::optional<std::string>& name) {
  if (const auto failure = visit_each(list_targets({name}), flush)) std::rethrow_exception(failure);
}

}  // namespace ipoib
