// How a port addresses what it sends: from the SA's records, and in answer to what has arrived.
#pragma once

#include "datapath/hca/management_port.h"
#include "datapath/wire/sa_messages.h"

namespace ipoib {

AddressVector vector_for(const PathRecord& record, const PortInfo& port);
AddressVector vector_for(const MemberRecord& record, const PortInfo& port);
AddressVector vector_to_sa(const PortInfo& port);

// To the sender of a datagram that came from `lid` to our LID with those path bits.
AddressVector vector_back(Lid lid, uint8_t service_level, uint8_t path_bits,
                          const std::optional<Grh>& grh);
// To the sender of a REQ with that path. `arrival` is vector_back() for the REQ itself.
AddressVector vector_back(const CmPath& path, const AddressVector& arrival, const PortInfo& port);

MadPacket mad_to(const AddressVector& vector, const Mad& mad, const PortInfo& port);

// Whether it leaves the subnet, so that its LIDs say nothing of the far end.
constexpr bool is_routed(const PathRecord& record) { return record.hop_limit > 1; }

}  // namespace ipoib
