#include "tools/ipoibd/open_adapter.h"

#include "datapath/hca/capture/capturing_port.h"
#include "datapath/hca/soft/shm/shared_medium.h"
#include "datapath/hca/soft/soft_port.h"
#include "datapath/hca/verbs/ports.h"

namespace ipoib {
namespace {

// A namespace stands for a host, so its interfaces share a port. The GUID is locally administered.
Guid guid_of(const NetworkNamespace& place) { return Guid{0x02000000'00000000U | place.inode()}; }

Port open_port(const Options& options, const NetworkNamespace& place) {
  const auto fabric = options.soft_fabric();
  if (!fabric) {
    return verbs::open_port({.port = options.hca,
                             .own_cm = options.own_cm,
                             .gid_index = options.gid_index,
                             .roce_group = options.roce_group,
                             .avoid_srq = options.avoids_srq},
                            1);
  }
  return soft::open_port(soft::open_shared_medium(*fabric, options.guid.value_or(guid_of(place))));
}

}  // namespace

Port open_adapter(const Options& options, const NetworkNamespace& place) {
  return capture::make_capturing(open_port(options, place), capture::Recorder::of_process());
}

}  // namespace ipoib
