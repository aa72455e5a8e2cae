// An adapter that copies what passes through it to the recorder's capture. While there is none, it
// does nothing for each packet: a batch costs one more call and the test of one pointer.
#pragma once

#include "datapath/hca/adapter.h"
#include "tools/capture/recorder.h"

namespace ipoib::capture {

std::unique_ptr<Adapter> make_capturing(std::unique_ptr<Adapter> inner, Recorder& recorder);

}  // namespace ipoib::capture
