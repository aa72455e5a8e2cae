#include "datapath/wire/sa_messages.h"

#include <fmt/format.h>
#include <infiniband/sa.h>
#include <infiniband/umad_sa.h>
#include <infiniband/umad_sa_mcm.h>

namespace ipoib {
namespace {

using Path = ibv_path_record;
using Member = umad_sa_mcmember_record;

constexpr size_t kRecordAt = offsetof(umad_sa_packet, data);
constexpr uint64_t kMembershipComponents =
    UMAD_SA_MCM_COMP_MASK_MGID | UMAD_SA_MCM_COMP_MASK_PORT_GID | UMAD_SA_MCM_COMP_MASK_JOIN_STATE;

Selected load_selected(Bytes bytes, size_t at) {
  return {static_cast<uint8_t>(bytes[at] >> UMAD_SA_SELECTOR_SHIFT),
          umad_sa_get_rate_mtu_or_life(bytes[at])};
}

void store_selected(MutableBytes bytes, size_t at, Selected value) {
  bytes[at] = umad_sa_set_rate_mtu_or_life(value.selector, value.code);
}

PathRecord parse_path(Bytes bytes) {
  const uint32_t flow_and_hops = load32(bytes, offsetof(Path, flowlabel_hoplimit));
  const uint8_t reversible_and_count = bytes[offsetof(Path, reversible_numpath)];
  return {.destination = {load_array<16>(bytes, offsetof(Path, dgid))},
          .source = {load_array<16>(bytes, offsetof(Path, sgid))},
          .destination_lid = Lid{load16(bytes, offsetof(Path, dlid))},
          .source_lid = Lid{load16(bytes, offsetof(Path, slid))},
          .flow_label = flow_and_hops >> 8U & 0xfffffU,
          .hop_limit = static_cast<uint8_t>(flow_and_hops),
          .traffic_class = bytes[offsetof(Path, tclass)],
          .reversible = (reversible_and_count & IBV_PATH_RECORD_REVERSIBLE) != 0,
          .path_count = static_cast<uint8_t>(reversible_and_count & 0x7fU),
          .pkey = Pkey{load16(bytes, offsetof(Path, pkey))},
          .service_level = static_cast<uint8_t>(load16(bytes, offsetof(Path, qosclass_sl)) & 0xfU),
          .mtu = load_selected(bytes, offsetof(Path, mtu)),
          .rate = load_selected(bytes, offsetof(Path, rate)),
          .packet_life = load_selected(bytes, offsetof(Path, packetlifetime))};
}

void write_record(MutableBytes bytes, const PathRecord& path) {
  store_bytes(bytes, offsetof(Path, dgid), path.destination.bytes);
  store_bytes(bytes, offsetof(Path, sgid), path.source.bytes);
  store16(bytes, offsetof(Path, dlid), raw(path.destination_lid));
  store16(bytes, offsetof(Path, slid), raw(path.source_lid));
  store32(bytes, offsetof(Path, flowlabel_hoplimit), path.flow_label << 8U | path.hop_limit);
  bytes[offsetof(Path, tclass)] = path.traffic_class;
  store8(bytes, offsetof(Path, reversible_numpath),
         (path.reversible ? 0x80U : 0U) | path.path_count);
  store16(bytes, offsetof(Path, pkey), raw(path.pkey));
  store16(bytes, offsetof(Path, qosclass_sl), path.service_level);
  store_selected(bytes, offsetof(Path, mtu), path.mtu);
  store_selected(bytes, offsetof(Path, rate), path.rate);
  store_selected(bytes, offsetof(Path, packetlifetime), path.packet_life);
}

MemberRecord parse_member(Bytes bytes) {
  const uint32_t level_flow_hops = load32(bytes, offsetof(Member, sl_flow_hop));
  const uint8_t scope_and_state = bytes[offsetof(Member, scope_state)];
  return {.mgid = {load_array<16>(bytes, offsetof(Member, mgid))},
          .port = {load_array<16>(bytes, offsetof(Member, portgid))},
          .qkey = load32(bytes, offsetof(Member, qkey)),
          .mlid = Lid{load16(bytes, offsetof(Member, mlid))},
          .mtu = load_selected(bytes, offsetof(Member, mtu)),
          .traffic_class = bytes[offsetof(Member, tclass)],
          .pkey = Pkey{load16(bytes, offsetof(Member, pkey))},
          .rate = load_selected(bytes, offsetof(Member, rate)),
          .packet_life = load_selected(bytes, offsetof(Member, pkt_life)),
          .service_level = static_cast<uint8_t>(level_flow_hops >> 28U),
          .flow_label = level_flow_hops >> 8U & 0xfffffU,
          .hop_limit = static_cast<uint8_t>(level_flow_hops),
          .scope = static_cast<uint8_t>(scope_and_state >> 4U),
          .join_state = static_cast<uint8_t>(scope_and_state & 0xfU)};
}

void write_record(MutableBytes bytes, const MemberRecord& member) {
  store_bytes(bytes, offsetof(Member, mgid), member.mgid.bytes);
  store_bytes(bytes, offsetof(Member, portgid), member.port.bytes);
  store32(bytes, offsetof(Member, qkey), member.qkey);
  store16(bytes, offsetof(Member, mlid), raw(member.mlid));
  store_selected(bytes, offsetof(Member, mtu), member.mtu);
  bytes[offsetof(Member, tclass)] = member.traffic_class;
  store16(bytes, offsetof(Member, pkey), raw(member.pkey));
  store_selected(bytes, offsetof(Member, rate), member.rate);
  store_selected(bytes, offsetof(Member, pkt_life), member.packet_life);
  store32(bytes, offsetof(Member, sl_flow_hop),
          uint32_t{member.service_level} << 28U | member.flow_label << 8U | member.hop_limit);
  bytes[offsetof(Member, scope_state)] =
      umad_sa_mcm_set_scope_state(member.scope, member.join_state);
}

}  // namespace

Selected Selected::exactly(uint8_t code) { return {UMAD_SA_SELECTOR_EXACTLY, code}; }

std::string to_string(SaStatus status) {
  const auto words = [status] {
    switch (status) {
      case SaStatus::kSuccess: return "success";
      case SaStatus::kBusy: return "busy";
      case SaStatus::kUnsupported: return "not supported";
      case SaStatus::kNoResources: return "out of resources";
      case SaStatus::kInvalidRequest: return "invalid request";
      case SaStatus::kNoRecords: return "no such record";
      case SaStatus::kInvalidGid: return "invalid GID";
      case SaStatus::kTooFewComponents: return "insufficient components";
      case SaStatus::kDenied: return "denied";
    }
    return "refused";
  };
  return fmt::format("{} (SA status {:#06x})", words(), raw(status));
}

std::optional<SaMessage> SaMessage::parse(Bytes mad) {
  const auto header = MadHeader::parse(mad);
  if (!header || header->management_class != UMAD_CLASS_SUBN_ADM ||
      header->class_version != UMAD_SA_CLASS_VERSION || mad.size() < kRecordAt) {
    return std::nullopt;
  }
  const auto message_with = [&](const auto& record) {
    return SaMessage{.method = header->method,
                     .status = SaStatus{header->status},
                     .transaction = header->transaction,
                     .components = load64(mad, offsetof(umad_sa_packet, comp_mask)),
                     .record = record};
  };
  const Bytes record = mad.subspan(kRecordAt);
  if (header->attribute == UMAD_SA_ATTR_PATH_REC && record.size() >= sizeof(Path)) {
    return message_with(parse_path(record));
  }
  if (header->attribute == UMAD_SA_ATTR_MCMEMBER_REC && record.size() >= sizeof(Member)) {
    return message_with(parse_member(record));
  }
  return std::nullopt;
}

Mad SaMessage::encode() const {
  const bool is_path = std::holds_alternative<PathRecord>(record);
  Mad mad{};
  MadHeader{.management_class = UMAD_CLASS_SUBN_ADM,
            .class_version = UMAD_SA_CLASS_VERSION,
            .method = method,
            .status = raw(status),
            .transaction = transaction,
            .attribute =
                static_cast<uint16_t>(is_path ? UMAD_SA_ATTR_PATH_REC : UMAD_SA_ATTR_MCMEMBER_REC)}
      .write(mad);
  if (is_reply() && status == SaStatus::kSuccess) {
    store16(mad, offsetof(umad_sa_packet, attr_offset),
            (is_path ? sizeof(Path) : sizeof(Member)) / 8);
  }
  store64(mad, offsetof(umad_sa_packet, comp_mask), components);
  std::visit([&](const auto& held) { write_record(MutableBytes(mad).subspan(kRecordAt), held); },
             record);
  return mad;
}

bool SaMessage::is_reply() const { return (method & UMAD_METHOD_RESP_MASK) != 0; }

uint8_t SaMessage::reply_method() const {
  if (method == UMAD_METHOD_SET) return UMAD_METHOD_GET_RESP;
  return static_cast<uint8_t>(method | UMAD_METHOD_RESP_MASK);
}

SaMessage path_query(const Gid& source, const Gid& destination, Pkey pkey, uint8_t traffic_class) {
  using namespace path_component;
  return {.method = UMAD_METHOD_GET,
          .components = kDestination | kSource | kTrafficClass | kPathCount | kPkey,
          .record = PathRecord{.destination = destination,
                               .source = source,
                               .traffic_class = traffic_class,
                               .path_count = 1,
                               .pkey = pkey}};
}

SaMessage broadcast_join(const Gid& port, const Gid& mgid, Pkey pkey) {
  return {.method = UMAD_METHOD_SET,
          .components = kMembershipComponents | UMAD_SA_MCM_COMP_MASK_PKEY,
          .record = MemberRecord{
              .mgid = mgid, .port = port, .pkey = pkey, .join_state = join_state::kFull}};
}

SaMessage group_join(const MemberRecord& broadcast, const Gid& port, const Gid& mgid,
                     uint8_t state) {
  constexpr uint64_t kInherited =
      UMAD_SA_MCM_COMP_MASK_PKEY | UMAD_SA_MCM_COMP_MASK_QKEY | UMAD_SA_MCM_COMP_MASK_MTU_SEL |
      UMAD_SA_MCM_COMP_MASK_MTU | UMAD_SA_MCM_COMP_MASK_TCLASS | UMAD_SA_MCM_COMP_MASK_RATE_SEL |
      UMAD_SA_MCM_COMP_MASK_RATE | UMAD_SA_MCM_COMP_MASK_SL | UMAD_SA_MCM_COMP_MASK_FLOW_LABEL |
      UMAD_SA_MCM_COMP_MASK_HOP_LIMIT;
  return {.method = UMAD_METHOD_SET,
          .components = kMembershipComponents | kInherited,
          .record = MemberRecord{.mgid = mgid,
                                 .port = port,
                                 .qkey = broadcast.qkey,
                                 .mtu = Selected::exactly(broadcast.mtu.code),
                                 .traffic_class = broadcast.traffic_class,
                                 .pkey = broadcast.pkey,
                                 .rate = Selected::exactly(broadcast.rate.code),
                                 .service_level = broadcast.service_level,
                                 .flow_label = broadcast.flow_label,
                                 .hop_limit = broadcast.hop_limit,
                                 .join_state = state}};
}

SaMessage group_leave(const Gid& port, const Gid& mgid, uint8_t state) {
  return {.method = UMAD_SA_METHOD_DELETE,
          .components = kMembershipComponents,
          .record = MemberRecord{.mgid = mgid, .port = port, .join_state = state}};
}

}  // namespace ipoib
