#include "tools/ipoibd/logging.h"

#include <spdlog/async_logger.h>
#include <spdlog/details/null_mutex.h>
#include <spdlog/details/thread_pool.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <sys/stat.h>
#include <syslog.h>
#include <systemd/sd-daemon.h>

#include <mutex>

#include "datapath/os/poller.h"

namespace ipoib {
namespace {

constexpr size_t kQueuedLines = 256;

spdlog::level::level_enum to_spdlog(log::Level level) {
  switch (level) {
    case log::Level::kDebug: return spdlog::level::debug;
    case log::Level::kInfo: return spdlog::level::info;
    case log::Level::kWarning: break;
  }
  return spdlog::level::warn;
}

// The test of systemd.exec(5), since a process may inherit the variable and not the stream.
bool writes_to_journal() {
  const char* stream = ::secure_getenv("JOURNAL_STREAM");
  struct stat status{};
  return stream != nullptr && ::fstat(STDERR_FILENO, &status) == 0 &&
         stream == fmt::format("{}:{}", status.st_dev, status.st_ino);
}

std::string_view journal_priority(log::Level level) {
  switch (level) {
    case log::Level::kDebug: return SD_DEBUG;
    case log::Level::kInfo: return SD_INFO;
    case log::Level::kWarning: break;
  }
  return SD_WARNING;
}

class SyslogSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
 public:
  explicit SyslogSink(const Broker& broker) : broker_(broker) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    const int priority = message.level == spdlog::level::debug  ? LOG_DEBUG
                         : message.level == spdlog::level::info ? LOG_INFO
                                                                : LOG_WARNING;
    broker_.log(priority, fmt::format("{}: {}", message.logger_name, message.payload));
  }
  void flush_() override {}

  const Broker& broker_;
};

spdlog::sink_ptr make_sink(bool in_background, const Broker& broker) {
  if (in_background) return std::make_shared<SyslogSink>(broker);
  auto sink = std::make_shared<spdlog::sinks::stderr_sink_mt>();
  // The journal has the time and the unit.
  sink->set_pattern(writes_to_journal() ? "%v" : "%T.%e %n: %l: %v");
  return sink;
}

class Writer {
 public:
  Writer(const Options& options, const Broker& broker)
      : thread_(std::make_shared<spdlog::details::thread_pool>(kQueuedLines, 1)),
        logger_(std::make_shared<spdlog::async_logger>(
            options.name, make_sink(options.in_background, broker), thread_,
            spdlog::async_overflow_policy::overrun_oldest)) {
    logger_->set_level(spdlog::level::debug);
  }
  // The thread ends before its logger does. Otherwise only a count inside libspdlog orders the two,
  // which ThreadSanitizer cannot see.
  ~Writer() { thread_.reset(); }

  void write(log::Level level, std::string_view line) {
    const std::scoped_lock lock(mutex_);
    if (const TimePoint now = clock_now(); now >= second_ends_at_) {
      if (lines_ > Logging::kLinesPerSecond) {
        put(log::Level::kWarning,
            fmt::format("{} lines were left out", lines_ - Logging::kLinesPerSecond));
      }
      second_ends_at_ = now + 1s;
      lines_ = 0;
    }
    if (++lines_ <= Logging::kLinesPerSecond) put(level, line);
  }

 private:
  void put(log::Level level, std::string_view line) {
    logger_->log(to_spdlog(level), "{}{}", is_for_journal_ ? journal_priority(level) : "", line);
  }

  bool is_for_journal_ = writes_to_journal();
  std::shared_ptr<spdlog::details::thread_pool> thread_;
  std::shared_ptr<spdlog::async_logger> logger_;
  std::mutex mutex_;
  TimePoint second_ends_at_{};
  unsigned lines_ = 0;
};

}  // namespace

Logging::Logging(const Options& options, const Broker& broker) {
  log::set_sink([writer = std::make_shared<Writer>(options, broker)](
                    log::Level level, std::string_view line) { writer->write(level, line); },
                options.log_level);
}

Logging::~Logging() { log::set_sink({}, log::Level::kWarning); }

void print_last_words(const std::string& message) {
  std::fprintf(stderr, "%sipoibd: %s\n", writes_to_journal() ? SD_ERR : "", message.c_str());
}

}  // namespace ipoib
