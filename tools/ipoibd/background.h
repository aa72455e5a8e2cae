// Running in the background. The process that the user started stays until the daemon has told it
// how the start went, and then ends in that way.
#pragma once

#include "datapath/base/file_descriptor.h"
#include "tools/control/protocol.h"

namespace ipoib {

class StartReport {
 public:
  // For a daemon in the foreground, which has nobody to tell.
  StartReport() = default;

  // Forks. The daemon gets a report to send. The first process gets nothing once the daemon has
  // sent success, and throws the daemon's error otherwise.
  static std::optional<StartReport> detach();

  bool is_awaited() const { return static_cast<bool>(pipe_); }
  // Only the first is sent.
  void send(const control::Reply& outcome) { write(kGoesOn, outcome); }
  // The first process then waits for the daemon to end, so that its caller finds nothing left.
  void send_last_words(const control::Reply& outcome) { write(kEnds, outcome); }

 private:
  // The first byte on the pipe.
  static constexpr char kGoesOn = '+';
  static constexpr char kEnds = '-';

  explicit StartReport(FileDescriptor pipe) : pipe_(std::move(pipe)) {}

  static void await_outcome(const FileDescriptor& pipe, pid_t daemon);
  void write(char fate, const control::Reply& outcome);

  FileDescriptor pipe_;
};

}  // namespace ipoib
