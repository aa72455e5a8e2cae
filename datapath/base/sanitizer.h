// Whether a sanitizer is built in. Its runtime reads /proc and the program's files, traces the
// process to look for leaks, and ends one that has no memory or descriptors left.
#pragma once

#if defined(__has_feature)
#define IPOIB_HAS_FEATURE(name) __has_feature(name)
#else
#define IPOIB_HAS_FEATURE(name) 0
#endif

namespace ipoib {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || \
    IPOIB_HAS_FEATURE(address_sanitizer) || IPOIB_HAS_FEATURE(thread_sanitizer)
inline constexpr bool kHasSanitizer = true;
#else
inline constexpr bool kHasSanitizer = false;
#endif

}  // namespace ipoib
