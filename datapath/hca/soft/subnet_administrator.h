// The soft fabric's SA. It runs inside the requester, on the shared Subnet, and gives the
// statuses that OpenSM gives.
#pragma once

#include "datapath/hca/soft/medium.h"

namespace ipoib::soft {

// The reply to a request from the medium's port; nothing if the SM is off or the request is noise.
std::optional<Mad> answer_sa_request(Medium& medium, Bytes request);

}  // namespace ipoib::soft
