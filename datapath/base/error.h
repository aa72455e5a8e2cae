// The exception types, for set-up and administration. The packet path never throws.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace ipoib {

// The values are the exit statuses of ip(8), and so of our programs.
enum class ExitCode { kUsage = 1, kOperation = 2 };

class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, ExitCode code = ExitCode::kOperation)
      : std::runtime_error(message), code_(code) {}

  int exit_status() const { return static_cast<int>(code_); }

 private:
  ExitCode code_;
};

// A lack of descriptors or memory, which may pass. The same work is worth trying again.
class Shortage : public Error {
 public:
  using Error::Error;
};

bool is_shortage(int error_number);

// Throws "cannot ACTION: STRERROR; REMEDY", as a Shortage if it is one.
[[noreturn]] void throw_system_error(int error_number, std::string_view action,
                                     std::string_view remedy = {});

std::string describe_errno(int error_number);

// Escapes all but printable ASCII, so that text from outside cannot steer a terminal or forge a
// line of the log.
std::string printable(std::string_view text);

}  // namespace ipoib
