// The daemons' reports, checked for their shape. Failures throw Error.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

namespace ipoib {

using Json = nlohmann::ordered_json;

// For a command whose reply is one object.
Json ask(const std::string& name, std::string_view command);
// For one whose reply is an array of objects.
Json ask_rows(const std::string& name, std::string_view command);

// That interface, or else all that have a daemon.
std::vector<std::string> interfaces_meant_by(const std::optional<std::string>& name);

// One daemon that does not answer hides none of the others. Returns the last failure, if any.
std::exception_ptr visit_each(const std::vector<std::string>& names,
                              const std::function<void(const std::string&)>& visit);

}  // namespace ipoib
