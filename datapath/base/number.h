// Numbers in text.
#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace ipoib {

// Nothing unless the whole text is one number that fits the type. `format` is an integer's base, or
// a std::chars_format.
template <typename Number, typename... Format>
std::optional<Number> parse_number(std::string_view text, Format... format) {
  Number value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, format...);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

// Nothing unless the whole text is one decimal number in that range.
template <typename Number>
std::optional<Number> parse_between(std::string_view text, Number least, Number most) {
  const auto value = parse_number<Number>(text);
  return value && *value >= least && *value <= most ? value : std::nullopt;
}

}  // namespace ipoib
