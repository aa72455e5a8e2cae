#include "cm/address_vectors.h"

namespace ipoib {
namespace {

// With the subnet's prefix, this reaches the SA from any port (IB_SA_WELL_KNOWN_GUID in Linux).
constexpr uint64_t kSaGuid = 0x0200000000000002;
constexpr uint8_t kLargestHopLimit = 255;

// A static rate only slows a port down to its path. mlx4's library hands any code to the adapter,
// which knows only some, so we name one only where it has work to do.
uint8_t static_rate(uint8_t code, const PortInfo& port) {
  const double rate = decode_rate(code);
  return rate != 0 && (port.rate == 0 || rate < port.rate) ? code : 0;
}

// The SA asks for a GRH with a hop limit of 1 too, as it does for a virtual function's path.
bool needs_grh(uint8_t hop_limit, const PortInfo& port) {
  return hop_limit > 0 || port.requires_grh;
}

}  // namespace

AddressVector vector_for(const PathRecord& record, const PortInfo& port) {
  return {.lid = record.destination_lid,
          .service_level = record.service_level,
          .rate = static_rate(record.rate.code, port),
          .path_bits = path_bits(record.source_lid, port.lmc),
          .global = needs_grh(record.hop_limit, port),
          .gid = record.destination,
          .flow_label = record.flow_label,
          .hop_limit = record.hop_limit,
          .traffic_class = record.traffic_class};
}

AddressVector vector_for(const MemberRecord& record, const PortInfo& port) {
  return {.lid = record.mlid,
          .service_level = record.service_level,
          .rate = static_rate(record.rate.code, port),
          .global = true,
          .gid = record.mgid,
          .flow_label = record.flow_label,
          .hop_limit = record.hop_limit,
          .traffic_class = record.traffic_class};
}

AddressVector vector_to_sa(const PortInfo& port) {
  Gid sa = port.gid;
  store64(sa.bytes, 8, kSaGuid);
  return {.lid = port.sm_lid,
          .service_level = port.sm_service_level,
          .global = port.requires_grh,
          .gid = sa};
}

AddressVector vector_back(Lid lid, uint8_t service_level, uint8_t path_bits,
                          const std::optional<Grh>& grh) {
  if (!grh) return {.lid = lid, .service_level = service_level, .path_bits = path_bits};
  return {.lid = lid,
          .service_level = service_level,
          .path_bits = path_bits,
          .global = true,
          .gid = grh->source,
          .flow_label = grh->flow_label,
          .hop_limit = kLargestHopLimit,
          .traffic_class = grh->traffic_class};
}

// The sender of a routed REQ does not know the LIDs at our end, and writes the permissive one.
AddressVector vector_back(const CmPath& path, const AddressVector& arrival, const PortInfo& port) {
  const bool names_sender = path.subnet_local || path.local_lid != kPermissiveLid;
  const bool names_us = path.subnet_local || path.remote_lid != kPermissiveLid;
  return {.lid = names_sender ? path.local_lid : arrival.lid,
          .service_level = names_sender ? path.service_level : arrival.service_level,
          .rate = static_rate(path.rate, port),
          .path_bits = names_us ? path_bits(path.remote_lid, port.lmc) : arrival.path_bits,
          .global = !path.subnet_local || arrival.global || needs_grh(path.hop_limit, port),
          .gid = path.local_gid,
          .flow_label = path.flow_label,
          .hop_limit = path.hop_limit,
          .traffic_class = path.traffic_class};
}

MadPacket mad_to(const AddressVector& vector, const Mad& mad, const PortInfo& port) {
  MadPacket packet{.mad = mad,
                   .peer = vector.lid,
                   .service_level = vector.service_level,
                   .path_bits = vector.path_bits};
  if (vector.global) {
    packet.grh = {port.gid, vector.gid, vector.flow_label, vector.traffic_class, vector.hop_limit};
  }
  return packet;
}

}  // namespace ipoib
