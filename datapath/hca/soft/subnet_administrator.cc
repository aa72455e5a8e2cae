#include "datapath/hca/soft/subnet_administrator.h"

#include <infiniband/umad_sa.h>
#include <infiniband/umad_sa_mcm.h>

namespace ipoib::soft {
namespace {

constexpr uint32_t kBroadcastQkey = 0x0b1b;
// 268 ms: a receiver here is a process, which can be descheduled.
constexpr uint8_t kPacketLife = 16;
constexpr uint8_t kFasterRate = 17;   // 200 Gbit/s
constexpr uint8_t kFastestRate = 24;  // 1200 Gbit/s

constexpr uint64_t kNeededToJoin =
    UMAD_SA_MCM_COMP_MASK_MGID | UMAD_SA_MCM_COMP_MASK_PORT_GID | UMAD_SA_MCM_COMP_MASK_JOIN_STATE;
constexpr uint64_t kNeededToCreate = kNeededToJoin | UMAD_SA_MCM_COMP_MASK_QKEY |
                                     UMAD_SA_MCM_COMP_MASK_TCLASS | UMAD_SA_MCM_COMP_MASK_PKEY |
                                     UMAD_SA_MCM_COMP_MASK_FLOW_LABEL | UMAD_SA_MCM_COMP_MASK_SL;

bool has_all(uint64_t components, uint64_t wanted) { return (components & wanted) == wanted; }

Pkey pkey_in(const Gid& mgid) { return Pkey{load16(mgid.bytes, 4)}; }

bool is_ipoib_mgid(const Gid& mgid) {
  const uint16_t signature = load16(mgid.bytes, 2);
  return signature == load16(mgid_for(kAllHosts, kDefaultPkey).bytes, 2) ||
         signature == load16(mgid_for(kAllNodes, kDefaultPkey).bytes, 2);
}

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
      : medium_(medium),
        subnet_(medium.subnet()),
        traits_(subnet_.traits()),
        components_(components) {}

  SaStatus answer(uint8_t method, PathRecord& path) {
    if (method != UMAD_METHOD_GET) return SaStatus::kUnsupported;
    if (!asks(path_component::kSource | path_component::kDestination)) {
      return SaStatus::kTooFewComponents;
    }
    const auto source = reachable_port(path.source);
    const auto destination = reachable_port(path.destination);
    if (!asks(path_component::kPkey)) path.pkey = kDefaultPkey;
    // As in OpenSM, two limited members have no path, and the answer has the key that was asked
    // for.
    if (!source || !destination ||
        !may_communicate(subnet_.pkey_of(*source, path.pkey),
                         subnet_.pkey_of(*destination, path.pkey))) {
      return SaStatus::kNoRecords;
    }
    const bool needs_grh = subnet_.requires_grh(*source) || subnet_.requires_grh(*destination);
    path = {.destination = path.destination,
            .source = path.source,
            .destination_lid = lid_towards(*destination, *source),
            .source_lid = lid_towards(*source, *destination),
            .hop_limit = std::max<uint8_t>(traits_.hop_limit, needs_grh ? 1 : 0),
            .reversible = true,
            .pkey = path.pkey,
            .mtu = Selected::exactly(traits_.path_mtu),
            .rate = Selected::exactly(traits_.slowest_rate()),
            .packet_life = Selected::exactly(kPacketLife)};
    return SaStatus::kSuccess;
  }

