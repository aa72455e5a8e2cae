// What every member of a soft fabric knows: its ports, the processes seated at them, and their
// multicast memberships. It lives in shared memory, where all zeros is a new, healthy fabric.
//
// Every field is one atomic word, and each update leaves a usable state after any of its stores,
// so a process may stop or die anywhere. Readers bound each index that they take from it.
#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "datapath/hca/soft/faults.h"
#include "datapath/hca/soft/traits.h"
#include "datapath/wire/sa_messages.h"

namespace ipoib::soft {

// A port is a GUID and a LID. A seat is one process's attachment to a port, and several
// processes may share a port as they would a real one.
enum class PortIndex : uint16_t {};
enum class SeatIndex : uint16_t {};

inline constexpr uint16_t kMaxPorts = 1020;
inline constexpr uint16_t kMaxSeats = 1020;
inline constexpr uint32_t kMaxGroupsPerPort = 1024;

inline constexpr Lid kSmLid{1};
inline constexpr uint8_t kDefaultGroupMtu = 4;  // 2048 bytes, as OpenSM has it

// The bounds of a limit on what each port sends, in kbit/s.
inline constexpr uint32_t kLeastRate = 1'000;
inline constexpr uint32_t kMostRate = 100'000'000;

// The join states that create a group and keep it alive.
inline constexpr uint8_t kKeepsGroup = join_state::kFull | join_state::kSendOnlyFull;
// Those that bring a group's frames to the port.
inline constexpr uint8_t kReceives = join_state::kFull | join_state::kNonMember;

// A QPN's high bits name its seat, so processes on one port need not agree on numbers.
inline constexpr unsigned kQpnLocalBits = 14;
inline constexpr uint32_t kQpnsPerSeat = 1U << kQpnLocalBits;
constexpr Qpn qpn_at(SeatIndex seat, uint32_t local) {
  return Qpn{(raw(seat) + 1U) << kQpnLocalBits | local % kQpnsPerSeat};
}
constexpr std::optional<SeatIndex> seat_of(Qpn qpn) {
  const uint32_t high = raw(qpn) >> kQpnLocalBits;
  if (high == 0 || high > kMaxSeats) return std::nullopt;
  return SeatIndex{static_cast<uint16_t>(high - 1)};
}

// MLIDs are hashed, so that no process has to hand them out. Groups may share one (IBA 15.2.5.17).
inline Lid mlid_of(const Gid& mgid) {
  return Lid{static_cast<uint16_t>(0xc000 + mgid.hash() % 0x3fff)};
}

struct Seat {
  SeatIndex index{};
  PortIndex port{};
  // Differs for every process that has sat there, and is never zero.
  uint64_t incarnation = 0;
};

inline constexpr size_t kMaxExclusions = 64;

// What one port, or every port, may not do.
struct Exclusion {
  // Be in the partition at all, be a full member of it, or send without a GRH, which has no key.
  enum class From : uint8_t { kPartition, kFullMembership, kLocalHeaders };

  Pkey pkey{};
  std::optional<PortIndex> port{};
  From from = From::kPartition;
};

struct Subnet {
  static_assert(std::atomic<uint64_t>::is_always_lock_free);

  struct Port {
    std::atomic<uint64_t> guid;
    std::atomic<uint32_t> cable_pulled;
    // The seat that receives CM datagrams, plus one.
    std::atomic<uint32_t> cm_seat;
    // No membership at or past this index is in use.
    std::atomic<uint32_t> memberships_used;
    // By all its seats, while there is a rate. It wraps.
    std::atomic<uint32_t> bytes_sent;
  };

  struct SeatRecord {
    // Zero while the seat is empty.
    std::atomic<uint64_t> incarnation;
    std::atomic<uint32_t> port;
    // Until this millisecond, the seat claims a share of the port's rate. It wraps.
    std::atomic<uint32_t> busy_until;
  };

  struct Membership {
    // The MGID's hash, with the join state in the low bits. Zero while the entry is free.
    std::atomic<uint64_t> tag;
    std::array<std::atomic<uint64_t>, 3> parameters;
    // Only for people to read.
    std::array<std::atomic<uint64_t>, 2> mgid;
  };

  // Each is incremented after a change that readers may have cached.
  std::atomic<uint64_t> seat_changes;
  std::atomic<uint64_t> membership_changes;

  std::atomic<uint32_t> sm_off;
  std::atomic<uint32_t> sm_starts;
  // The MTU code of broadcast groups; zero for the default.
  std::atomic<uint32_t> group_mtu;
  std::atomic<uint32_t> renumberings;

  // Each is an Exclusion, or zero while it is free. With none, every port is a full member of every
  // partition.
  std::array<std::atomic<uint32_t>, kMaxExclusions> exclusions;
  std::atomic<uint32_t> exclusion_changes;

