// Keeps memif's secret= out of errors and the log. It needs no DPDK.
#pragma once

#include <algorithm>
#include <string>

#include "datapath/base/error.h"

namespace ipoib::dpdk {

// printable(), for text that may hold a device string. As DPDK reads it, a value may have spaces,
// and commas too inside brackets. So some of what follows a secret may be hidden with it.
inline std::string printable_without_secrets(std::string_view text) {
  constexpr std::string_view kKey = "secret=";
  std::string shown;
  for (size_t at = text.find(kKey); at != std::string_view::npos; at = text.find(kKey)) {
    shown.append(text.substr(0, at)).append(kKey).append("***");
    text.remove_prefix(at + kKey.size());
    size_t end = text.find_first_of(",[");
    while (end < text.size() && text[end] == '[') {
      end = text.find_first_of(",[", text.find(']', end));
    }
    text.remove_prefix(std::min(end, text.size()));
  }
  return printable(shown.append(text));
}

}  // namespace ipoib::dpdk
