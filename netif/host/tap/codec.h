// Turns the messages between the daemon and its helper into bytes and back. Both are one program,
// so numbers keep the machine's byte order. A struct lists its members with fields().
#pragma once

#include <cstring>
#include <optional>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "datapath/base/error.h"
#include "datapath/wire/ethernet.h"
#include "datapath/wire/identifiers.h"

namespace ipoib {

inline auto fields(Mac& mac) { return std::tie(mac.bytes); }

}  // namespace ipoib

namespace ipoib::codec {

template <typename Value>
inline constexpr bool kIsNumber = std::is_integral_v<Value> || std::is_same_v<Value, Guid>;

class Writer {
 public:
  std::string bytes;

  template <typename Value>
  void put(Value& value) {
    if constexpr (std::is_empty_v<Value>) {
    } else if constexpr (kIsNumber<Value>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else if constexpr (requires { value.has_value(); }) {
      put_number(value.has_value());
      if (value) put(*value);
    } else if constexpr (std::ranges::range<Value>) {
      if constexpr (requires { value.clear(); }) put_number(static_cast<uint32_t>(value.size()));
      for (auto& element : value) put(element);
    } else {
      std::apply([this](auto&... members) { (this->put(members), ...); }, fields(value));
    }
  }
  void put(IpAddress& address) {
    put_number(address.is_v6());
    for (const uint8_t byte : address.bytes()) put_number(byte);
  }
  void put(IpPrefix& prefix) {
    put(prefix.address);
    put_number(static_cast<uint8_t>(prefix.length));
  }
  void put_number(auto number) { put(number); }
};

// Throws Error for bytes that Writer cannot have made.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  static void require(bool condition) {
    if (!condition) throw Error("a message to or from the helper is malformed");
  }
  bool is_at_end() const { return rest_.empty(); }

  template <typename Value>
  Value next() {
    Value value{};
    get(value);
    return value;
  }

  template <typename Value>
  void get(Value& value) {
    if constexpr (std::is_empty_v<Value>) {
    } else if constexpr (kIsNumber<Value>) {
      require(rest_.size() >= sizeof value);
      rest_.copy(reinterpret_cast<char*>(&value), sizeof value);
      rest_.remove_prefix(sizeof value);
    } else if constexpr (requires { value.has_value(); }) {
      if (next<bool>()) value = next<typename Value::value_type>();
    } else if constexpr (requires { value.clear(); }) {
      // Each element takes at least a byte, so the message bounds the list.
      for (auto count = next<uint32_t>(); count > 0; --count) {
        value.push_back(next<typename Value::value_type>());
      }
    } else if constexpr (std::ranges::range<Value>) {
      for (auto& element : value) get(element);
    } else {
      std::apply([this](auto&... members) { (this->get(members), ...); }, fields(value));
    }
  }
  void get(bool& value) {
    const auto byte = next<uint8_t>();
    require(byte <= 1);
    value = byte == 1;
  }
  void get(IpAddress& address) {
    address = next<bool>() ? IpAddress::v6(next<std::array<uint8_t, 16>>())
                           : IpAddress::v4(next<std::array<uint8_t, 4>>());
  }
  void get(IpPrefix& prefix) {
    prefix = {next<IpAddress>(), next<uint8_t>()};
    require(prefix.length <= 8 * prefix.address.bytes().size());
  }

 private:
  std::string_view rest_;
};

// `Message` is a variant.
template <typename Message>
std::string encode(Message message) {
  Writer writer;
  writer.put_number(static_cast<uint8_t>(message.index()));
  std::visit([&](auto& alternative) { writer.put(alternative); }, message);
  return std::move(writer.bytes);
}

template <typename Message, size_t kIndex = 0>
Message read_alternative(Reader& reader, size_t index) {
  if (index == kIndex) return reader.next<std::variant_alternative_t<kIndex, Message>>();
  Reader::require(kIndex + 1 < std::variant_size_v<Message>);
  return read_alternative<Message, (kIndex + 1) % std::variant_size_v<Message>>(reader, index);
}

template <typename Message>
Message decode(std::string_view bytes) {
  Reader reader(bytes);
  auto message = read_alternative<Message>(reader, reader.next<uint8_t>());
  Reader::require(reader.is_at_end());
  return message;
}

}  // namespace ipoib::codec
