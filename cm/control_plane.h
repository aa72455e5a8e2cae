// A link's standing on the fabric: the port and its events, and the paths and groups that depend on
// them. The control thread owns it. It makes no system call and reads no clock.
#pragma once

#include "cm/group_table.h"
#include "cm/path_table.h"

namespace ipoib {

class ControlPlane {
 public:
  // The most management datagrams, and the most events, that one turn takes.
  static constexpr size_t kBudget = 32;

  using CmHandler = std::function<void(const MadPacket&)>;

  // With no `partition`, the link follows the key at index 0.
  ControlPlane(FabricContext& fabric, std::optional<Pkey> partition, uint64_t seed);

  // Joins the link, or leaves it in good order.
  void set_enabled(bool enabled);
  bool has_left() const { return groups_.entries().empty(); }

  // The broadcast group, once it is joined and attached. That is what carrier means.
  const MemberRecord* broadcast() const;
  // Empty if there is carrier.
  std::string why_no_carrier() const;
  Pkey pkey() const { return full_member(port().pkey.pkey); }
  bool has_pkey() const { return has_pkey_; }

  // True if there was work. Throws if the adapter has failed for good.
  bool poll(const CmHandler& handle_cm, TimePoint now);
  TimePoint next_deadline() const;

  const LocalPort& port() const { return fabric_.port; }
  SaClient& sa() { return sa_; }
  PathTable& paths() { return paths_; }
  GroupTable& groups() { return groups_; }
  const PathTable& paths() const { return paths_; }
  const GroupTable& groups() const { return groups_; }

 private:
  void handle(const AdapterEvent& event);
  void read_port();

  FabricContext& fabric_;
  std::optional<Pkey> partition_;
  bool has_pkey_ = false;
  bool is_enabled_ = false;
  SaClient sa_;
  PathTable paths_;
  GroupTable groups_;
};

}  // namespace ipoib
