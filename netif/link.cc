#include "netif/link.h"

#include <set>

#include "datapath/base/log.h"

namespace ipoib {
namespace {

constexpr Duration kFlushLimit = 1s;
constexpr Duration kLeaveLimit = 1s;

}  // namespace

Link::Link(const Port& port, HostPort& host, const LinkConfig& config)
    : management_(*port.management),
      adapter_(*port.adapters.front()),
      host_(host),
      datapath_(adapter_, config.datapath, counters_),
      control_(port, datapath_, counters_, config.pkey, config.seed,
               {config.seat.index, config.seat.count}),
      endpoints_(datapath_, host, counters_),
      neighbours_(control_),
      announcer_(endpoints_.host()),
      host_addresses_(neighbours_, announcer_, host, counters_),
      prober_(endpoints_.host(), host_addresses_, announcer_, host, counters_),
      bridge_{{endpoints_, neighbours_, host_addresses_, announcer_, host, counters_},
              {host, counters_},
              {endpoints_.host(), announcer_}},
      outbound_(control_, endpoints_, neighbours_, host_addresses_, prober_, bridge_, host),
      teamwork_(config.seat, control_, endpoints_, neighbours_, prober_),
      router_(control_, endpoints_, neighbours_, prober_, host, config.mode),
      transmitter_(control_.port(), endpoints_, outbound_, router_, announcer_, teamwork_, host),
      inbound_(control_, endpoints_, neighbours_, announcer_, bridge_, transmitter_, teamwork_,
               host) {
  if (config.follows_group_mtu && teamwork_.is_first()) automatic_mtu_ = default_mtu(config.mode);
  follow_control_plane(kAtOnce);
}

void Link::set_host(const HostState& host, TimePoint now) {
  if (host.mtu != host_state_.mtu && host.mtu != automatic_mtu_) automatic_mtu_.reset();
  host_state_ = host;
  follow_unlisted_users(now);
  inbound_.set_host(host);
  host_addresses_.set_host(host, now);
  join_groups();
  if (phase_ == Phase::kRunning) control_.set_enabled(host.is_up, now);
  give_orders();
}

void Link::set_mode(Mode mode) {
  router_.set_mode(mode);
  give_orders();
}

void Link::give_orders() {
  if (!teamwork_.is_shared() || !teamwork_.is_first()) return;
  const MemberRecord* broadcast = control_.broadcast();
  teamwork_.give_orders(
      {.address = address(),
       .broadcast = broadcast != nullptr ? std::optional(*broadcast) : std::nullopt,
       .mode = mode(),
       .mac = host_state_.mac,
       .is_up = host_state_.is_up,
       .gro = host_state_.gro,
       .is_bridge_port = host_state_.is_bridge_port,
       .is_stopping = phase_ != Phase::kRunning});
}

void Link::obey(const Orders& orders, TimePoint now) {
  endpoints_.host().address = orders.address;
  control_.follow_first_queue(orders.address, orders.broadcast, now);
  set_mode(orders.mode);
  set_host({.is_up = orders.is_up,
            .mac = orders.mac,
            .gro = orders.gro,
            .is_bridge_port = orders.is_bridge_port},
           now);
  if (orders.is_stopping) shut_down(now);
}

void Link::set_host_groups(std::vector<IpAddress> groups) {
  host_groups_ = std::move(groups);
  has_new_host_groups_ = true;
  join_groups();
}

// A report from the host's MAC for a group that it does not list is from a device that shares the
// MAC. One that tc or XDP feeds shows itself in no other way.
void Link::review_host_reports(TimePoint now) {
  if (host_state_.needs_snooping || !endpoints_.guests().empty()) return;
  const bool is_shared = bridge_.snooper.has_listener_beyond(host_groups_);
  if (!is_shared) bridge_.snooper.forget_all();
  if (std::exchange(is_mac_shared_, is_shared) == is_shared) return;
  follow_unlisted_users(now);
  join_groups();
}

void Link::follow_unlisted_users(TimePoint now) {
  HostState state = host_state_;
  state.needs_snooping |= is_mac_shared_;
  if (has_carrier_ && state.needs_snooping && !endpoints_.host().is_snooped) {
    bridge_.snooper.ask_everyone(now);
  }
  endpoints_.set_host(state);
}

bool Link::has_unlisted_listeners() const {
  return endpoints_.host().is_snooped || !endpoints_.guests().empty();
}

// The host's own come first, in case there are too many.
void Link::join_groups() {
  std::vector<IpAddress> groups = host_groups_;
  std::set<IpAddress> seen(groups.begin(), groups.end());
  const auto add = [&](const IpAddress& group) {
    if (seen.insert(group).second) groups.push_back(group);
  };
  for (const IpAddress& address : host_state_.addresses) {
    if (endpoints_.host().is_snooped && address.is_v6()) add(solicited_node_group(address));
  }
  std::ranges::for_each(bridge_.snooper.groups(), add);
  if (has_unlisted_listeners()) std::ranges::for_each(bridge_.local_groups.groups(), add);
  control_.groups().set_host_groups(std::move(groups));
}

void Link::set_mtu(std::optional<size_t> mtu) {
  automatic_mtu_ = mtu ? std::nullopt : std::optional(natural_mtu());
  host_.set_mtu(mtu.value_or(natural_mtu()));
}

// True if it sent the host something, or changed our groups.
bool Link::follow_guests(TimePoint now) {
  const bool has_new_list = std::exchange(has_new_host_groups_, false);
  if (has_new_list) review_host_reports(now);
  const bool has_newcomers = endpoints_.take_newcomers();
  if (has_newcomers) bridge_.snooper.ask_everyone(now);
  const GroupSnooper::Asked asked = bridge_.snooper.poll(now);
  // A guest may have moved to another port of its bridge, and nothing tells us of that.
  if (asked == GroupSnooper::Asked::kEveryone || has_newcomers) endpoints_.read_mtus();
  bool has_changed = bridge_.snooper.take_change() || has_newcomers;
  has_changed |= bridge_.local_groups.poll(now);
  if (has_changed) join_groups();
  return has_changed || has_new_list || asked != GroupSnooper::Asked::kNobody;
}

bool Link::poll(TimePoint now) {
  adapter_.advance(now);
  management_.advance(now);
  bool worked = datapath_.reap(now) > 0;
  datapath_.maintain(now);
  if (teamwork_.is_shared()) {
    worked |= teamwork_.read_mail(inbound_, now);
    if (const auto orders = teamwork_.take_orders()) obey(*orders, now);
  }
  worked |= control_.poll(now);
  follow_control_plane(now);
  worked |= inbound_.poll(has_carrier_, now);
  worked |= transmitter_.poll(now);
  worked |= host_addresses_.poll(transmitter_.is_behind_host(now), now);
  worked |= prober_.poll(now);
  worked |= follow_guests(now);
  worked |= continue_shutdown(now);
  teamwork_.wake_readers();
  return worked;
}

TimePoint Link::prepare_to_sleep(TimePoint now) {
  // An event uses up the arming, so the old ones are taken first.
  adapter_.take_completion_events();
  datapath_.arm();
  // What completed before the arming need raise no event.
  if (poll(now)) return kAtOnce;

  const TimePoint deadline = std::min(
      {adapter_.prepare_to_sleep(), management_.prepare_to_sleep(), datapath_.next_deadline(),
       control_.next_deadline(), transmitter_.next_deadline(now), announcer_.next_deadline(),
       host_addresses_.next_deadline(), prober_.next_deadline(), bridge_.snooper.next_deadline(),
       bridge_.local_groups.next_deadline(), phase_deadline_});
  if (deadline > now) counters_.add(Count::kSleeps);
  return deadline;
}

void Link::follow_control_plane(TimePoint now) {
  const LocalPort& port = control_.port();
  if (std::exchange(revision_followed_, port.revision) == port.revision) return;
  const LinkAddress before = address();
  endpoints_.set_port(port.info.gid, control_.connections().hears_qp1());

  const MemberRecord* broadcast = control_.broadcast();
  const bool carrier = broadcast != nullptr;
  if (carrier && !has_carrier_) neighbours_.doubt_all(now);
  if (!teamwork_.is_first()) {
    has_carrier_ = carrier;
    return;
  }
  give_orders();
  if (carrier) follow_group_mtu();
  if (carrier != has_carrier_ || address() != before) {
    announcer_.set_carrier(carrier, now);
    host_addresses_.set_carrier(carrier, now);
  }
  if (std::exchange(has_carrier_, carrier) == carrier) return;

  counters_.add(Count::kCarrierChanges);
  host_.set_carrier(carrier);
  if (carrier) {
    log::info("carrier on, as {}", to_string(address()));
    if (has_unlisted_listeners()) bridge_.snooper.ask_everyone(now);
  } else {
    bridge_.snooper.stop_asking();
    if (phase_ == Phase::kRunning) log::info("carrier off: {}", control_.why_no_carrier());
  }
}

size_t Link::natural_mtu() const {
  const MemberRecord* broadcast = control_.broadcast();
  if (mode() == Mode::kConnected || broadcast == nullptr) return default_mtu(mode());
  return decode_mtu(broadcast->mtu.code) - kIpoibHeaderSize;
}

void Link::follow_group_mtu() {
  if (automatic_mtu_ && automatic_mtu_ != natural_mtu()) set_mtu(std::nullopt);
}

void Link::shut_down(TimePoint now) {
  if (phase_ != Phase::kRunning) return;
  transmitter_.stop_reading();
  enter(Phase::kFlushing, kFlushLimit, now);
  give_orders();
}

// True if it moved on a step.
bool Link::continue_shutdown(TimePoint now) {
  const bool is_late = now >= phase_deadline_;
  switch (phase_) {
    case Phase::kFlushing:
      if (!is_late && (transmitter_.backlog() > 0 || datapath_.is_sending() ||
                       !teamwork_.have_others_reached(Phase::kLeaving))) {
        return false;
      }
      control_.set_enabled(false, now);
      enter(Phase::kLeaving, kLeaveLimit, now);
      return true;
    case Phase::kLeaving:
      // The others' last words leave through the first queue.
      if (!is_late && !(control_.has_left() && teamwork_.have_others_reached(Phase::kDraining))) {
        return false;
      }
      datapath_.close(now);
      enter(Phase::kDraining, 2 * kDrainLimit, now);
      return true;
    case Phase::kDraining:
      if (!is_late &&
          !(datapath_.is_drained() && teamwork_.have_others_reached(Phase::kFinished))) {
        return false;
      }
      enter(Phase::kFinished, {}, now);
      phase_deadline_ = kNever;
      return true;
    case Phase::kRunning:
    case Phase::kFinished: break;
  }
  return false;
}

void Link::enter(Phase phase, Duration limit, TimePoint now) {
  phase_ = phase;
  phase_deadline_ = now + limit;
  teamwork_.report(phase);
}

}  // namespace ipoib
