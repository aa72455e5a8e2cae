// A number as users write it.
#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace ipoib {

// Nothing unless the whole text is one decimal number in that range.
template <typename Number>
std::optional<Number> parse_between(std::string_view text, Number least, Number most) {
  Number value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  const bool is_valid =
      error == std::errc() && end == text.end() && value >= least && value <= most;
  return is_valid ? std::optional(value) : std::nullopt;
}

}  // namespace ipoib
