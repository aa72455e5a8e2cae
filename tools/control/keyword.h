// Keywords that a user may shorten, as for ip(8). One with several spellings is written
// "del|delete", and is known by the first.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace ipoib::control {

using Keywords = std::vector<std::string_view>;

// The keyword that `word` spells in full, or else all that start with it. None for an empty word.
Keywords keywords_meant_by(std::string_view word, const Keywords& keywords);

// Nothing if it means none. Throws Error, which lists them, if it could mean several.
std::optional<std::string_view> find_keyword(std::string_view word, const Keywords& keywords);

}  // namespace ipoib::control
