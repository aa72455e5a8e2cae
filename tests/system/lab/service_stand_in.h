// What systemd does for a unit with Type=notify: it hears notifications, keeps the descriptor
// store, and hands that to the next process. It listens only while a test waits on it.
#pragma once

#include <map>

#include "tests/system/lab/process.h"

namespace ipoib::lab {

class ServiceStandIn {
 public:
  explicit ServiceStandIn(std::string socket_path);

  // Returns once the process has said READY=1.
  Process& start(const Words& command, Duration watchdog = 10s);
  // Returns how it ended. The store stays, as during a restart.
  Result end(int signal = SIGTERM);
  // As when the unit has stopped.
  void release_store() { store_.clear(); }

  void store(const std::string& name, FileDescriptor descriptor) {
    store_.emplace(name, std::move(descriptor));
  }
  // Gives a stored file other contents, as if another release had written it.
  void rewrite(const std::string& name, std::string_view text) const;

  bool listen_until(const std::function<bool()>& condition);
  // The last value of a variable, such as STATUS.
  std::string last(const std::string& variable) { return last_[variable]; }
  unsigned times_heard(const std::string& variable) { return times_[variable]; }
  size_t stored() const { return store_.size(); }

 private:
  bool take_message();

  std::string socket_path_;
  FileDescriptor socket_;
  std::multimap<std::string, FileDescriptor> store_;
  std::map<std::string, std::string> last_;
  std::map<std::string, unsigned> times_;
  std::optional<Process> process_;
};

}  // namespace ipoib::lab
