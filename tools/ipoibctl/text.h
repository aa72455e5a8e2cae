// The daemon's reports, laid out for people. Whatever a report holds is printed as plain text.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace ipoib {

using Json = nlohmann::ordered_json;

// `report` is what `ipoibctl --json COMMAND` prints.
std::string to_text(std::string_view command, const Json& report);

}  // namespace ipoib
