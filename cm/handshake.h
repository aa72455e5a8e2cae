// The terms of a connection: what we put in a REQ and a REP, what we demand of a peer's, and the
// queue pair settings that follow from the two.
#pragma once

#include "cm/cm_transport.h"
#include "cm/path_table.h"
#include "datapath/hca/transitions.h"

namespace ipoib {

// What identifies our end in a message.
struct LocalEnd {
  uint32_t id = 0;
  Qpn qpn{};
  uint32_t receive_psn = 0;
  bool has_srq = true;
  bool has_many_queues = false;
};

CmMessage make_request(const LocalPort& port, const LocalEnd& local, Qpn remote_endpoint,
                       const PathRecord& record, CmTransport transport);
CmMessage make_reply(const LocalPort& port, const LocalEnd& local, const CmMessage& request);
// An RTU, REJ or DREP that answers `message`.
CmMessage make_answer(CmKind kind, const CmMessage& message);

// Why a request for one of our endpoints cannot be accepted. `back` is the path that it gives.
std::optional<RejectReason> validate_request(const CmMessage& request, const AddressVector& back,
                                             const LocalPort& port);
Qpn qpn_asked_for(const CmMessage& request);

ConnectedSettings active_settings(const LocalPort& port, const AddressVector& path,
                                  const CmMessage& request, const CmMessage& reply);
ConnectedSettings passive_settings(const LocalPort& port, const AddressVector& path,
                                   const CmMessage& request, const CmMessage& reply);

// The IP MTU towards the sender of a REQ or REP, or 0 if it is too small to use.
size_t mtu_offered_by(const CmMessage& message);

}  // namespace ipoib
