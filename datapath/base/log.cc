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

bool is_enabled(Level level) { return installed_sink && level >= installed_threshold; }

void write(Level level, std::string_view line) {
  if (is_enabled(level)) (*thread_sink)(level, line);
}

}  // namespace ipoib::log
