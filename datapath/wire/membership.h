// IGMP (RFC 2236, RFC 3376) and MLD (RFC 2710, RFC 3810), as far as a snooping switch needs them.
#pragma once

#include <vector>

#include "datapath/base/time.h"
#include "datapath/wire/ip.h"

namespace ipoib {

// The defaults of both protocols.
inline constexpr std::chrono::seconds kQueryInterval{125};
inline constexpr unsigned kRobustness = 2;
// How long our queries give listeners to answer.
inline constexpr std::chrono::milliseconds kQueryResponseTime{1000};

struct MembershipChange {
  IpAddress group;
  // If false, one listener has left, or wants fewer sources. Others may remain.
  bool has_listener = false;

  bool operator==(const MembershipChange&) const = default;
};

// True for IGMP, and for MLD reports and leaves.
bool reports_membership(Bytes packet, const IpHeader& header);

// What such a packet says, in any version. A wrong checksum voids it, and a bad record ends it.
std::vector<MembershipChange> parse_membership_report(Bytes packet, const IpHeader& header);

// Writes an IGMPv3 or MLDv2 query, by the group's family, and returns its size. The unspecified
// address asks about all groups.
inline constexpr size_t kLargestQuery = 76;
size_t write_membership_query(MutableBytes packet, const IpAddress& group);

}  // namespace ipoib
