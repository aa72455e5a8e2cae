// Subnet administration: path records and multicast member records (IBA 15.2.5.16, 15.2.5.17).
#pragma once

#include <variant>

#include "datapath/wire/identifiers.h"
#include "datapath/wire/mad.h"

namespace ipoib {

// An MTU, rate or lifetime code, with how the SA should compare it (a UMAD_SA_SELECTOR).
struct Selected {
  uint8_t selector = 0;
  uint8_t code = 0;

  static Selected exactly(uint8_t code);
  bool operator==(const Selected&) const = default;
};

struct PathRecord {
  Gid destination{};
  Gid source{};
  Lid destination_lid{};
  Lid source_lid{};
  uint32_t flow_label = 0;
  uint8_t hop_limit = 0;
  uint8_t traffic_class = 0;
  bool reversible = false;
  uint8_t path_count = 0;
  Pkey pkey{};
  uint8_t service_level = 0;
  Selected mtu{};
  Selected rate{};
  Selected packet_life{};

  bool operator==(const PathRecord&) const = default;
};

// rdma-core names the component bits of a member record, but not those of a path record.
namespace path_component {
inline constexpr uint64_t kDestination = 1U << 2U;
inline constexpr uint64_t kSource = 1U << 3U;
inline constexpr uint64_t kTrafficClass = 1U << 10U;
inline constexpr uint64_t kPathCount = 1U << 12U;
inline constexpr uint64_t kPkey = 1U << 13U;
}  // namespace path_component

namespace join_state {
inline constexpr uint8_t kFull = 1;
inline constexpr uint8_t kNonMember = 2;
inline constexpr uint8_t kSendOnlyFull = 8;
}  // namespace join_state

struct MemberRecord {
  Gid mgid{};
  Gid port{};
  uint32_t qkey = 0;
  Lid mlid{};
  Selected mtu{};
  uint8_t traffic_class = 0;
  Pkey pkey{};
  Selected rate{};
  Selected packet_life{};
  uint8_t service_level = 0;
  uint32_t flow_label = 0;
  uint8_t hop_limit = 0;
  uint8_t scope = 0;
  uint8_t join_state = 0;

  bool operator==(const MemberRecord&) const = default;
};

// The status field of a reply. The SA's own codes are in its high byte.
enum class SaStatus : uint16_t {
  kSuccess = 0,
  kBusy = 0x0001,
  kUnsupported = 0x000c,
  kNoResources = 0x0100,
  kInvalidRequest = 0x0200,
  kNoRecords = 0x0300,
  kInvalidGid = 0x0500,
  kTooFewComponents = 0x0600,
  kDenied = 0x0700,
};

std::string to_string(SaStatus status);

struct SaMessage {
  uint8_t method = 0;
  SaStatus status = SaStatus::kSuccess;
  uint64_t transaction = 0;
  uint64_t components = 0;
  std::variant<PathRecord, MemberRecord> record{};

  // Takes a reply that was cut short after its record, as ibsim delivers them.
  static std::optional<SaMessage> parse(Bytes mad);
  Mad encode() const;

  bool is_reply() const;
  // The method of the reply to this request.
  uint8_t reply_method() const;
};

// The requests of an IPoIB interface, with the components that Linux sets.
SaMessage path_query(const Gid& source, const Gid& destination, Pkey pkey, uint8_t traffic_class);
SaMessage broadcast_join(const Gid& port, const Gid& mgid, Pkey pkey);
// Creates the group if need be, with the parameters of the broadcast group.
SaMessage group_join(const MemberRecord& broadcast, const Gid& port, const Gid& mgid,
                     uint8_t state);
SaMessage group_leave(const Gid& port, const Gid& mgid, uint8_t state);

}  // namespace ipoib
