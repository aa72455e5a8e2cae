// `ipoibctl selftest`: two interfaces on one port, traffic between them, and a report to send in.
#pragma once

#include <optional>
#include <string>

namespace ipoib::selftest {

// As ipoibd's options of these names.
struct Choice {
  std::optional<std::string> hca;
  std::optional<std::string> pkey;
};

// False if a step failed.
bool run(const Choice& choice, bool wants_json);

}  // namespace ipoib::selftest
