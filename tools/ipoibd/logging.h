// Where the daemon's log goes. A thread of its own writes it, so a full pipe or a slow syslog
// costs lines, never packets.
#pragma once

#include "tools/ipoibd/broker.h"

namespace ipoib {

class Logging {
 public:
  // Past this many in a second, lines are counted instead.
  static constexpr unsigned kLinesPerSecond = 50;

  Logging(const Options& options, const Broker& broker);
  Logging(const Logging&) = delete;
  Logging& operator=(const Logging&) = delete;
  // Writes what is still queued.
  ~Logging();
};

// Why the program ends, on standard error. It needs no Logging.
void print_last_words(const std::string& message);

}  // namespace ipoib
