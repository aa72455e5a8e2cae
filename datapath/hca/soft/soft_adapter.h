// An InfiniBand adapter in software, as strict as hardware. It makes no system call and reads no
// clock: the medium does the one, and advance() is told the other.
#pragma once

#include "datapath/hca/soft/device.h"

namespace ipoib::soft {

std::unique_ptr<Adapter> make_adapter(std::unique_ptr<Medium> medium, DeviceProfile profile = {});

}  // namespace ipoib::soft
