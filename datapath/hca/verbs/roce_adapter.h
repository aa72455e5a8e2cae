// An adapter on a RoCE port, made to look like an InfiniBand one. It gives its peers LIDs, and
// sends all of a partition's groups to one IP multicast group, the underlay group.
#pragma once

#include "datapath/hca/verbs/roce_addresses.h"
#include "datapath/hca/verbs/verbs_adapter.h"

namespace ipoib::verbs {

std::unique_ptr<VerbsAdapter> make_roce_adapter(const PortDescription& port, const Options& options,
                                                std::shared_ptr<LidTable> lids);

}  // namespace ipoib::verbs
