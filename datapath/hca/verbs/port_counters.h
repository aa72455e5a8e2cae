// A port's own counters of errors and lost packets, from sysfs. They count for all of the port's
// users, since it was last reset. Reading one may ask the firmware, so no link's thread does it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "datapath/base/file_descriptor.h"

namespace ipoib::verbs {

class PortCounters {
 public:
  enum class Kind {
    // The cable or the link is at fault.
    kLink,
    // A packet found no receive buffer, here or at a peer.
    kNoBuffer,
    kOther
  };
  struct Source {
    // As `ipoibctl stats` has it.
    std::string_view key;
    std::string_view file;
    Kind kind;
  };
  struct Reading {
    std::string_view key;
    uint64_t value;
  };

  static const std::vector<Source>& sources();

  // `hca` is DEVICE/PORT. It goes on working when the device is renamed. A soft fabric has none.
  explicit PortCounters(std::string_view hca, const std::string& sysfs = "/sys/class/infiniband");

  // Those that the port's driver has.
  std::vector<Reading> read() const;

 private:
  FileDescriptor device_;
  std::string port_;
};

}  // namespace ipoib::verbs
