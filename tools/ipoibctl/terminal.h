// Standard output as people see it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace ipoib {

// Throws Error if it cannot be written.
void print(std::string_view text);

// Whether standard output is a terminal that takes escape sequences.
bool is_terminal();

// The values are those of ECMA-48.
enum class Style { kBold = 1, kFaint = 2, kRed = 31, kGreen = 32 };
// The text as it is, unless we are on a terminal and NO_COLOR is not set.
std::string paint(Style style, std::string_view text);

// In columns, of printable ASCII that may be painted.
size_t width_of(std::string_view text);

using Row = std::vector<std::string>;
// Cells are printable ASCII, perhaps painted. From `first_number` on, columns keep to the right.
std::string align(const std::vector<Row>& rows, size_t first_number = SIZE_MAX);

// With up to three digits and an SI prefix: "9.41 G" for 9.41e9, and "12 " for 12.
std::string with_prefix(double amount);

// As one word of a command line that the user may paste.
std::string shell_word(std::string_view text);

}  // namespace ipoib
