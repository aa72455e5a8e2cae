// The headers that an adapter puts around a message, which verbs never shows, made again from what
// it does show (IBA 5.2).
#pragma once

#include "datapath/wire/ipoib.h"

namespace ipoib::capture {

struct Envelope {
  Lid source{};
  Lid destination{};
  uint8_t service_level = 0;
  Pkey pkey{};
  Qpn destination_qpn{};
  uint32_t psn = 0;
  bool is_datagram = true;

  // For a datagram.
  Qpn source_qpn{};
  uint32_t qkey = 0;
  std::optional<Grh> grh{};
};

// A message is one frame, also where RC would have segmented it at the path's MTU.
class Framing {
 public:
  Framing(const Envelope& envelope, size_t payload_size);

  Bytes headers() const { return Bytes(headers_).first(headers_size_); }
  // The padding, and zeros for both CRCs.
  Bytes trailer() const;

 private:
  static constexpr size_t kLrhSize = 8;
  static constexpr size_t kBthSize = 12;
  static constexpr size_t kDethSize = 8;

  std::array<uint8_t, kLrhSize + kGrhSize + kBthSize + kDethSize> headers_{};
  size_t headers_size_;
  size_t padding_;
};

}  // namespace ipoib::capture
