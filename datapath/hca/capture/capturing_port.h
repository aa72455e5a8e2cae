// A decorator that copies what passes through a port to the recorder's capture. While there is
// none, it does nothing for each packet: a batch costs one more call and the test of one pointer.
#pragma once

#include "datapath/hca/capture/recorder.h"
#include "datapath/hca/port.h"

namespace ipoib::capture {

Port make_capturing(Port port, Recorder& recorder);

}  // namespace ipoib::capture
