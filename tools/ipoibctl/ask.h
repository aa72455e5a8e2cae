// The daemons' reports, checked for their shape. Failures throw Error.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

namespace ipoib {

namespace control {
class Client;
}

using Json = nlohmann::ordered_json;

// For a command whose reply is one object.
Json ask(const std::string& name, std::string_view command);
// For one whose reply is an array of objects.
Json ask_rows(const std::string& name, std::string_view command);
// The same two, of a daemon that may be in another namespace.
Json ask(control::Client daemon, std::string_view command);
Json ask_rows(control::Client daemon, std::string_view command);

// That interface, or else all that have a daemon.
std::vector<std::string> interfaces_meant_by(const std::optional<std::string>& name);

}  // namespace ipoib
