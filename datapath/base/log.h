// Log lines about changes of state. The program installs a sink before it starts any thread;
// without one, lines are discarded.
#pragma once

#include <fmt/core.h>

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
void write(Level level, fmt::string_view format, fmt::format_args arguments);

template <typename... Arguments>
void debug(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  write(Level::kDebug, format, fmt::make_format_args(arguments...));
}

template <typename... Arguments>
void info(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  write(Level::kInfo, format, fmt::make_format_args(arguments...));
}

template <typename... Arguments>
void warning(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  write(Level::kWarning, format, fmt::make_format_args(arguments...));
}

}  // namespace ipoib::log
