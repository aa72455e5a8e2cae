#include "datapath/hca/soft/switch.h"

#include <cstring>

namespace ipoib::soft {
namespace {

constexpr size_t kCachedGroups = 64;

size_t frame_size(std::span<const Message> messages) {
  return sizeof(FrameHeader) + body_size(messages);
}

Discard cause_of(Passage refusal) {
  if (refusal == Passage::kFull) return Discard::kCongestion;
  return refusal == Passage::kShortage ? Discard::kShortage : Discard::kNoRoute;
}

}  // namespace

Switch::Switch(Medium& medium)
    : medium_(medium),
      subnet_(medium.subnet()),
      discards_(medium.discards()),
      seat_(medium.seat()),
      gid_(Gid::of_port(Guid{subnet_[seat_.port].guid.load()})),
      full_since_(kMaxSeats, kNever),
      group_routes_(kCachedGroups) {}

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
  return forward_to_seat(*seat, header, messages, now) ? messages.size() : 0;
}

bool Switch::forward_to_seat(SeatIndex seat, const FrameHeader& header,
                             std::span<const Message> messages, TimePoint now) {
  const size_t size = frame_size(messages);
  const bool is_datagram = header.opcode == Opcode::kDatagram;
  size_t& run = datagram_runs_[raw(seat)];
  const Reservation reservation = medium_.reserve_behind(
      seat, size, is_datagram && run > kDatagramBuffer ? kDatagramBuffer : SIZE_MAX);
  const bool must_wait = is_datagram || header.opcode == Opcode::kManagement
                             ? datagram_must_wait(seat, reservation.passage, now)
                             : reservation.passage == Passage::kFull;
  if (must_wait) return false;
  deliver(seat, reservation, header, messages);
  if (is_datagram) run += size;
  if (header.opcode == Opcode::kSend) run = 0;
  return true;
}

std::optional<SeatIndex> Switch::unicast_seat(const FrameHeader& header) {
  const auto port = port_at(header.destination_lid, subnet_.renumberings);
  if (!port) return std::nullopt;
  auto seat = seat_of(header.destination_qpn);
  if (header.opcode == Opcode::kManagement) {
    const uint32_t listener = subnet_[*port].cm_seat;
    if (listener == 0 || listener > kMaxSeats) return std::nullopt;
    seat = SeatIndex{static_cast<uint16_t>(listener - 1)};
  }
  return seat && subnet_.port_of(*seat) == port ? seat : std::nullopt;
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
  bool must_wait = false;
  for (uint16_t index = 0; index < kMaxSeats; ++index) {
    const SeatIndex seat{index};
    must_wait |=
        members[index] && datagram_must_wait(seat, medium_.reserve(seat, size).passage, now);
  }
  if (must_wait) return false;

  for (uint16_t index = 0; index < kMaxSeats; ++index) {
    const SeatIndex seat{index};
    if (members[index]) deliver(seat, medium_.reserve(seat, size), header, messages);
  }
  return true;
}

bool Switch::datagram_must_wait(SeatIndex seat, Passage passage, TimePoint now) {
  TimePoint& full_since = full_since_[raw(seat)];
  if (passage != Passage::kFull) {
    full_since = kNever;
    return false;
  }
  full_since = std::min(full_since, now);
  if (now >= full_since + kHeadOfQueueLife) return false;
  discard_deadline_ = full_since + kHeadOfQueueLife;
  return true;
}

void Switch::deliver(SeatIndex seat, const Reservation& reservation, const FrameHeader& header,
                     std::span<const Message> messages) {
  if (reservation.passage != Passage::kOpen) {
    discards_.add(cause_of(reservation.passage), messages.size());
    return;
  }
  const MutableBytes room = reservation.room;
  // Room for a frame of any kind shows that the receiver is running.
  full_since_[raw(seat)] = kNever;
  const Lid lid = subnet_.lid(seat_.port);
  std::memcpy(room.data(), &header, sizeof header);
  std::memcpy(&room[offsetof(FrameHeader, source_lid)], &lid, sizeof lid);
  std::memcpy(&room[offsetof(FrameHeader, source_gid)], &gid_, sizeof gid_);
  if (messages.size() > 1) room[offsetof(FrameHeader, opcode)] = raw(train_of(header.opcode));
  write_body(room.subspan(sizeof header), messages);
  medium_.commit(seat);
}

}  // namespace ipoib::soft
