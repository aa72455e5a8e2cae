// Which interfaces the user has asked about.
#pragma once

#include <optional>
#include <string>

namespace ipoib {

struct Selection {
  // With none, every interface.
  std::optional<std::string> name;
  bool has_all_namespaces = false;
};

}  // namespace ipoib
