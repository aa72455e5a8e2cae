// Management datagrams to and from one InfiniBand port, through libibumad. No call waits.
#pragma once

#include "datapath/hca/management_port.h"

namespace ipoib::verbs {

class UmadPort {
 public:
  UmadPort(const std::string& device, uint8_t port);
  UmadPort(const UmadPort&) = delete;
  UmadPort& operator=(const UmadPort&) = delete;
  ~UmadPort();

  int descriptor() const { return port_; }
  // False if the kernel's CM, or another program, has these datagrams.
  bool claim_cm();

  void send(MadPacket packet);
  std::optional<MadPacket> receive();

 private:
  // The kernel refuses a request with the transaction ID of one that is still open, and drops the
  // reply to one that is not. So each attempt goes out under a number of its own, and stays open
  // for long enough that a late reply counts.
  struct Attempt {
    uint32_t number = 0;
    uint64_t transaction = 0;
  };

  int port_;
  int sa_agent_ = -1;
  int cm_agent_ = -1;
  uint32_t attempts_made_ = 0;
  std::array<Attempt, 1024> attempts_{};
};

}  // namespace ipoib::verbs
