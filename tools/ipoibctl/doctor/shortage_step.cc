// Whether a soft fabric has the memory and the descriptors that its traffic needs.
#include <fmt/format.h>
#include <sys/statvfs.h>

#include <cerrno>

#include "datapath/base/error.h"
#include "datapath/hca/soft/shm/fabric_directory.h"
#include "tools/ipoibctl/doctor/step.h"

namespace ipoib::doctor {

std::optional<Finding> find_shortage(const std::optional<std::string>& own_fabric) {
  // A tmpfs with no limit has no blocks.
  struct statvfs room{};
  if (::statvfs(soft::kSharedMemory, &room) == 0 && room.f_blocks != 0 && room.f_bavail == 0) {
    return failed(fmt::format("{} is full", soft::kSharedMemory),
                  std::string(soft::shortage_remedy(ENOSPC)));
  }
  if (!own_fabric) return std::nullopt;
  const soft::FabricVisit visit(*own_fabric);
  for (const soft::Seat& seat : visit.seats()) {
    const int error = visit.health().shortages[raw(seat.index)].error(seat.incarnation);
    if (error == 0) continue;
    return failed(
        fmt::format("a daemon at port {} cannot carry all traffic: {}",
                    to_string(Guid{visit.subnet()[seat.port].guid.load()}), describe_errno(error)),
        std::string(soft::shortage_remedy(error)));
  }
  return std::nullopt;
}

}  // namespace ipoib::doctor
