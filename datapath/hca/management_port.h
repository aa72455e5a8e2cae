// The control plane's side of a port: its state, the SA and CM datagrams of QP1, and the count of
// each group's users. Its events are the port's, and IBV_EVENT_DEVICE_FATAL. One thread uses it.
#pragma once

#include <string>

#include "datapath/hca/address_vector.h"
#include "datapath/hca/event_source.h"
#include "datapath/hca/pkey_entry.h"
#include "datapath/wire/cm_messages.h"
#include "datapath/wire/ipoib.h"
#include "datapath/wire/mad.h"

namespace ipoib {

struct PortInfo {
  bool active = false;
  uint8_t number = 0;
  Guid adapter{};
  Gid gid{};
  // The first of its 2^lmc LIDs.
  Lid lid{};
  uint8_t lmc = 0;
  Lid sm_lid{};
  uint8_t sm_service_level = 0;
  // A code for decode_mtu().
  uint8_t mtu = 0;
  // All that it sends must carry a GRH, as from a virtual function that shares its LID.
  bool requires_grh = false;
  // The key at index 0.
  Pkey first_pkey{};
  // Gbit/s, or 0 if it is not known.
  double rate = 0;
  // What to do about a port that is not active.
  const char* remedy = "check its cable and the subnet manager";
};

// A datagram to or from QP1 of `peer`.
struct MadPacket {
  Mad mad{};
  size_t size = kMadSize;
  Lid peer{};
  uint8_t service_level = 0;
  uint16_t pkey_index = 0;
  // Which of our port's LIDs it is from or to.
  uint8_t path_bits = 0;
  std::optional<Grh> grh{};

  Bytes bytes() const { return Bytes(mad).first(size); }
};

// The kernel's connection manager, which will open a connection for us but never hand us one.
class KernelCm : public NonMovable {
 public:
  struct Answer {
    CmMessage message{};
    // With a REP: the terms that the kernel chose for itself when it sent our REQ.
    uint32_t receive_psn = 0;
    uint8_t mtu = 0;
    AddressVector path{};
  };

  // Takes what the opening end sends: REQ, RTU, REJ and DREQ.
  virtual void send(const CmMessage& message) = 0;
  virtual std::optional<Answer> receive() = 0;
  // Ends the exchange with that communication ID of ours, at whatever stage.
  virtual void forget(uint32_t local_id) = 0;
};

// ForwardingManagementPort must pass on every call, also one that has a default.
class ManagementPort : public EventSource {
 public:
  // As the user writes it after --hca.
  virtual std::string name() const = 0;
  virtual PortInfo query_port() = 0;
  // The entry for the partition, as a full or a limited member. Its index is for send_mad().
  virtual std::optional<PkeyEntry> find_pkey(Pkey partition) = 0;

  // Management datagrams may be lost without notice; their users retry.
  virtual void send_mad(const MadPacket& packet) = 0;
  virtual std::optional<MadPacket> receive_mad() = 0;
  // Asks for the CM datagrams that reach this port's QP1. One program at a time can have them.
  virtual bool claim_connection_management() = 0;
  virtual std::string why_claim_failed() const = 0;
  // Null where there is none.
  virtual KernelCm* kernel_cm() { return nullptr; }

  // The SA keeps one membership a port, with no count, so the port's users count among
  // themselves. release_group() is true for the last of them, who alone may leave.
  virtual void hold_group(const Gid& mgid) = 0;
  virtual bool release_group(const Gid& mgid) = 0;
  // The kernel leaves a group that it does not know us to be in. True once each time that it may
  // have, so that our groups should be joined again.
  virtual bool take_rejoin_due() { return false; }
};

}  // namespace ipoib
