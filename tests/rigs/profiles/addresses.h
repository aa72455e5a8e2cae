// Address vectors, in a handle or in a connected queue pair.
#pragma once

#include <infiniband/verbs.h>

namespace ipoib::profile {

// Notes the vector, and puts it in rxe's terms. Gives 0, or the errno of the family's refusal.
int admit_address(const ibv_context& context, ibv_ah_attr& address);

}  // namespace ipoib::profile
