// Each thing that a user can set, described once for the command line, the configuration file and
// --help. Stored files and scripts rely on these names, so none is ever changed or removed.
#pragma once

#include <span>

#include "tools/ipoibd/options.h"

namespace ipoib {

struct Setting {
  using Texts = std::vector<std::string>;

  // A flag has no value on the command line. A choice has any letter case in a file. A list may be
  // repeated.
  enum class Form { kValue, kFlag, kChoice, kList };

  std::string_view option;
  std::string_view key;
  Form form = Form::kValue;
  bool is_reloadable = false;
  std::string_view value_name{};
  std::string_view help;
  // What a value must be, to follow "is not".
  std::string_view expected;
  // False for a bad value. Throws Error for one that has two readings, starting with the value.
  bool (*read)(Options&, const std::string&);
  // What read() must be given to arrive at these options.
  Texts (*write)(const Options&);
};

std::span<const Setting> all_settings();

std::string to_lower_case(std::string_view text);

}  // namespace ipoib
