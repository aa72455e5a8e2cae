// Adds up what mlx5 would pin for the objects that exist, and notes each new total. It is written
// from the provider, and shares nothing with the driver's own estimate, which it checks.
#pragma once

#include <infiniband/verbs.h>

namespace ipoib::profile {

// Each does nothing for another family. The depths are those that were asked for.
void pin(const ibv_mr& region);
void pin(const ibv_cq& cq, int depth);
void pin(const ibv_srq& srq, const ibv_srq_attr& asked);
void pin(const ibv_qp& qp, const ibv_qp_cap& asked);
void unpin(const void* object);

}  // namespace ipoib::profile
