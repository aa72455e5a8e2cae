#include "datapath/wire/identifiers.h"

#include <fmt/format.h>

#include "datapath/base/error.h"
#include "datapath/base/number.h"
#include "datapath/wire/ip_address.h"

namespace ipoib {
namespace {

constexpr uint8_t kFlagRc = 0x80;

bool strip_hex_prefix(std::string_view& text) {
  if (!text.starts_with("0x") && !text.starts_with("0X")) return false;
  text.remove_prefix(2);
  return true;
}

// Whether the text is 16 digits with a colon after every `group` of them.
bool is_grouped(std::string_view text, size_t group) {
  for (size_t at = 0; at < text.size(); ++at) {
    if ((text[at] == ':') != (at % (group + 1) == group)) return false;
  }
  return text.size() == 16 + 16 / group - 1;
}

std::optional<Pkey> parse_key_in_base(std::string_view digits, int base) {
  const auto value = parse_number<uint16_t>(digits, base);
  if (!value || partition_of(Pkey{*value}) == 0) return std::nullopt;
  return Pkey{*value};
}

std::string describe_reading(std::optional<Pkey> key) {
  return key ? fmt::format("{0} (write {0} or {1})", raw(*key), to_string(*key)) : "no key";
}

}  // namespace

double decode_rate(unsigned code) {
  static constexpr std::array<double, 25> kRates = {0,   0,   2.5, 10,  30,  5,   20,  40,  60,
                                                    80,  120, 14,  56,  112, 168, 25,  100, 200,
                                                    300, 28,  50,  400, 600, 800, 1200};
  return code < kRates.size() ? kRates[code] : 0;
}

Gid Gid::of_port(Guid guid) {
  Gid gid{{0xfe, 0x80}};
  store64(gid.bytes, 8, raw(guid));
  return gid;
}

LinkAddress LinkAddress::parse(Bytes bytes, size_t at) {
  return {.id = {Qpn{load24(bytes, at + 1)}, Gid{load_array<16>(bytes, at + 4)}},
          .accepts_rc = (bytes[at] & kFlagRc) != 0};
}

std::array<uint8_t, LinkAddress::kSize> LinkAddress::bytes() const {
  std::array<uint8_t, kSize> encoded{};
  encoded[0] = accepts_rc ? kFlagRc : 0;
  store24(encoded, 1, raw(id.qpn));
  store_bytes(encoded, 4, id.gid.bytes);
  return encoded;
}

bool LinkAddress::names_an_interface() const {
  return raw(id.qpn) > 1 && id.qpn != kMulticastQpn && !id.gid.is_multicast() && id.gid != Gid{};
}

std::string to_string(const Gid& gid) { return to_string(IpAddress::v6(gid.bytes)); }
std::string to_string(Guid guid) { return fmt::format("{:#018x}", raw(guid)); }
std::string to_string(Pkey pkey) { return fmt::format("{:#06x}", raw(pkey)); }
std::string to_string(const LinkAddress& address) { return to_colon_hex(address.bytes()); }

std::string to_string(const PeerId& peer) {
  return fmt::format("{} QPN {:#08x}", to_string(peer.gid), raw(peer.qpn));
}

std::string to_colon_hex(Bytes bytes) {
  std::string text;
  for (const uint8_t byte : bytes) text += fmt::format("{}{:02x}", text.empty() ? "" : ":", byte);
  return text;
}

std::optional<Guid> parse_guid(std::string_view text) {
  strip_hex_prefix(text);
  std::string digits(text);
  if (is_grouped(text, 4) || is_grouped(text, 2)) std::erase(digits, ':');
  const auto value = parse_number<uint64_t>(digits, 16);
  if (!value || *value == 0) return std::nullopt;
  return Guid{*value};
}

std::optional<Pkey> parse_pkey(std::string_view text) {
  const bool is_hex = strip_hex_prefix(text);
  const auto key = parse_key_in_base(text, is_hex ? 16 : 10);
  // systemd reads a key with strtoul() in base 0, where a leading zero means octal. So it has no
  // reading of 0009, which leaves ours as the only one.
  const bool may_be_octal =
      !is_hex && text.starts_with('0') && text.find_first_of("89") == std::string_view::npos;
  if (const auto octal = may_be_octal ? parse_key_in_base(text, 8) : key; octal != key) {
    throw Error(fmt::format("'{}' is ambiguous: in octal, as systemd reads it, "
                            "it is {}, and in decimal it is {}",
                            text, describe_reading(octal), describe_reading(key)),
                ExitCode::kUsage);
  }
  return key ? std::optional(full_member(*key)) : std::nullopt;
}

}  // namespace ipoib
