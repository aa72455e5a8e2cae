// Building and checking packets the slow and obvious way, with none of the code under test.
#pragma once

#include <string>
#include <vector>

#include "datapath/wire/identifiers.h"
#include "datapath/wire/ip_address.h"

namespace ipoib::testing {

// A buffer has no slack, so that a sanitizer sees any read past its end.
using Buffer = std::vector<uint8_t>;

inline Buffer copy_of(Bytes bytes) { return {bytes.begin(), bytes.end()}; }
inline Buffer first_bytes(Bytes bytes, size_t count) { return copy_of(bytes.first(count)); }

// Ignores spaces, and pads with zeros up to `size`.
inline Buffer hex(std::string_view text, size_t size = 0) {
  std::string digits(text);
  std::erase(digits, ' ');
  Buffer bytes(std::max(size, digits.size() / 2));
  for (size_t at = 0; at < digits.size(); at += 2) {
    bytes.at(at / 2) = static_cast<uint8_t>(std::stoul(digits.substr(at, 2), nullptr, 16));
  }
  return bytes;
}

inline Buffer joined(std::initializer_list<Bytes> parts) {
  Buffer whole;
  for (const Bytes part : parts) whole.insert(whole.end(), part.begin(), part.end());
  return copy_of(whole);
}

inline Buffer patched(Buffer bytes, size_t at, std::string_view replacement) {
  for (const uint8_t byte : hex(replacement)) bytes.at(at++) = byte;
  return bytes;
}

inline Buffer noise(size_t size, uint64_t seed = 1) {
  Random random(seed);
  Buffer bytes(size);
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random.next());
  return bytes;
}

inline IpAddress ip(const std::string& text) { return IpAddress::parse(text).value(); }
inline Gid gid(const std::string& text) { return {load_array<16>(ip(text).bytes(), 0)}; }

// RFC 1071, a byte at a time.
inline uint16_t plain_sum(Bytes bytes) {
  uint32_t sum = 0;
  bool is_high = true;
  for (const uint8_t byte : bytes) {
    sum += is_high ? byte * 256U : byte;
    if (sum > 0xffff) sum -= 0xffff;
    is_high = !is_high;
  }
  return static_cast<uint16_t>(sum);
}

inline bool is_ipv6(Bytes packet) { return packet[0] / 16 == 6; }

// Of the pseudo-header and all that follows `transport_at`.
inline uint16_t plain_transport_sum(Bytes packet, size_t transport_at, uint8_t protocol) {
  const Bytes message = packet.subspan(transport_at);
  Buffer rest = {0, protocol, 0, 0};
  store16(rest, 2, message.size());
  const Bytes addresses = is_ipv6(packet) ? packet.subspan(8, 32) : packet.subspan(12, 8);
  return plain_sum(joined({addresses, rest, message}));
}

// From 192.0.2.1 to 192.0.2.2, with ID 0xfffe and DF.
inline Buffer ipv4_packet(uint8_t protocol, Bytes payload, Bytes options = {}) {
  Buffer packet =
      joined({hex("4500 0000 fffe 4000 4000 0000 c0000201 c0000202"), options, payload});
  store8(packet, 0, 0x45 + options.size() / 4);
  store16(packet, 2, packet.size());
  packet[9] = protocol;
  store16(packet, 10, 0xffffU - plain_sum(Bytes(packet).first(20 + options.size())));
  return packet;
}

// From fe80::1 to fe80::2, with hop limit 255.
inline Buffer ipv6_packet(uint8_t next_header, Bytes payload) {
  Buffer packet =
      joined({hex("60000000 0000 00ff"), ip("fe80::1").bytes(), ip("fe80::2").bytes(), payload});
  store16(packet, 4, payload.size());
  packet[6] = next_header;
  return packet;
}

// `message` has a zero checksum.
inline Buffer icmpv6_packet(Bytes message) {
  Buffer packet = ipv6_packet(58, message);
  store16(packet, 42, 0xffffU - plain_transport_sum(packet, 40, 58));
  return packet;
}

}  // namespace ipoib::testing
