// A port on a lab's soft fabric with no driver above it, which sends whatever it is given.
#pragma once

#include <vector>

#include "datapath/hca/port.h"

namespace ipoib::lab {

class Stranger {
 public:
  explicit Stranger(const std::string& fabric);

  // Both return once the datagram is on the fabric. `packet` starts with the IPoIB header.
  void send(Lid lid, Qpn qpn, Bytes packet);
  void send_mad(Lid lid, Bytes mad);

 private:
  Port port_;
  Adapter& adapter_;
  std::vector<uint8_t> buffer_;
  std::unique_ptr<MemoryRegion> region_;
  std::unique_ptr<CompletionQueue> completions_;
  std::unique_ptr<QueuePair> queue_pair_;
};

}  // namespace ipoib::lab
