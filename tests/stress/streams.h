// Many TCP streams at once, driven by the calling thread. Every byte is checked as it arrives.
#pragma once

#include <limits>

#include "tests/system/lab/lab.h"
#include "tests/system/lab/sockets.h"

namespace ipoib::lab {

class Streams {
 public:
  static constexpr size_t kEndless = std::numeric_limits<size_t>::max();

  void add(const Host& from, const Host& to, const std::string& address, size_t size);

  // Sends what the sockets will take now.
  void offer();
  // Both throw Error if a stream breaks or is spoilt, or if none moves for kStallLimit.
  void finish() { carry(kEndless); }
  // Returns once each stream has ended or brought that much, with more on its way.
  void carry(size_t bytes);

 private:
  // Longer than kWaitLimit, since TCP backs off after each loss.
  static constexpr Duration kStallLimit = 60s;
  // A prime, so that no segment or buffer size hides a piece that has moved.
  static constexpr size_t kPatternSize = 1'000'003;

  struct Stream {
    TcpConnection connection;
    size_t size;
    // Where it starts in the pattern, so that one stream's bytes do not pass for another's.
    size_t origin;
    size_t sent = 0;
    size_t received = 0;
    bool has_ended = false;
  };

  // What belongs at that place in the stream, up to 64 KiB of it.
  std::string_view piece(const Stream& stream, size_t at) const;
  void send(Stream& stream) const;
  void receive(Stream& stream) const;

  std::string pattern_ = pattern(kPatternSize);
  std::vector<Stream> streams_;
};

}  // namespace ipoib::lab
