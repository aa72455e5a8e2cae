#include "tools/ipoibctl/terminal.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "datapath/base/error.h"

namespace ipoib {
namespace {

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

size_t width_of(std::string_view text) {
  size_t width = 0;
  for (bool is_in_escape = false; const char letter : text) {
    is_in_escape |= letter == '\x1b';
    if (!is_in_escape) ++width;
    if (letter == 'm') is_in_escape = false;
  }
  return width;
}

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw_system_error(errno, "write the report");
  }
}

bool is_terminal() { return ::isatty(STDOUT_FILENO) != 0 && variable("TERM") != "dumb"; }

std::string paint(Style style, std::string_view text) {
  static const bool has_colour = is_terminal() && variable("NO_COLOR").empty();
  if (!has_colour) return std::string(text);
  return fmt::format("\x1b[{}m{}\x1b[0m", static_cast<int>(style), text);
}

std::string align(const std::vector<Row>& rows, size_t first_number) {
  std::vector<size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], width_of(row[column]));
    }
  }
  std::string text;
  for (const Row& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string gap(widths[column] - width_of(row[column]), ' ');
      line += (column < first_number ? row[column] + gap : gap + row[column]) + "  ";
    }
    text += line.erase(line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

std::string with_prefix(double amount) {
  // Any more would round to four digits.
  constexpr double kLargest = 999.5;
  std::string_view prefix;
  for (const std::string_view next : {"k", "M", "G", "T"}) {
    if (amount < kLargest) break;
    amount /= 1000;
    prefix = next;
  }
  return fmt::format("{:.3g} {}", amount, prefix);
}

std::string shell_word(std::string_view text) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '.' || letter == '-' || letter == '_';
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string word = "'";
  for (const char letter : printable(text))
    word += letter == '\'' ? R"('\'')" : std::string{letter};
  return word + "'";
}

}  // namespace ipoib
