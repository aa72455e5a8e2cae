// Decides which multicast groups the link joins: those that the host lists, and those that snooping
// finds for guests and for devices on top of the interface.
#pragma once

#include "netif/control/tables.h"

namespace ipoib {

class GroupSelector {
 public:
  explicit GroupSelector(Tables& tables) : tables_(tables) {}

  void set_host(const HostState& host, TimePoint now);
  void set_host_groups(std::vector<IpAddress> groups);
  void set_carrier(bool carrier, TimePoint now);
  void note_new_guest(const Endpoint& guest, TimePoint now);
  void note_guest_gone(const Endpoint& guest, TimePoint now);

  // True if it sent the host a query, or changed our groups.
  bool poll(TimePoint now);
  // At the limit, it has those that are left out, but none for a guest's link-local address.
  size_t needed() const { return needed_; }

 private:
  void review_host_reports(TimePoint now);
  void follow_snooping(TimePoint now);
  bool has_unlisted_listeners() const {
    return tables_.endpoints.host().is_snooped || !tables_.endpoints.guests().empty();
  }
  void join_groups();
  void leave_out_least_needed(std::vector<IpAddress>& groups);

  Tables& tables_;
  std::vector<IpAddress> host_addresses_;
  std::vector<IpAddress> host_groups_;
  size_t needed_ = 0;
  size_t left_out_ = 0;
  bool has_new_host_groups_ = false;
  bool host_needs_snooping_ = false;
  bool is_mac_shared_ = false;
  bool has_carrier_ = false;
};

}  // namespace ipoib
