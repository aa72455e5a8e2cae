// Log lines about changes of state. The program installs a sink before it starts any thread;
// without one, lines are discarded.
#pragma once

#include <fmt/format.h>

#include <functional>
#include <string_view>
#include <utility>

namespace ipoib::log {

enum class Level { kDebug, kInfo, kWarning };

using Sink = std::function<void(Level, std::string_view)>;

void set_sink(Sink sink, Level threshold);
// From now on the calling thread's lines go there instead. `sink` must outlive the thread.
void set_thread_sink(const Sink& sink);
// From any thread.
void set_threshold(Level threshold);
bool is_enabled(Level level);
void write(Level level, std::string_view line);

// Out of line, so that the formatting code stays out of its callers' loops.
template <typename... Arguments>
[[gnu::noinline]] void write_formatted(Level level, fmt::format_string<Arguments...> format,
                                       Arguments&&... arguments) {
  if (is_enabled(level)) write(level, fmt::format(format, std::forward<Arguments>(arguments)...));
}

template <typename... Arguments>
void debug(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  write_formatted(Level::kDebug, format, std::forward<Arguments>(arguments)...);
}

template <typename... Arguments>
void info(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  write_formatted(Level::kInfo, format, std::forward<Arguments>(arguments)...);
}

template <typename... Arguments>
void warning(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  write_formatted(Level::kWarning, format, std::forward<Arguments>(arguments)...);
}

}  // namespace ipoib::log
