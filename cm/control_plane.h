// A link's standing on the fabric: the port and its events, and the paths, groups and connections
// that depend on them. One thread owns it. It makes no system call and reads no clock.
#pragma once

#include "cm/connection_table.h"
#include "cm/group_table.h"

namespace ipoib {

class ControlPlane {
 public:
  // The most management datagrams, and the most events, that one turn takes.
  static constexpr size_t kBudget = 32;

  // With no `partition`, the link follows the key at index 0.
  ControlPlane(const Port& port, Datapath& datapath, Counters& counters,
               std::optional<Pkey> partition, uint64_t seed, const QueueRole& queue = {});

  // For a further queue, which joins no group: the first queue's address and broadcast group.
  void follow_first_queue(const LinkAddress& address, const std::optional<MemberRecord>& broadcast,
                          TimePoint now);

  // Joins the link, or leaves it in good order.
  void set_enabled(bool enabled, TimePoint now);
  // Whether every group has been left and every connection closed.
  bool has_left() const { return groups_.entries().empty() && connections_.entries().empty(); }

  // The broadcast group, once it is joined. That is what carrier means.
  const MemberRecord* broadcast() const;
  // Empty if there is carrier.
  std::string why_no_carrier() const;
  Pkey pkey() const { return full_member(port_.pkey.pkey); }
  bool has_pkey() const { return has_pkey_; }

  // True if there was something to take. Throws if the adapter has failed for good.
  bool poll(TimePoint now);
  TimePoint next_deadline() const;

  LocalPort& port() { return port_; }
  SaClient& sa() { return sa_; }
  PathTable& paths() { return paths_; }
  GroupTable& groups() { return groups_; }
  ConnectionTable& connections() { return connections_; }
  const LocalPort& port() const { return port_; }
  const PathTable& paths() const { return paths_; }
  const GroupTable& groups() const { return groups_; }
  const ConnectionTable& connections() const { return connections_; }

 private:
  void handle(const AdapterEvent& event, TimePoint now);
  void handle(const MadPacket& packet, TimePoint now);
  void read_port(TimePoint now);
  void borrow_broadcast(TimePoint now);
  bool is_usable() const { return port_.info.active && has_pkey_; }

  std::optional<Pkey> partition_;
  bool has_pkey_ = false;
  bool is_enabled_ = false;
  // The first queue's broadcast group, and how many jobs our UD queue pair is short of its keys.
  std::optional<MemberRecord> borrowed_;
  unsigned jobs_to_await_ = 0;
  LocalPort port_;
  SaClient sa_;
  PathTable paths_;
  GroupTable groups_;
  ConnectionTable connections_;
};

}  // namespace ipoib
