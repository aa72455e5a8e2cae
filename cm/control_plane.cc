#include "cm/control_plane.h"

#include <infiniband/umad_types.h>

#include "datapath/base/error.h"
#include "datapath/base/log.h"

namespace ipoib {

ControlPlane::ControlPlane(FabricContext& fabric, std::optional<Pkey> partition, uint64_t seed)
    : fabric_(fabric),
      partition_(partition),
      sa_(fabric, seed),
      paths_(fabric, sa_),
      groups_(fabric, sa_) {
  read_port();
}

void ControlPlane::set_enabled(bool enabled) {
  if (std::exchange(is_enabled_, enabled) == enabled) return;
  if (enabled) return read_port();
  fabric_.observer.port_closed(false);
  paths_.clear();
  groups_.stop();
}

const MemberRecord* ControlPlane::broadcast() const {
  const Group* group = groups_.broadcast();
  return group != nullptr && group->membership == Group::Membership::kAttached ? &group->record
                                                                               : nullptr;
}

std::string ControlPlane::why_no_carrier() const {
  if (broadcast() != nullptr) return {};
  if (!is_enabled_) return "the interface is down; bring it up with ip link";
  if (!fabric_.port.info.active) {
    return fmt::format("port {} is not active; {}", fabric_.management.name(),
                       fabric_.port.info.remedy);
  }
  if (!has_pkey_) {
    return fmt::format("the port is not in partition {}; add it in the subnet manager",
                       to_string(pkey()));
  }
  const Group* group = groups_.broadcast();
  if (group == nullptr || group->problem.empty()) return "joining the broadcast group";
  return "cannot join the broadcast group: " + group->problem;
}

bool ControlPlane::poll(const CmHandler& handle_cm, TimePoint now) {
  size_t events = 0;
  for (; events < kBudget; ++events) {
    const auto event = fabric_.management.next_event();
    if (!event) break;
    handle(*event);
  }
  size_t mads = 0;
  for (; mads < kBudget; ++mads) {
    const auto packet = fabric_.management.receive_mad();
    if (!packet) break;
    const auto header = MadHeader::parse(packet->bytes());
    header && header->management_class == UMAD_CLASS_CM ? handle_cm(*packet)
                                                        : sa_.receive(*packet, now);
  }
  if (const MemberRecord* group = broadcast()) paths_.set_traffic_class(group->traffic_class);
  if (fabric_.management.take_rejoin_due()) groups_.renew_memberships();
  groups_.poll(now);
  paths_.poll(now);
  sa_.poll(now);
  return events + mads > 0;
}

TimePoint ControlPlane::next_deadline() const {
  return std::min({sa_.next_deadline(), paths_.next_deadline(), groups_.next_deadline()});
}

void ControlPlane::handle(const AdapterEvent& event) {
  switch (event.type) {
    case IBV_EVENT_DEVICE_FATAL:
      throw Error(
          fmt::format("{} has failed or been removed; start the interface again once "
                      "ipoibctl ports lists it",
                      fabric_.management.name()));
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
    case IBV_EVENT_SM_CHANGE:
    case IBV_EVENT_CLIENT_REREGISTER:
      log::info("{}: {}", fabric_.management.name(), ibv_event_type_str(event.type));
      read_port();
      // The subnet manager may be a new one, which knows nothing of us.
      groups_.rejoin_all();
      paths_.refresh_all();
      sa_.hurry();
      break;
    default: break;
  }
}

// Events can come twice, late or not at all, so each only prompts a look at the port.
void ControlPlane::read_port() {
  const PortInfo info = fabric_.management.query_port();
  const Pkey partition = partition_.value_or(info.first_pkey);
  const auto pkey = fabric_.management.find_pkey(partition);
  const LocalPort& before = fabric_.port;
  if (!info.active || pkey != before.pkey || info.gid != before.info.gid ||
      info.lid != before.info.lid || info.lmc != before.info.lmc) {
    fabric_.observer.port_closed(is_enabled_);
    paths_.clear();
    groups_.forget_all();
  }
  fabric_.port.info = info;
  fabric_.port.pkey = pkey.value_or(PkeyEntry{partition});
  has_pkey_ = pkey.has_value();
  if (is_enabled_ && info.active && has_pkey_) {
    fabric_.observer.port_opened(fabric_.port);
    groups_.start();
  }
}

}  // namespace ipoib
