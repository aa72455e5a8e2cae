// The medium that joins processes on one machine, through files in /dev/shm.
#pragma once

#include "datapath/hca/soft/medium.h"

namespace ipoib::soft {

// Takes a seat at port `guid` of the named fabric, which is made on first use.
std::unique_ptr<Medium> open_shared_medium(const std::string& fabric, Guid guid);

}  // namespace ipoib::soft
