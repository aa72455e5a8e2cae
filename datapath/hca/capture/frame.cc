#include "datapath/hca/capture/frame.h"

namespace ipoib::capture {
namespace {

constexpr uint8_t kNextIsBth = 2;
constexpr uint8_t kNextIsGrh = 3;
constexpr uint8_t kRcSendOnly = 0x04;
constexpr uint8_t kUdSendOnly = 0x64;
constexpr size_t kInvariantCrcSize = 4;
constexpr size_t kVariantCrcSize = 2;
// The LRH has 11 bits for a packet's length, in words.
constexpr size_t kMostWords = 0x7ff;

}  // namespace

Framing::Framing(const Envelope& envelope, size_t payload_size)
    : padding_(round_up(payload_size, 4) - payload_size) {
  const size_t bth_at = kLrhSize + (envelope.grh ? kGrhSize : 0);
  headers_size_ = bth_at + kBthSize + (envelope.is_datagram ? kDethSize : 0);
  const size_t words = (headers_size_ + payload_size + padding_ + kInvariantCrcSize) / 4;

  const MutableBytes lrh = headers_;
  store8(lrh, 1, unsigned{envelope.service_level} << 4U | (envelope.grh ? kNextIsGrh : kNextIsBth));
  store16(lrh, 2, raw(envelope.destination));
  store16(lrh, 4, std::min(words, kMostWords));
  store16(lrh, 6, raw(envelope.source));
  if (envelope.grh) envelope.grh->write(lrh.subspan(kLrhSize), payload_size);

  const MutableBytes bth = lrh.subspan(bth_at);
  store8(bth, 0, envelope.is_datagram ? kUdSendOnly : kRcSendOnly);
  store8(bth, 1, padding_ << 4U);
  store16(bth, 2, raw(envelope.pkey));
  store24(bth, 5, raw(envelope.destination_qpn));
  store24(bth, 9, envelope.psn);
  if (!envelope.is_datagram) return;

  const MutableBytes deth = bth.subspan(kBthSize);
  store32(deth, 0, envelope.qkey);
  store24(deth, 5, raw(envelope.source_qpn));
}

Bytes Framing::trailer() const {
  static constexpr std::array<uint8_t, 3 + kInvariantCrcSize + kVariantCrcSize> kZeros{};
  return Bytes(kZeros).first(padding_ + kInvariantCrcSize + kVariantCrcSize);
}

}  // namespace ipoib::capture