  SaStatus answer(uint8_t method, MemberRecord& member) {
    if (method == UMAD_METHOD_GET) return describe(member);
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

  // With an LMC it is never the base LID, so that a client which ignores the path bits shows.
  Lid lid_towards(PortIndex port, PortIndex other) const {
    const unsigned further_lids = (1U << traits_.lmc) - 1;
    const unsigned bits = further_lids != 0 ? 1 + raw(other) % further_lids : 0;
    return Lid{static_cast<uint16_t>(raw(subnet_.lid(port)) + bits)};
  }

  uint8_t broadcast_rate() const {
    if (!subnet_.faults.take(Fault::kGroupTooFast)) return traits_.slowest_rate();
    return decode_rate(traits_.port_rate) < decode_rate(kFasterRate) ? kFasterRate : kFastestRate;
  }

  // Every partition has one, with or without members.
  MemberRecord broadcast_group(Pkey pkey) const {
    return {.qkey = kBroadcastQkey,
            .mtu = Selected::exactly(subnet_.broadcast_mtu()),
            .pkey = pkey,
            .rate = Selected::exactly(broadcast_rate()),
            .scope = kLinkLocalScope};
  }

  std::optional<MemberRecord> existing_group(const Gid& mgid) {
    const Pkey pkey = pkey_in(mgid);
    const bool is_broadcast = partition_of(pkey) != 0 && mgid == mgid_for(kIpv4Broadcast, pkey);
    if (!is_broadcast) return subnet_.find_group(mgid);
    if (subnet_.faults.take(Fault::kNoBroadcastGroup)) return std::nullopt;
    return broadcast_group(pkey);
  }

  MemberRecord new_group(MemberRecord asked) const {
    const auto choose = [](bool is_asked, Selected wish, uint8_t best) {
      const bool exact = is_asked && wish.selector == UMAD_SA_SELECTOR_EXACTLY;
      return Selected::exactly(exact ? wish.code : best);
    };
    const bool is_capped = asks(UMAD_SA_MCM_COMP_MASK_MTU_SEL) &&
                           asked.mtu.selector == UMAD_SA_SELECTOR_LESS_THAN &&
                           asked.mtu.code <= subnet_.port_mtu();
    asked.mtu = choose(asks(UMAD_SA_MCM_COMP_MASK_MTU), asked.mtu,
                       is_capped ? static_cast<uint8_t>(asked.mtu.code - 1) : subnet_.port_mtu());
    asked.rate = choose(asks(UMAD_SA_MCM_COMP_MASK_RATE), asked.rate, traits_.slowest_rate());
    return asked;
  }

  bool agrees(uint64_t component, bool same) const { return !asks(component) || same; }

  bool has_same_service(const MemberRecord& group, const MemberRecord& asked) const {
    return agrees(UMAD_SA_MCM_COMP_MASK_QKEY, group.qkey == asked.qkey) &&
           agrees(UMAD_SA_MCM_COMP_MASK_SL, group.service_level == asked.service_level) &&
           agrees(UMAD_SA_MCM_COMP_MASK_TCLASS, group.traffic_class == asked.traffic_class) &&
           agrees(UMAD_SA_MCM_COMP_MASK_FLOW_LABEL, group.flow_label == asked.flow_label) &&
           agrees(UMAD_SA_MCM_COMP_MASK_HOP_LIMIT, group.hop_limit == asked.hop_limit) &&
           agrees(UMAD_SA_MCM_COMP_MASK_PKEY, may_communicate(group.pkey, asked.pkey));
  }

  bool is_compatible(const MemberRecord& group, const MemberRecord& asked) const {
    const double rate = decode_rate(group.rate.code);
    return group.mtu.code != 0 && group.mtu.code <= subnet_.port_mtu() && rate != 0 &&
           rate <= decode_rate(traits_.port_rate) && has_same_service(group, asked) &&
           agrees(UMAD_SA_MCM_COMP_MASK_MTU_SEL,
                  satisfies(group.mtu.code, asked.mtu.selector, asked.mtu.code)) &&
           agrees(UMAD_SA_MCM_COMP_MASK_RATE_SEL,
                  satisfies(rate, asked.rate.selector, decode_rate(asked.rate.code)));
  }

  SaStatus describe(MemberRecord& asked) {
    if (!asks(UMAD_SA_MCM_COMP_MASK_MGID)) return SaStatus::kTooFewComponents;
    auto group = existing_group(asked.mgid);
    if (!group || !subnet_.admits(own_port(), group->pkey)) return SaStatus::kNoRecords;
    group->mgid = asked.mgid;
    group->mlid = mlid_of(asked.mgid);
    // These are a member's, not the group's.
    group->port = {};
    group->join_state = 0;
    asked = *group;
    return SaStatus::kSuccess;
  }

  SaStatus join(MemberRecord& asked) {
    auto group = existing_group(asked.mgid);
    if (!group) {
      if ((asked.join_state & kKeepsGroup) == 0) return SaStatus::kInvalidRequest;
      if (!asks(kNeededToCreate)) return SaStatus::kTooFewComponents;
      // An IPoIB group must take after its partition's broadcast group.
      if (is_ipoib_mgid(asked.mgid) &&
          !has_same_service(broadcast_group(pkey_in(asked.mgid)), asked)) {
        return SaStatus::kInvalidRequest;
      }
      if (subnet_.faults.take(Fault::kNoMlids)) return SaStatus::kNoResources;
      group = new_group(asked);
    }
    if (!is_compatible(*group, asked) || !subnet_.admits(own_port(), group->pkey)) {
      return SaStatus::kInvalidRequest;
    }

    group->mgid = asked.mgid;
    group->port = asked.port;
    group->mlid = mlid_of(asked.mgid);
    group->packet_life = Selected::exactly(kPacketLife);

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
    asked.scope = existing_group(asked.mgid).value_or(asked).scope;
    asked.mtu.selector = asked.rate.selector = asked.packet_life.selector =
        UMAD_SA_SELECTOR_EXACTLY;
    // OpenSM takes a port's other states away with its full membership.
    const bool leaves_all = (asked.join_state & join_state::kFull) != 0;
    asked.join_state = subnet_.leave(own_port(), asked.mgid, leaves_all ? 0xf : asked.join_state);
    return SaStatus::kSuccess;
  }

  Medium& medium_;
  Subnet& subnet_;
  Traits traits_;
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
