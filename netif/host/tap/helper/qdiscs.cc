#include "netif/host/tap/helper/qdiscs.h"

#include <linux/pkt_sched.h>

#include <algorithm>
#include <ranges>

namespace ipoib::helper {
namespace {

// Under a handle that a script might choose, `tc qdisc replace` could not change the kind.
constexpr uint32_t kRootHandle = 0x7fe1U << 16U;

// Only a qdisc that the kernel has made by itself has no handle.
bool is_last_resort(const Qdisc& qdisc) { return qdisc.handle == 0 && qdisc.kind == "pfifo_fast"; }

}  // namespace

void lengthen_default_qdiscs(RouteSocket& socket, int index) {
  const std::vector<Qdisc> qdiscs = socket.qdiscs(index);
  const auto root = std::ranges::find(qdiscs, TC_H_ROOT, &Qdisc::parent);
  if (root == qdiscs.end() || std::ranges::none_of(qdiscs, is_last_resort)) return;
  if (root->kind != "mq") {
    if (is_last_resort(*root))
      socket.add_qdisc(index, {"bfifo", kRootHandle, TC_H_ROOT}, kQdiscLimit);
    return;
  }

  // The children of a root with no handle cannot be named.
  const uint32_t handle = root->handle != 0 ? root->handle : kRootHandle;
  if (root->handle == 0 && !socket.add_qdisc(index, {"mq", handle, TC_H_ROOT})) return;
  for (const Qdisc& child : qdiscs | std::views::filter(is_last_resort)) {
    if (!socket.add_qdisc(index, {"bfifo", 0, TC_H_MAKE(handle, child.parent)}, kQdiscLimit))
      return;
  }
}

// It has no qdisc yet, but the children of an mq show what the default is.
void prepare_qdiscs(RouteSocket& socket, int index) {
  const Qdisc root{"mq", kRootHandle, TC_H_ROOT};
  if (!socket.add_qdisc(index, root)) return;
  if (std::ranges::none_of(socket.qdiscs(index), is_last_resort))
    return socket.remove_qdisc(index, root);
  lengthen_default_qdiscs(socket, index);
}

uint64_t QdiscDrops::count(RouteSocket& socket, int index) {
  const std::vector<Qdisc> qdiscs = socket.qdiscs(index);
  const auto root = std::ranges::find(qdiscs, TC_H_ROOT, &Qdisc::parent);
  if (root == qdiscs.end()) return total_;
  const bool is_same = root->handle == root_.handle && root->kind == root_.kind;
  // The count of mq falls when a child is replaced.
  total_ += is_same ? root->drops - std::min(root->drops, root_.drops) : root->drops;
  root_ = *root;
  return total_;
}

}  // namespace ipoib::helper
