#include "netif/host/tap/tap_port.h"

#include "datapath/base/log.h"
#include "datapath/os/clock.h"

namespace ipoib {
namespace {

using Wait = MessageSocket::Wait;

constexpr Duration kPostRetryPause = 10ms;
// More than the channel's buffer holds, so that one update() sees all that catch_up() waited for.
constexpr int kEventsPerUpdate = 512;

}  // namespace

TapPort::TapPort(const FrontConfig& config, const helper::Channels& helper,
                 std::optional<KeptTap> kept)
    : helper_(helper), guest_mtu_(config.guest_mtu) {
  // Each reply ends with the steering table, if there is one.
  std::vector<FileDescriptor> descriptors;
  FileDescriptor table;
  const auto take_table = [&](const helper::Success& reply) {
    if (!reply.text.empty()) log::warning("heavy flows will delay the others: {}", reply.text);
    if (reply.number == 0) return;
    table = std::move(descriptors.back());
    descriptors.pop_back();
  };
  if (kept) {
    devices_ = std::move(kept->queues);
    takeover_ends_at_ = clock_now() + kTakeoverLimit;
    take_table(call(helper_, helper::Adopt{kept->addresses, kept->master},
                    TapDevice::descriptors_of(devices_), &descriptors));
  } else {
    take_table(call(helper_, helper::Create{config.mac}, {}, &descriptors));
    devices_ = TapDevice::reassemble(std::move(descriptors), config.queues);
  }

  if (table) {
    steering_ =
        Mapping::of_file(table.get(), 0, sizeof(SteeringTable), Mapping::Access::kReadWrite);
    if (!steering_) throw_system_error(errno, "map the steering table");
  }
  for (const TapDevice& queue : devices_)
    queues_.emplace_back(queue, reinterpret_cast<SteeringTable*>(steering_.data()));
  // The first one speaks for the interface.
  for (TapDevice& queue : std::span(devices_).subspan(1)) queue.freeze_carrier();
  while (!is_synchronized_) read_event(Wait::kYes);
}

std::vector<FrontQueue*> TapPort::queues() {
  std::vector<FrontQueue*> queues;
  queues.reserve(queues_.size());
  for (TapQueue& queue : queues_) queues.push_back(&queue);
  return queues;
}

void TapPort::set_carrier(bool carrier) {
  takeover_ends_at_ = kNever;
  if (is_carrier_frozen_) return;
  settings_.carrier = carrier;
  post_settings();
}

// The helper may be what has been lost.
void TapPort::leave_bond_to_others() {
  if (!bonded_.is_bonded()) return;
  set_carrier(false);
  bonded_.drop_if_bonded();
}

void TapPort::note_loss(const std::exception_ptr& /*cause*/) { leave_bond_to_others(); }

void TapPort::note_heartbeat() {
  ++settings_.heartbeats;
  post_settings();
}

void TapPort::set_speed(uint32_t speed) {
  settings_.speed = speed;
  post_settings();
}

void TapPort::freeze_carrier() {
  leave_bond_to_others();
  is_carrier_frozen_ = true;
  device().freeze_carrier();
}

void TapPort::set_mtu(size_t mtu) {
  settings_.mtu = static_cast<uint32_t>(mtu);
  ++settings_.mtu_changes;
  post_settings();
}

std::optional<IpAddress> TapPort::neighbour_at(const Mac& mac) {
  const helper::Neighbour neighbour = neighbours_.find(mac);
  // The kernel sends no notice when a stale entry comes into use, so the helper has to look.
  if (neighbour.has_other_addresses) {
    ++settings_.neighbour_rereads;
    post_timer_.schedule(kAtOnce);
  }
  return neighbour.address;
}

bool TapPort::has_reported(TimePoint time) {
  wants_synchronization_ |= time >= synchronization_started_at_;
  return time < reported_before_;
}

void TapPort::note_membership_report() {
  ++settings_.membership_reports;
  post_timer_.schedule(kAtOnce);
}

void TapPort::post_settings() {
  post_timer_ = {};
  try {
    if (helper_.events.send(codec::encode<helper::Command>(settings_), Wait::kNo)) return;
  } catch (const Error&) {
    // The link's calls must not throw. update() reports a helper that has gone.
    may_have_events_ = true;
  }
  post_timer_.schedule(clock_now() + kPostRetryPause);
}

void TapPort::watch(Poller& poller) {
  poller.watch(helper_.events.descriptor(), EPOLLIN | EPOLLET,
               [this](uint32_t /*events*/) { may_have_events_ = true; });
}

TimePoint TapPort::prepare_to_sleep(TimePoint /*now*/) {
  if (may_have_events_ || (wants_synchronization_ && is_synchronized_)) return kAtOnce;
  return std::min(post_timer_.deadline(), takeover_ends_at_);
}

void TapPort::update(Interface& interface, TimePoint now) {
  if (now >= takeover_ends_at_ || (takeover_ends_at_ != kNever && bonded_.is_bonded()))
    set_carrier(false);
  if (alias_ != interface.address()) {
    alias_ = interface.address();
    settings_.alias = to_string(*alias_);
    post_settings();
  }
  if (is_synchronized_ && std::exchange(wants_synchronization_, false)) {
    is_synchronized_ = false;
    synchronization_started_at_ = now;
    ++settings_.synchronizations;
    post_timer_.schedule(now);
  }
  if (post_timer_.fire(now)) post_settings();

  for (int count = 0; count < kEventsPerUpdate && may_have_events_; ++count) {
    if (read_event(Wait::kNo)) continue;
    may_have_events_ = false;
    // catch_up() may have set it since the read.
    if (helper_.events.is_readable()) may_have_events_ = true;
  }
  if (const auto state = std::exchange(new_state_, {})) interface.set_host(host_state(*state), now);
  if (auto groups = std::exchange(new_groups_, {})) interface.set_host_groups(std::move(*groups));
  for (const auto& [mac, mtu] : std::exchange(new_port_mtus_, {}))
    interface.set_port_mtu(mac, mtu, now);
  for (const Mac& mac : std::exchange(new_neighbours_, {})) interface.note_host_neighbour(mac);
  if (is_synchronized_ && reported_before_ != synchronization_started_at_) {
    reported_before_ = synchronization_started_at_;
    interface.note_host_reported(now);
  }
}

bool TapPort::read_event(Wait wait) {
  const Datagram datagram = helper_.events.receive(wait);
  if (datagram.bytes.empty()) return false;
  auto event = codec::decode<helper::Event>(datagram.bytes);
  std::visit([this](auto& alternative) { this->apply(alternative); }, event);
  return true;
}

void TapPort::apply(helper::State& state) {
  place_ = {state.name, state.namespace_inode};
  master_ = state.master;
  bonded_.set_bonded(device().descriptor(), state.bond.has_value());
  new_state_ = std::move(state);
}

// The link takes a reported group that the list lacks for another device's, so a list from before
// the report would mislead it. A newer one is on its way.
void TapPort::apply(helper::Groups& groups) {
  has_skipped_groups_ =
      groups.membership_reports != settings_.membership_reports && !has_skipped_groups_;
  if (!has_skipped_groups_) new_groups_ = std::move(groups.groups);
}

void TapPort::apply(const helper::Neighbours& changes) {
  for (const helper::Neighbour& change : changes) {
    if (neighbours_.apply(change)) new_neighbours_.push_back(change.mac);
  }
}

void TapPort::apply(const helper::PortMtus& changes) {
  new_port_mtus_.insert(new_port_mtus_.end(), changes.begin(), changes.end());
}

void TapPort::apply(helper::Synchronized mark) {
  is_synchronized_ = mark.synchronizations == settings_.synchronizations;
}

void TapPort::apply(const helper::Warning& warning) { log::warning("{}", warning.text); }

HostState TapPort::host_state(const helper::State& state) const {
  // The link would take an MTU from before its own set_mtu() for the user's choice.
  HostState host{.is_up = state.is_up,
                 .is_running = state.is_running,
                 .mtu = state.mtu_changes == settings_.mtu_changes ? state.mtu : settings_.mtu,
                 .mac = state.mac,
                 .gro = state.gro,
                 .needs_snooping = state.needs_snooping,
                 .is_bridge_port = state.master != 0,
                 .bond = state.bond,
                 .guest_mtu = guest_mtu_};
  std::ranges::transform(state.addresses, std::back_inserter(host.addresses), &IpPrefix::address);
  if (state.uses_subnet_addresses) host.subnets = state.addresses;
  return host;
}

void TapPort::catch_up() {
  try {
    call(helper_, helper::CatchUp{});
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): update() reports the same.
  }
  may_have_events_ = true;
}

void TapPort::set_addresses(const std::vector<IpPrefix>& addresses) {
  call(helper_, helper::SetAddresses{addresses});
}

void TapPort::renew_addresses() { call(helper_, helper::RenewAddresses{}); }

std::vector<int> TapPort::lasting_descriptors() const {
  return TapDevice::descriptors_of(devices_);
}

uint64_t TapPort::host_queue_drops() {
  try {
    host_queue_drops_ = call(helper_, helper::CountDrops{}).number;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the last count will do.
  }
  return host_queue_drops_;
}

}  // namespace ipoib
