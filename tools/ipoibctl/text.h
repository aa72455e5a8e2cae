// The daemon's reports, laid out for people. Whatever a report holds is printed as plain text.
#pragma once

#include "tools/ipoibctl/ask.h"
#include "tools/ipoibctl/terminal.h"

namespace ipoib {

// `report` is what `ipoibctl --json COMMAND` prints.
std::string to_text(std::string_view command, const Json& report);
// In ASCII, whatever it holds.
std::string to_json_line(const Json& report);

// One value of an object, or "-" if it has none.
std::string cell(const Json& object, const std::string& key);

// An interface's name, as NETNS/NAME if its row says that it is in another namespace.
std::string title_of(const Json& row);

// What sets drop counters apart from the other keys of `stats`.
inline constexpr std::string_view kDropMark = "_drop_";
inline bool is_drop_counter(std::string_view key) {
  return key.find(kDropMark) != std::string_view::npos;
}

}  // namespace ipoib
