#include "datapath/hca/soft/switch.h"

#include <cstring>

namespace ipoib::soft {
namespace {

constexpr size_t kCachedGroups = 64;

size_t frame_size(std::span<const Message> messages) {
  return sizeof(FrameHeader) + body_size(messages);
}

size_t datagrams_in(const FrameHeader& header, std::span<const Message> messages) {
  return header.opcode == Opcode::kDatagram ? messages.size() : 0;
}

}  // namespace

Switch::Switch(Medium& medium)
    : medium_(medium),
      subnet_(medium.subnet()),
      discards_(medium.discards()),
      seat_(medium.seat()),
      gid_(Gid::of_port(Guid{subnet_[seat_.port].guid.load()})),
      outlets_(kMaxSeats),
      group_routes_(kCachedGroups) {
  overflows_.reserve(kMaxOverflows);
}

// Flattened, since GCC passes each small optional through memory, and the processor then stalls.
[[gnu::flatten]] size_t Switch::forward(const FrameHeader& header,
                                        std::span<const Message> messages, TimePoint now) {
  if (subnet_[seat_.port].cable_pulled != 0) return messages.size();
  if (is_multicast(header.destination_lid)) {
    size_t gone = 0;
    while (gone < messages.size() && forward_to_group(header, messages.subspan(gone, 1), now)) {
      ++gone;
    }
    return gone;
  }

  const auto seat = unicast_seat(header);
  if (!seat) return discards_.add(Discard::kNoRoute, messages.size());
  if (lacks_grh(header, *seat)) return discards_.add(Discard::kNoGrh, messages.size());
  return forward_to_seat(*seat, header, messages, now) ? messages.size() : 0;
}

bool Switch::forward_to_seat(SeatIndex seat, const FrameHeader& header,
                             std::span<const Message> messages, TimePoint now) {
  const size_t size = frame_size(messages);
  const bool is_datagram = header.opcode == Opcode::kDatagram;
  const bool is_unreliable = is_datagram || header.opcode == Opcode::kManagement;
  const bool is_congested = subnet_.traits().is_congested;
  size_t& run = outlets_[raw(seat)].datagram_run;
  const Reservation reservation =
      reserve(seat, size,
              is_congested && is_datagram && run > kDatagramBuffer ? kDatagramBuffer : SIZE_MAX);
  if (is_unreliable && is_congested) {
    if (datagram_must_wait(seat, reservation.passage, now)) return false;
  } else if (reservation.passage == Passage::kFull) {
    // A connection's frame waits for the lane. If datagrams have overflowed it joins them, since
    // they would otherwise keep the lane full.
    Overflow* overflow = find_overflow(seat);
    if (!is_unreliable && (overflow == nullptr || overflow->reserve(size).empty())) return false;
    deliver_past_lane(seat, header, messages);
    return true;
  }
  deliver(seat, reservation, header, messages);
  if (is_datagram) run += size;
  if (header.opcode == Opcode::kSend) run = 0;
  return true;
}

std::optional<SeatIndex> Switch::unicast_seat(const FrameHeader& header) {
  const auto port = subnet_.port_at(header.destination_lid);
  if (!port) return std::nullopt;
  auto seat = seat_of(header.destination_qpn);
  if (header.opcode == Opcode::kManagement) {
    const uint32_t listener = subnet_[*port].cm_seat;
    if (listener == 0 || listener > kMaxSeats) return std::nullopt;
    seat = SeatIndex{static_cast<uint16_t>(listener - 1)};
  }
  return seat && subnet_.port_of(*seat) == port ? seat : std::nullopt;
}

// True if the SA's path has a hop limit above 0, and the frame has no GRH all the same.
bool Switch::lacks_grh(const FrameHeader& header, SeatIndex to) {
  if (header.has_grh != 0) return false;
  if (subnet_.traits().hop_limit != 0) return true;
  const uint32_t changes = subnet_.exclusion_changes;
  if (std::exchange(exclusion_changes_seen_, changes) != changes) ports_known_.reset();
  return requires_grh(seat_.port) || requires_grh(subnet_.port_of(to).value_or(seat_.port));
}

bool Switch::requires_grh(PortIndex port) {
  if (!ports_known_[raw(port)]) {
    ports_known_[raw(port)] = true;
    grh_ports_[raw(port)] = subnet_.requires_grh(port);
  }
  return grh_ports_[raw(port)];
}

uint64_t Switch::position_of(const FrameHeader& header) {
  const auto seat = seat_of(header.destination_qpn);
  return seat ? medium_.progress_of(*seat).position : 0;
}

std::optional<RingTerms> Switch::ring_of_stalled(const FrameHeader& header, uint64_t position) {
  const auto seat = unicast_seat(header);
  const auto port = seat ? subnet_.port_of(*seat) : std::nullopt;
  if (!port || subnet_[*port].cable_pulled != 0 || subnet_[seat_.port].cable_pulled != 0 ||
      lacks_grh(header, *seat) ||
      !may_communicate(header.pkey, subnet_.pkey_of(*port, header.pkey))) {
    return std::nullopt;
  }
  const Progress progress = medium_.progress_of(*seat);
  if (!progress.has_unread || progress.position != position) return std::nullopt;
  const RingTerms terms = medium_.ring_of(*seat, ring_index(header.destination_qpn));
  return terms.depth != 0 ? std::optional(terms) : std::nullopt;
}

const std::bitset<kMaxSeats>& Switch::members_of(const Gid& mgid) {
  GroupRoute& route = group_routes_[mgid.hash() % kCachedGroups];
  const uint64_t version = subnet_.seat_changes + subnet_.membership_changes;
  if (route.mgid == mgid && route.version == version) return route.seats;

  route = {mgid, version, {}};
  for (uint16_t seat = 0; seat < kMaxSeats; ++seat) {
    const auto port = subnet_.port_of(SeatIndex{seat});
    route.seats[seat] = port && (subnet_.join_state(*port, mgid) & kReceives) != 0;
  }
  return route.seats;
}

bool Switch::forward_to_group(const FrameHeader& header, std::span<const Message> messages,
                              TimePoint now) {
  // A switch has no route for a sender that has not joined.
  if (header.opcode != Opcode::kDatagram || header.has_grh == 0 ||
      header.destination_qpn != kMulticastQpn ||
      header.destination_lid != mlid_of(header.destination_gid) ||
      subnet_.join_state(seat_.port, header.destination_gid) == 0) {
    discards_.add(Discard::kNoRoute, messages.size());
    return true;
  }
  const auto& members = members_of(header.destination_gid);
  const size_t size = frame_size(messages);

  // All or none, so that a later attempt gives nobody a second copy.
  const bool may_wait = subnet_.traits().is_congested;
  bool must_wait = false;
  for (uint16_t index = 0; may_wait && index < kMaxSeats; ++index) {
    const SeatIndex seat{index};
    must_wait |= members[index] && datagram_must_wait(seat, reserve(seat, size).passage, now);
  }
  if (must_wait) return false;

  for (uint16_t index = 0; index < kMaxSeats; ++index) {
    const SeatIndex seat{index};
    if (!members[index]) continue;
    const Reservation reservation = reserve(seat, size);
    if (reservation.passage == Passage::kFull && !may_wait) {
      deliver_past_lane(seat, header, messages);
    } else {
      deliver(seat, reservation, header, messages);
    }
  }
  return true;
}

bool Switch::datagram_must_wait(SeatIndex seat, Passage passage, TimePoint now) {
  TimePoint& full_since = outlets_[raw(seat)].full_since;
  if (passage != Passage::kFull) {
    full_since = kNever;
    return false;
  }
  full_since = std::min(full_since, now);
  if (now >= full_since + kHeadOfQueueLife) return false;
  discard_deadline_ = full_since + kHeadOfQueueLife;
  return true;
}

Overflow* Switch::find_overflow(SeatIndex seat) const {
  const auto found = std::ranges::find(overflows_, seat, &Overflow::seat);
  return found != overflows_.end() ? found->get() : nullptr;
}

Switch::Outlet& Switch::refreshed_outlet(SeatIndex seat) {
  Outlet& outlet = outlets_[raw(seat)];
  const Progress progress = medium_.progress_of(seat);
  if (std::exchange(outlet.position, progress.position) != progress.position ||
      !progress.has_unread) {
    outlet.unread_datagrams = 0;
    outlet.ring_depth.reset();
  }
  return outlet;
}

size_t Switch::buffers_left(SeatIndex seat) {
  Outlet& outlet = refreshed_outlet(seat);
  if (!outlet.ring_depth) outlet.ring_depth = medium_.ring_of(seat, kDatagramRings).depth;
  const size_t depth = *outlet.ring_depth;
  if (depth == 0) return SIZE_MAX;
  const Overflow* overflow = find_overflow(seat);
  const size_t waiting =
      outlet.unread_datagrams + (overflow != nullptr ? overflow->datagrams() : 0);
  return depth - std::min(depth, waiting);
}

Reservation Switch::reserve(SeatIndex seat, size_t size, size_t most_unread) {
  if (!overflows_.empty()) [[unlikely]] {
    drain_overflows();
    if (find_overflow(seat) != nullptr) return {Passage::kFull};
  }
  return medium_.reserve_behind(seat, size, most_unread);
}

[[gnu::noinline]] void Switch::drain_overflows() {
  std::erase_if(overflows_, [this](const std::unique_ptr<Overflow>& overflow) {
    Outlet& outlet = refreshed_outlet(overflow->seat());
    outlet.unread_datagrams += overflow->drain();
    return overflow->empty();
  });
}

// The lane has just been found full, so the medium wakes us when it has room.
[[gnu::noinline]] void Switch::deliver_past_lane(SeatIndex seat, const FrameHeader& header,
                                                 std::span<const Message> messages) {
  if (header.opcode == Opcode::kDatagram) {
    const size_t kept = std::min(messages.size(), buffers_left(seat));
    if (kept < messages.size()) discards_.add(Discard::kNoBuffer, messages.size() - kept);
    if (kept == 0) return;
    messages = messages.first(kept);
  }
  Overflow* overflow = find_overflow(seat);
  try {
    if (overflow == nullptr && overflows_.size() < kMaxOverflows) {
      overflow = overflows_.emplace_back(std::make_unique<Overflow>(medium_, seat)).get();
    }
  } catch (const std::exception&) {
    discards_.add(Discard::kShortage, messages.size());
    return;
  }
  const MutableBytes room =
      overflow != nullptr ? overflow->reserve(frame_size(messages)) : MutableBytes();
  if (room.empty()) {
    discards_.add(Discard::kCongestion, messages.size());
    return;
  }
  write_frame(room, header, messages);
  overflow->commit(datagrams_in(header, messages));
}

void Switch::deliver(SeatIndex seat, const Reservation& reservation, const FrameHeader& header,
                     std::span<const Message> messages) {
  if (reservation.passage != Passage::kOpen) {
    discards_.add(cause_of(reservation.passage), messages.size());
    return;
  }
  // Room for a frame of any kind shows that the receiver is running.
  outlets_[raw(seat)].full_since = kNever;
  refreshed_outlet(seat).unread_datagrams += datagrams_in(header, messages);
  write_frame(reservation.room, header, messages);
  medium_.commit(seat);
}

void Switch::write_frame(MutableBytes room, const FrameHeader& header,
                         std::span<const Message> messages) const {
  const auto lid = static_cast<Lid>(raw(subnet_.lid(seat_.port)) |
                                    path_bits(header.source_lid, subnet_.traits().lmc));
  std::memcpy(room.data(), &header, sizeof header);
  std::memcpy(&room[offsetof(FrameHeader, source_lid)], &lid, sizeof lid);
  std::memcpy(&room[offsetof(FrameHeader, source_gid)], &gid_, sizeof gid_);
  if (messages.size() > 1) room[offsetof(FrameHeader, opcode)] = raw(train_of(header.opcode));
  write_body(room.subspan(sizeof header), messages);
}

}  // namespace ipoib::soft
