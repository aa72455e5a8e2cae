// Child processes, and waiting for things to happen. Failures throw Error.
#pragma once

#include <csignal>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "datapath/base/file_descriptor.h"
#include "datapath/base/time.h"

namespace ipoib::lab {

// For anything that should happen. Only a failing test waits this long.
inline constexpr Duration kWaitLimit = 20s;
inline constexpr uid_t kNobody = 65534;

// False if the limit came first.
bool eventually(const std::function<bool()>& condition, Duration limit = kWaitLimit);
// Waits until `count` has stayed the same for that long.
bool settles(const std::function<uint64_t()>& count, Duration quiet);

std::string read_file(const std::string& path);
bool contains(std::string_view text, std::string_view part);

using Words = std::vector<std::string>;
// At spaces. There is no quoting.
Words split(const std::string& line);

// The letter that ps prints, or X for a process that has gone.
char state_of(pid_t process);
constexpr bool is_alive(char state) { return state != 'Z' && state != 'X'; }
// As a shell gives it.
int exit_status_of(int wait_status);

struct Launch {
  // A name that `ip netns` lists. Empty for the test's own.
  std::string netns{};
  uid_t user = 0;
  // Capabilities that root goes without, and that another user is given.
  std::vector<int> without{};
  std::vector<int> with{};
  // The process gets these as 3, 4 and so on.
  std::vector<int> descriptors{};
};

struct Result {
  int status = 0;
  std::string out;
  std::string err;
};

class Process {
 public:
  explicit Process(Words command, const Launch& launch = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  // Kills it, if need be.
  ~Process();

  pid_t id() const { return id_; }
  // Of a daemon: its privileged helper.
  pid_t helper_id() const;
  bool has_ended();
  // So far.
  std::string out() const;
  std::string err() const;
  Duration cpu_time() const;

  Result wait(Duration limit = kWaitLimit);
  Result stop(int signal = SIGTERM);
  // Returns once it has stopped running.
  void pause() const;
  void resume() const;

 private:
  std::string program_;
  FileDescriptor out_;
  FileDescriptor err_;
  pid_t id_ = 0;
  std::optional<int> status_;
};

inline Result run(Words command, const Launch& launch = {}) {
  return Process(std::move(command), launch).wait();
}
// Returns its output, and throws unless it succeeds.
std::string must_run(const Words& command, const Launch& launch = {});

}  // namespace ipoib::lab
