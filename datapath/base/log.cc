#include "datapath/base/log.h"

#include <atomic>

namespace ipoib::log {
namespace {

Sink installed_sink;
thread_local const Sink* thread_sink = &installed_sink;
std::atomic<Level> installed_threshold = Level::kInfo;

}  // namespace

void set_sink(Sink sink, Level threshold) {
  installed_sink = std::move(sink);
  set_threshold(threshold);
}

void set_thread_sink(const Sink& sink) { thread_sink = &sink; }

void set_threshold(Level threshold) { installed_threshold = threshold; }

void write(Level level, fmt::string_view format, fmt::format_args arguments) {
  if (installed_sink && level >= installed_threshold) {
    (*thread_sink)(level, fmt::vformat(format, arguments));
  }
}

}  // namespace ipoib::log
