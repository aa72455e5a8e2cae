// Assertions about our own logic. They stay in release builds, so outside input must never
// be able to trip one.
#pragma once

namespace ipoib {

[[noreturn]] void check_failed(const char* condition, const char* file, int line);

}  // namespace ipoib

#define IPOIB_CHECK(condition) \
  ((condition) ? static_cast<void>(0) : ::ipoib::check_failed(#condition, __FILE__, __LINE__))
