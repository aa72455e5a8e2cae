#include "datapath/hca/soft/subnet_administrator.h"

#include <infiniband/umad_sa.h>
#include <infiniband/umad_sa_mcm.h>

namespace ipoib::soft {
namespace {

constexpr uint32_t kBroadcastQkey = 0x0b1b;
// 268 ms: a receiver here is a process, which can be descheduled.
constexpr uint8_t kPacketLife = 16;

constexpr uint64_t kNeededToJoin =
    UMAD_SA_MCM_COMP_MASK_MGID | UMAD_SA_MCM_COMP_MASK_PORT_GID | UMAD_SA_MCM_COMP_MASK_JOIN_STATE;
constexpr uint64_t kNeededToCreate = kNeededToJoin | UMAD_SA_MCM_COMP_MASK_QKEY |
                                     UMAD_SA_MCM_COMP_MASK_TCLASS | UMAD_SA_MCM_COMP_MASK_PKEY |
                                     UMAD_SA_MCM_COMP_MASK_FLOW_LABEL | UMAD_SA_MCM_COMP_MASK_SL;

bool has_all(uint64_t components, uint64_t wanted) { return (components & wanted) == wanted; }

bool satisfies(double offered, uint8_t selector, double asked) {
  switch (selector) {
    case UMAD_SA_SELECTOR_GREATER_THAN: return offered > asked;
    case UMAD_SA_SELECTOR_LESS_THAN: return offered < asked;
    case UMAD_SA_SELECTOR_EXACTLY: return offered == asked;
    default: return true;
  }
}

class Administrator {
 public:
  Administrator(Medium& medium, uint64_t components)
      : medium_(medium), subnet_(medium.subnet()), components_(components) {}

  SaStatus answer(uint8_t method, PathRecord& path) {
    if (method != UMAD_METHOD_GET) return SaStatus::kUnsupported;
    if (!asks(path_component::kSource | path_component::kDestination)) {
      return SaStatus::kTooFewComponents;
    }
    const auto source = reachable_port(path.source);
    const auto destination = reachable_port(path.destination);
    if (!asks(path_component::kPkey)) path.pkey = kDefaultPkey;
    if (!source || !destination || partition_of(path.pkey) == 0) return SaStatus::kNoRecords;
    path = {.destination = path.destination,
            .source = path.source,
            .destination_lid = lid_of(*destination),
            .source_lid = lid_of(*source),
            .reversible = true,
            .pkey = full_member(path.pkey),
            .mtu = Selected::exactly(kPortMtu),
            .rate = Selected::exactly(kPortRate),
            .packet_life = Selected::exactly(kPacketLife)};
    return SaStatus::kSuccess;
  }

  SaStatus answer(uint8_t method, MemberRecord& member) {
    if (method != UMAD_METHOD_SET && method != UMAD_SA_METHOD_DELETE) return SaStatus::kUnsupported;
    if (!asks(kNeededToJoin)) return SaStatus::kTooFewComponents;
    if (!member.mgid.is_multicast() || member.join_state == 0 ||
        reachable_port(member.port) != own_port()) {
      return SaStatus::kInvalidRequest;
    }
    return method == UMAD_METHOD_SET ? join(member) : leave(member);
  }

 private:
  bool asks(uint64_t wanted) const { return has_all(components_, wanted); }
  PortIndex own_port() const { return medium_.seat().port; }

  std::optional<PortIndex> reachable_port(const Gid& gid) {
    const auto port = subnet_.find_port(gid.guid());
    if (!port || gid != Gid::of_port(gid.guid()) || subnet_[*port].cable_pulled != 0 ||
        !medium_.is_in_use(*port)) {
      return std::nullopt;
    }
    return port;
  }

