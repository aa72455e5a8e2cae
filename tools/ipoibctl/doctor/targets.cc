#include "tools/ipoibctl/doctor/targets.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace ipoib::doctor {
namespace {

using Kind = Target::Kind;
using Names = std::vector<std::string>;

constexpr std::string_view kKernelsOwn = "it is the kernel's IPoIB interface, and not ipoibd's";
constexpr std::string_view kKernelPage = "docs/from-kernel-ipoib.md";

bool has_daemon(const Names& served, const std::string& name) {
  return std::ranges::find(served, name) != served.end();
}

Target explained(const std::string& name, Finding finding) {
  return {Kind::kExplained, name, "daemon", std::move(finding)};
}

Targets no_route(std::string cause, std::string remedy) {
  return {{Kind::kExplained, std::nullopt, "route", failed(std::move(cause), std::move(remedy))}};
}

// A TAP in a bond has outlived its daemon. One in a bridge is more likely a VM's.
bool has_lost_daemon(const HostLinks& links, const HostLink& link) {
  const HostLink* master = links.find(link.master);
  return link.is_tap() && master != nullptr && master->is_bond();
}

bool lists(const Targets& targets, const std::string& name) {
  return std::ranges::count(targets, name, &Target::name) != 0;
}

// Topmost first, and each only once.
void add_masters(Targets& targets, const HostLinks::List& stack) {
  for (size_t level = stack.size(); level-- > 0;) {
    const HostLink& link = *stack[level];
    if (link.is_master() && !lists(targets, link.name))
      targets.push_back({Kind::kMaster, link.name});
  }
}

// The IPoIB interfaces that carry the link's traffic, after their masters. Empty if there is none.
Targets ipoib_under(const HostLinks& links, const Names& served, const HostLink& upper) {
  Targets targets;
  for (const HostLink* link : links.down_from(upper)) {
    const bool is_served = has_daemon(served, link->name);
    if (link->is_kernel_ipoib()) {
      targets.push_back(explained(
          link->name,
          failed(std::string(kKernelsOwn),
                 fmt::format("to run ipoibd beside it or in its place, see {}", kKernelPage))));
    } else if (is_served || has_lost_daemon(links, *link)) {
      add_masters(targets, links.stack_of(*link));
      targets.push_back({is_served ? Kind::kServed : Kind::kUnserved, link->name});
    } else if (link == &upper && link->is_bond() && links.ports_of(*link).empty()) {
      // A bond whose daemons have all ended has no slave left.
      add_masters(targets, links.stack_of(*link));
    }
  }
  return targets;
}

Finding explain_other_kind(const HostLink& link) {
  if (link.is_upper_device() && link.parent == 0) {
    return failed("its parent is in another network namespace",
                  "run ipoibctl doctor in that namespace, which is usually the host's");
  }
  return failed("it is not an IPoIB interface, and is not on top of one",
                "name one that ipoibctl show lists");
}

// Every interface has a route to these, so only a host with one link leaves no doubt.
Targets towards_link_local(const HostLinks& links, const Names& served, const IpAddress& peer) {
  std::set<const HostLink*> tops;
  for (const HostLink& link : links.all()) {
    if (has_daemon(served, link.name)) tops.insert(links.stack_of(link).back());
  }
  if (tops.size() == 1) return targets_named(links, served, (*tops.begin())->name);
  return no_route(to_string(peer) + " is link-local, so no route tells its interface",
                  "name the interface too: ipoibctl doctor NAME " + to_string(peer));
}

}  // namespace

Targets all_targets(const HostLinks& links, const Names& served) {
  Targets targets;
  if (served.empty()) targets.push_back({Kind::kMachine});
  for (const std::string& name : served) {
    if (const HostLink* link = links.find(name)) add_masters(targets, links.stack_of(*link));
    targets.push_back({Kind::kServed, name});
  }
  for (const HostLink& link : links.all()) {
    if (has_lost_daemon(links, link) && !has_daemon(served, link.name) &&
        lists(targets, links.find(link.master)->name)) {
      targets.push_back({Kind::kUnserved, link.name});
    }
    if (!link.is_kernel_ipoib()) continue;
    targets.push_back(
        explained(link.name, skipped(fmt::format("{}; see {}", kKernelsOwn, kKernelPage))));
  }
  return targets;
}

Targets targets_named(const HostLinks& links, const Names& served, const std::string& name) {
  if (has_daemon(served, name)) return {{Kind::kServed, name}};
  const HostLink* link = links.find(name);
  if (link == nullptr || link->is_tap()) return {{Kind::kUnserved, name}};
  Targets targets = ipoib_under(links, served, *link);
  if (targets.empty()) targets.push_back(explained(name, explain_other_kind(*link)));
  return targets;
}

Targets targets_towards(const HostLinks& links, const Names& served, const IpAddress& peer,
                        const KernelRoute& route) {
  if (route.is_local) return {{Kind::kExplained, std::nullopt, "route", own_address(peer)}};
  if (is_link_local(peer)) return towards_link_local(links, served, peer);
  const std::string address = to_string(peer);
  const std::string remedy = fmt::format(
      "give the IPoIB interface an address in that subnet, or name it: ipoibctl doctor NAME {}",
      address);
  const HostLink* exit = links.find(route.interface);
  if (exit == nullptr) return no_route("the host has no route to " + address, remedy);
  if (Targets found = ipoib_under(links, served, *exit); !found.empty()) return found;
  return no_route(
      fmt::format("the route to {} leaves by {}, which no ipoibd serves", address, exit->name),
      remedy);
}

}  // namespace ipoib::doctor
