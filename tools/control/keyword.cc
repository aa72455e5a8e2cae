#include "tools/control/keyword.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "datapath/base/error.h"

namespace ipoib::control {

Keywords keywords_meant_by(std::string_view word, const Keywords& keywords) {
  Keywords meant;
  if (word.empty()) return meant;
  for (std::string_view spellings : keywords) {
    const std::string_view keyword = spellings.substr(0, spellings.find('|'));
    bool is_meant = false;
    while (!spellings.empty()) {
      const std::string_view spelling = spellings.substr(0, spellings.find('|'));
      if (spelling == word) return {keyword};
      is_meant |= spelling.starts_with(word);
      spellings.remove_prefix(std::min(spelling.size() + 1, spellings.size()));
    }
    if (is_meant) meant.push_back(keyword);
  }
  return meant;
}

std::optional<std::string_view> find_keyword(std::string_view word, const Keywords& keywords) {
  const Keywords meant = keywords_meant_by(word, keywords);
  if (meant.size() > 1) {
    throw Error(fmt::format("'{}' is ambiguous: it could be {} or {}", printable(word),
                            fmt::join(meant.begin(), meant.end() - 1, ", "), meant.back()),
                ExitCode::kUsage);
  }
  return meant.empty() ? std::nullopt : std::optional(meant.front());
}

}  // namespace ipoib::control
