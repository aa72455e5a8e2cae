// Divides what a seat may send among its queue pairs, while the fabric has a rate.
//
// An adapter takes a packet from each busy queue pair in turn. So here all that wait get bytes at
// the same pace, and a message leaves once its queue pair has got enough for the whole of it.
#pragma once

#include "datapath/hca/soft/device.h"

namespace ipoib::soft {

// First in a turn: credits the time since the last one, and takes up a change of rate.
void advance_wire(Device& device);
// The next two need a rate.
void share_wire(Device& device);
// When the next message may leave. kNever if none waits for the wire.
TimePoint wire_deadline(const Device& device);

}  // namespace ipoib::soft