  // Every partition has a broadcast group, with or without members.
  std::optional<MemberRecord> existing_group(const Gid& mgid) {
    const Pkey pkey{load16(mgid.bytes, 4)};
    if (partition_of(pkey) == 0 || mgid != mgid_for(kIpv4Broadcast, pkey)) {
      return subnet_.find_group(mgid);
    }
    const auto mtu = static_cast<uint8_t>(subnet_.group_mtu);
    return MemberRecord{.qkey = kBroadcastQkey,
                        .mtu = Selected::exactly(decode_mtu(mtu) != 0 ? mtu : kDefaultGroupMtu),
                        .pkey = pkey,
                        .rate = Selected::exactly(kPortRate)};
  }

  MemberRecord new_group(MemberRecord asked) const {
    const auto choose = [](bool is_asked, Selected wish, uint8_t best) {
      const bool exact = is_asked && wish.selector == UMAD_SA_SELECTOR_EXACTLY;
      return Selected::exactly(exact ? wish.code : best);
    };
    asked.mtu = choose(asks(UMAD_SA_MCM_COMP_MASK_MTU), asked.mtu, kPortMtu);
    asked.rate = choose(asks(UMAD_SA_MCM_COMP_MASK_RATE), asked.rate, kPortRate);
    return asked;
  }

  bool is_compatible(const MemberRecord& group, const MemberRecord& asked) const {
    const auto agrees = [this](uint64_t component, bool same) { return !asks(component) || same; };
    const double rate = decode_rate(group.rate.code);
    return decode_mtu(group.mtu.code) != 0 && rate != 0 && rate <= decode_rate(kPortRate) &&
           agrees(UMAD_SA_MCM_COMP_MASK_QKEY, group.qkey == asked.qkey) &&
           agrees(UMAD_SA_MCM_COMP_MASK_PKEY,
                  partition_of(group.pkey) == partition_of(asked.pkey)) &&
           agrees(UMAD_SA_MCM_COMP_MASK_MTU_SEL,
                  satisfies(group.mtu.code, asked.mtu.selector, asked.mtu.code)) &&
           agrees(UMAD_SA_MCM_COMP_MASK_RATE_SEL,
                  satisfies(rate, asked.rate.selector, decode_rate(asked.rate.code)));
  }

  SaStatus join(MemberRecord& asked) {
    auto group = existing_group(asked.mgid);
    if (!group) {
      if (!asks(kNeededToCreate)) return SaStatus::kTooFewComponents;
      constexpr unsigned kMayCreate = join_state::kFull | join_state::kSendOnlyFull;
      if ((asked.join_state & kMayCreate) == 0) return SaStatus::kInvalidRequest;
      group = new_group(asked);
    }
    if (!is_compatible(*group, asked)) return SaStatus::kInvalidRequest;

    group->mgid = asked.mgid;
    group->port = asked.port;
    group->mlid = mlid_of(asked.mgid);
    group->packet_life = Selected::exactly(kPacketLife);
    group->scope = asked.mgid.bytes[1] & 0xfU;
    group->join_state = asked.join_state;
    const auto merged = subnet_.join(own_port(), *group);
    if (!merged) return SaStatus::kNoResources;
    asked = *group;
    asked.join_state = *merged;
    return SaStatus::kSuccess;
  }

  SaStatus leave(MemberRecord& asked) {
    if (!has_all(subnet_.join_state(own_port(), asked.mgid), asked.join_state)) {
      return SaStatus::kInvalidRequest;
    }
    asked.join_state = subnet_.leave(own_port(), asked.mgid, asked.join_state);
    return SaStatus::kSuccess;
  }

  Medium& medium_;
  Subnet& subnet_;
  uint64_t components_;
};

}  // namespace

std::optional<Mad> answer_sa_request(Medium& medium, Bytes request) {
  auto message = SaMessage::parse(request);
  if (!message || message->is_reply() || medium.subnet().sm_off != 0) return std::nullopt;
  Administrator administrator(medium, message->components);
  message->status = std::visit(
      [&](auto& record) { return administrator.answer(message->method, record); }, message->record);
  message->method = message->reply_method();
  return message->encode();
}

}  // namespace ipoib::soft
