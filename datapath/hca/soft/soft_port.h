// An InfiniBand port in software, as strict as hardware. It makes no system call and reads no
// clock: the medium makes the calls, and advance() is told the time.
#pragma once

#include "datapath/hca/port.h"
#include "datapath/hca/soft/device.h"

namespace ipoib::soft {

// One adapter for each medium. The management port shares the first one's seat.
Port open_port(std::vector<std::unique_ptr<Medium>> media, DeviceProfile profile = {});
// With one adapter.
Port open_port(std::unique_ptr<Medium> medium, DeviceProfile profile = {});

}  // namespace ipoib::soft
