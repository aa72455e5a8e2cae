#include "datapath/base/error.h"

#include <fmt/format.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "datapath/base/check.h"

namespace ipoib {

void check_failed(const char* condition, const char* file, int line) {
  fmt::print(stderr, "internal error, please report it: {}:{}: {}\n", file, line, condition);
  std::abort();
}

std::string describe_errno(int error_number) {
  return std::generic_category().message(error_number);
}

bool is_shortage(int error_number) {
  return error_number == EMFILE || error_number == ENFILE || error_number == ENOMEM ||
         error_number == ENOBUFS || error_number == ENOSPC;
}

void throw_system_error(int error_number, std::string_view action, std::string_view remedy) {
  if (error_number == EMFILE || error_number == ENFILE) remedy = "raise the limit on open files";
  const std::string message = fmt::format("cannot {}: {}{}{}", action, describe_errno(error_number),
                                          remedy.empty() ? "" : "; ", remedy);
  if (is_shortage(error_number)) throw Shortage(message);
  throw Error(message);
}

std::string printable(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (letter >= ' ' && letter <= '~') {
      escaped += letter;
    } else {
      escaped += fmt::format("\\x{:02x}", static_cast<unsigned char>(letter));
    }
  }
  return escaped;
}

}  // namespace ipoib
