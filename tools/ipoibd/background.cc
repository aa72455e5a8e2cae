#include "tools/ipoibd/background.h"

#include <fcntl.h>
#include <sys/wait.h>

#include <cerrno>

#include "datapath/base/error.h"

namespace ipoib {
namespace {

constexpr std::string_view kAction = "start in the background";

// Whoever reads the first process's output must see it end.
void let_go_of_caller(int kept) {
  const int nowhere = ::open("/dev/null", O_RDWR);
  if (nowhere < 0 || ::setsid() < 0 || ::chdir("/") != 0) throw_system_error(errno, kAction);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) ::dup2(nowhere, stream);
  ::close_range(STDERR_FILENO + 1, kept - 1, 0);
  ::close_range(kept + 1, ~0U, 0);
}

}  // namespace

std::optional<StartReport> StartReport::detach() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw_system_error(errno, kAction);
  FileDescriptor from_daemon(ends[0]);
  FileDescriptor to_caller(ends[1]);
  const pid_t daemon = ::fork();
  if (daemon < 0) throw_system_error(errno, kAction);
  if (daemon > 0) {
    to_caller = {};
    await_outcome(from_daemon, daemon);
    return std::nullopt;
  }
  from_daemon = {};
  let_go_of_caller(to_caller.get());
  return StartReport(std::move(to_caller));
}

void StartReport::await_outcome(const FileDescriptor& pipe, pid_t daemon) {
  std::string line;
  std::array<char, 512> buffer{};
  for (ssize_t size = 0; (size = ::read(pipe.get(), buffer.data(), buffer.size())) > 0;) {
    line.append(buffer.data(), static_cast<size_t>(size));
  }
  if (!line.starts_with(kGoesOn)) ::waitpid(daemon, nullptr, 0);
  const auto outcome = control::Reply::parse(line.erase(0, 1));
  if (!outcome) throw Error("the daemon ended while starting; run it in the foreground to see why");
  if (outcome->status != 0) throw Error(outcome->body, static_cast<ExitCode>(outcome->status));
}

void StartReport::write(char fate, const control::Reply& outcome) {
  const FileDescriptor pipe = std::move(pipe_);
  const std::string line = fate + outcome.encode();
  // If the caller has gone, nobody wants to know.
  if (pipe) std::ignore = ::write(pipe.get(), line.data(), line.size());
}

}  // namespace ipoib
