#include "cm/control_plane.h"

#include <infiniband/umad_types.h>

#include "datapath/base/error.h"
#include "datapath/base/log.h"

namespace ipoib {

ControlPlane::ControlPlane(const Port& port, Datapath& datapath, Counters& counters,
                           std::optional<Pkey> partition, uint64_t seed, const QueueRole& queue)
    : partition_(partition),
      port_{*port.management, *port.adapters.front(), datapath, counters, Random(seed), queue},
      sa_(port_),
      paths_(port_, sa_),
      groups_(port_, sa_),
      connections_(port_) {
  read_port(kAtOnce);
  if (!queue.is_first()) return;
  port_.queue.host_endpoint = datapath.datagram_channel().qpn();
  connections_.listen();
}

void ControlPlane::follow_first_queue(const LinkAddress& address,
                                      const std::optional<MemberRecord>& broadcast, TimePoint now) {
  if (std::exchange(port_.queue.host_endpoint, address.id.qpn) != address.id.qpn) {
    connections_.listen_through_first_queue(address.accepts_rc);
  }
  borrowed_ = broadcast;
  borrow_broadcast(now);
}

void ControlPlane::borrow_broadcast(TimePoint now) {
  ++port_.revision;
  if (!borrowed_ || !is_enabled_ || !is_usable()) return;
  paths_.set_traffic_class(borrowed_->traffic_class);
  const DatagramSettings settings{port_.info.number, port_.pkey.index, borrowed_->qkey};
  if (port_.datapath.datagram_channel().settings() == settings) return;
  port_.datapath.configure_datagrams(settings, now);
  // Jobs run in order, so an empty one tells when those before it are done.
  ++jobs_to_await_;
  port_.adapter.worker().submit([] {},
                                [this] {
                                  --jobs_to_await_;
                                  ++port_.revision;
                                });
}

void ControlPlane::set_enabled(bool enabled, TimePoint now) {
  if (std::exchange(is_enabled_, enabled) == enabled) return;
  ++port_.revision;
  if (enabled) return read_port(now);
  connections_.close_all(now);
  paths_.clear();
  groups_.stop();
}

const MemberRecord* ControlPlane::broadcast() const {
  if (borrowed_) return is_enabled_ && is_usable() && jobs_to_await_ == 0 ? &*borrowed_ : nullptr;
  const Group* group = groups_.broadcast();
  return group != nullptr && group->is_attached ? &group->record : nullptr;
}

std::string ControlPlane::why_no_carrier() const {
  if (broadcast() != nullptr) return {};
  if (!is_enabled_) return "the interface is down; bring it up with ip link";
  if (!port_.info.active) {
    return fmt::format("port {} is not active; {}", port_.adapter.name(), port_.info.remedy);
  }
  if (!has_pkey_) {
    return fmt::format("the port is not in partition {}; add it in the subnet manager",
                       to_string(pkey()));
  }
  const Group* group = groups_.broadcast();
  if (group == nullptr || group->problem.empty()) return "joining the broadcast group";
  return "cannot join the broadcast group: " + group->problem;
}

bool ControlPlane::poll(TimePoint now) {
  size_t events = 0;
  for (; events < kBudget; ++events) {
    auto event = port_.management.next_event();
    if (!event) {
      event = port_.adapter.next_event();
      if (!event) break;
      if (is_port_event(event->type)) continue;
    }
    handle(*event, now);
  }
  size_t mads = 0;
  for (; mads < kBudget; ++mads) {
    const auto packet = port_.management.receive_mad();
    if (!packet) break;
    handle(*packet, now);
  }
  if (mads > 0) {
    if (const MemberRecord* group = broadcast()) paths_.set_traffic_class(group->traffic_class);
  }

  if (port_.management.take_membership_doubt()) groups_.renew_memberships();
  connections_.poll(now);
  groups_.poll(now);
  paths_.poll(now);
  sa_.poll(now);
  return events + mads > 0;
}

TimePoint ControlPlane::next_deadline() const {
  return std::min({sa_.next_deadline(), paths_.next_deadline(), groups_.next_deadline(),
                   connections_.next_deadline()});
}

void ControlPlane::handle(const AdapterEvent& event, TimePoint now) {
  switch (event.type) {
    case IBV_EVENT_DEVICE_FATAL:
      throw Error(
          fmt::format("{} has failed or been removed; start the interface again once "
                      "ipoibctl ports lists it",
                      port_.adapter.name()));
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_SRQ_ERR:
      throw Error(fmt::format("{} has failed ({}); start the interface again", port_.adapter.name(),
                              ibv_event_type_str(event.type)));
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
    case IBV_EVENT_SM_CHANGE:
    case IBV_EVENT_CLIENT_REREGISTER:
      if (port_.queue.is_first())
        log::info("{}: {}", port_.adapter.name(), ibv_event_type_str(event.type));
      read_port(now);
      // The subnet manager may be a new one, which knows nothing of us.
      groups_.rejoin_all();
      paths_.refresh_all();
      sa_.hurry();
      break;
    default: port_.datapath.handle(event);
  }
}

void ControlPlane::handle(const MadPacket& packet, TimePoint now) {
  const auto header = MadHeader::parse(packet.bytes());
  if (!header || header->management_class != UMAD_CLASS_CM) return sa_.receive(packet, now);
  connections_.receive(packet.bytes(),
                       {.path = {.lid = packet.peer, .service_level = packet.service_level},
                        .local_endpoint = port_.datapath.datagram_channel().qpn()},
                       now);
}

// Events can come twice, late or not at all, so each only prompts a look at the port.
void ControlPlane::read_port(TimePoint now) {
  const PortInfo info = port_.management.query_port();
  const Pkey partition = partition_.value_or(info.first_pkey);
  const auto pkey = port_.adapter.find_pkey(partition);
  if (!info.active || pkey != port_.pkey || info.gid != port_.info.gid ||
      info.lid != port_.info.lid) {
    is_enabled_ ? connections_.suspend(now) : connections_.close_all(now);
    paths_.clear();
    groups_.forget_all();
  }
  port_.info = info;
  port_.pkey = pkey.value_or(PkeyEntry{partition});
  has_pkey_ = pkey.has_value();
  ++port_.revision;
  if (is_enabled_ && is_usable()) {
    connections_.open(now);
    port_.queue.is_first() ? groups_.start() : borrow_broadcast(now);
  }
}

}  // namespace ipoib