  // What each port may send, in kbit/s; zero for no limit.
  std::atomic<uint32_t> rate;

  // The traits lie in its padding.
  [[no_unique_address]] FaultSettings faults;
  std::atomic<uint32_t> encoded_traits;

  std::array<Port, kMaxPorts> ports;
  std::array<SeatRecord, kMaxSeats> seats;
  // Last, because only the rows of claimed ports are backed by memory.
  std::array<std::array<Membership, kMaxGroupsPerPort>, kMaxPorts> memberships;

  Port& operator[](PortIndex port) { return ports[raw(port)]; }
  SeatRecord& operator[](SeatIndex seat) { return seats[raw(seat)]; }

  Traits traits() const { return Traits::decode(encoded_traits); }
  // A change to any but `is_congested` restarts the ports.
  void set_traits(const Traits& wanted);
  // Real ports keep their traits while they are active. So a change gives each a new LID, which
  // ends its paths, groups and connections.
  void restart_ports();

  // The first of the port's LIDs. Each renumbering gives every port those that its neighbour had.
  Lid lid(PortIndex port) const {
    const uint32_t place = (raw(port) + renumberings % kMaxPorts) % kMaxPorts;
    return Lid{static_cast<uint16_t>((place + 2) << traits().lmc)};
  }
  std::optional<PortIndex> port_at(Lid lid) const {
    const uint32_t place = (uint32_t{raw(lid)} >> traits().lmc) - 2;
    if (place >= kMaxPorts) return std::nullopt;
    return PortIndex{
        static_cast<uint16_t>((place + kMaxPorts - renumberings % kMaxPorts) % kMaxPorts)};
  }
  // Always valid MTU codes. Ports are Omni-Path's if paths or groups need that.
  uint8_t broadcast_mtu() const;
  uint8_t port_mtu() const;
  // In kbit/s, and zero ends the limit. Sleeping seats must then be woken.
  void set_rate(uint32_t kbit_per_second) { rate = kbit_per_second; }
  // Always zero, or within the bounds.
  uint32_t limited_rate() const;
  std::optional<PortIndex> find_port(Guid guid);
  // The GUID's port, or a port that no GUID has had. Nothing once all have been taken.
  std::optional<PortIndex> claim_port(Guid guid);
  // Gives a port that nobody is using its state at power-on.
  void reset_port(PortIndex port);
  // Gives a port that nobody is using to another GUID, without the faults of the last.
  void reassign_port(PortIndex port, Guid guid);

  void occupy(const Seat& seat);
  void vacate(SeatIndex seat);
  // Nothing for an empty seat.
  std::optional<PortIndex> port_of(SeatIndex seat) {
    if ((*this)[seat].incarnation == 0) return std::nullopt;
    const uint32_t port = (*this)[seat].port;
    if (port >= kMaxPorts) return std::nullopt;
    return PortIndex{static_cast<uint16_t>(port)};
  }

  uint8_t join_state(PortIndex port, const Gid& mgid);
  // Adds the record's state bits, and returns all that the port now has; nothing if its table is
  // full. As in OpenSM, joining twice is the same as joining once.
  std::optional<uint8_t> join(PortIndex port, const MemberRecord& record);
  // Clears the bits, and returns those that remain.
  uint8_t leave(PortIndex port, const Gid& mgid, uint8_t state);
  // The parameters of a group that some member keeps alive.
  std::optional<MemberRecord> find_group(const Gid& mgid);
  // One record for each of the port's groups, in the order of their MGIDs.
  std::vector<MemberRecord> list_memberships(PortIndex port);

  // A subnet manager that starts knows of no membership, and asks every client to join again.
  void restart_sm();
  // As a subnet manager does that starts with no memory of the LIDs that it gave.
  void renumber();

  // False if the table is full.
  bool exclude(const Exclusion& exclusion);
  // With no port, it ends that exclusion for every port that has it.
  void readmit(const Exclusion& exclusion);
  void readmit_all();
  bool admits(PortIndex port, Pkey pkey) const;
  // The port's key for the partition, as a full or a limited member. Zero if it is neither.
  Pkey pkey_of(PortIndex port, Pkey partition) const;
  bool requires_grh(PortIndex port) const;
  std::vector<Exclusion> list_exclusions() const;
};

// Release 0.2.0 has padding where `rate`, `encoded_traits`, `bytes_sent` and `busy_until` are, and
// shares this layout.
static_assert(offsetof(Subnet, faults) == 296 && offsetof(Subnet, ports) == 520 &&
              sizeof(Subnet::Port) == 24 && sizeof(Subnet::SeatRecord) == 16);

}  // namespace ipoib::soft
