// Whether a sanitizer is built in. Its runtime needs memory and descriptors of its own, so it ends
// a process that a test leaves none.
#pragma once

#if defined(__has_feature)
#define IPOIB_HAS_FEATURE(name) __has_feature(name)
#else
#define IPOIB_HAS_FEATURE(name) 0
#endif

namespace ipoib::lab {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || \
    IPOIB_HAS_FEATURE(address_sanitizer) || IPOIB_HAS_FEATURE(thread_sanitizer)
inline constexpr bool kIsSanitized = true;
#else
inline constexpr bool kIsSanitized = false;
#endif

}  // namespace ipoib::lab
