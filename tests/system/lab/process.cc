#include "tests/system/lab/process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <grp.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <fstream>
#include <iterator>
#include <sstream>
#include <thread>

#include "datapath/base/error.h"
#include "netif/host/tap/network_namespace.h"

namespace ipoib::lab {
namespace {

bool become(const Launch& launch) {
  for (const int capability : launch.without) {
    if (::prctl(PR_CAPBSET_DROP, capability) != 0) return false;
  }
  if (launch.user == 0) return true;
  if (::prctl(PR_SET_KEEPCAPS, 1) != 0 || ::setgroups(0, nullptr) != 0 ||
      ::setgid(launch.user) != 0 || ::setuid(launch.user) != 0) {
    return false;
  }
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  for (const int capability : launch.with) {
    auto& set = sets.at(CAP_TO_INDEX(capability));
    set.inheritable = set.permitted |= CAP_TO_MASK(capability);
  }
  return ::syscall(SYS_capset, &header, sets.data()) == 0 &&
         std::ranges::all_of(launch.with, [](int capability) {
           return ::prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability, 0, 0) == 0;
         });
}

void pass_on(std::vector<int> descriptors) {
  int next = STDERR_FILENO + 1;
  const int clear_of_them = next + static_cast<int>(descriptors.size());
  for (int& descriptor : descriptors)
    descriptor = ::fcntl(descriptor, F_DUPFD_CLOEXEC, clear_of_them);
  for (const int descriptor : descriptors) ::dup2(descriptor, next++);
}

std::string contents_of(const FileDescriptor& file) {
  return read_file(fmt::format("/proc/self/fd/{}", file.get()));
}

}  // namespace

bool eventually(const std::function<bool()>& condition, Duration limit) {
  const TimePoint give_up_at = std::chrono::steady_clock::now() + limit;
  for (unsigned attempts = 1; !condition(); ++attempts) {
    if (std::chrono::steady_clock::now() >= give_up_at) return condition();
    std::this_thread::sleep_for(backoff(attempts, 250us, 10ms));
  }
  return true;
}

bool settles(const std::function<uint64_t()>& count, Duration quiet) {
  return eventually([&] {
    const uint64_t before = count();
    return !eventually([&] { return count() != before; }, quiet);
  });
}

std::string read_file(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

Words split(const std::string& line) {
  std::istringstream stream(line);
  return {std::istream_iterator<std::string>(stream), {}};
}

char state_of(pid_t process) {
  const std::string line = read_file(fmt::format("/proc/{}/stat", process));
  return line.empty() ? 'X' : line.at(line.rfind(')') + 2);
}

int exit_status_of(int wait_status) {
  return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 128 + WTERMSIG(wait_status);
}

// Its output goes to files in memory, which never fill up as a pipe would.
Process::Process(Words command, const Launch& launch)
    : program_(command.at(0)),
      out_(::memfd_create("out", MFD_CLOEXEC)),
      err_(::memfd_create("err", MFD_CLOEXEC)) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  const NamespaceVisit visit(launch.netns.empty() ? NetworkNamespace::current()
                                                  : NetworkNamespace::named(launch.netns));
  id_ = ::fork();
  if (id_ < 0) throw_system_error(errno, "start " + program_);
  if (id_ > 0) return;
  ::dup2(out_.get(), STDOUT_FILENO);
  ::dup2(err_.get(), STDERR_FILENO);
  pass_on(launch.descriptors);
  if (become(launch)) ::execvp(arguments[0], arguments.data());
  std::perror(arguments[0]);
  ::_exit(127);
}

Process::~Process() {
  if (has_ended()) return;
  ::kill(id_, SIGKILL);
  ::waitpid(id_, nullptr, 0);
}

pid_t Process::helper_id() const {
  const Words children = split(read_file(fmt::format("/proc/{0}/task/{0}/children", id_)));
  if (children.size() != 1)
    throw Error(fmt::format("{} has {} children", program_, children.size()));
  return std::stoi(children.front());
}

bool Process::has_ended() {
  if (int status = 0; !status_ && ::waitpid(id_, &status, WNOHANG) == id_) {
    status_ = exit_status_of(status);
  }
  return status_.has_value();
}

std::string Process::out() const { return contents_of(out_); }
std::string Process::err() const { return contents_of(err_); }

Duration Process::cpu_time() const {
  clockid_t clock{};
  timespec used{};
  if (::clock_getcpuclockid(id_, &clock) != 0 || ::clock_gettime(clock, &used) != 0) {
    throw Error(program_ + " has ended");
  }
  return std::chrono::seconds(used.tv_sec) + Duration(used.tv_nsec);
}

Result Process::wait(Duration limit) {
  if (!eventually([this] { return has_ended(); }, limit)) {
    throw Error(fmt::format("{} does not end. It wrote:\n{}{}", program_, out(), err()));
  }
  return {*status_, out(), err()};
}

Result Process::stop(int signal) {
  if (!has_ended()) {
    ::kill(id_, signal);
    resume();
  }
  return wait();
}

void Process::pause() const {
  if (!status_) ::kill(id_, SIGSTOP);
  if (!eventually([this] { return state_of(id_) == 'T'; })) throw Error(program_ + " runs on");
}

void Process::resume() const {
  if (!status_) ::kill(id_, SIGCONT);
}

std::string must_run(const Words& command, const Launch& launch) {
  const Result result = run(command, launch);
  if (result.status != 0) {
    throw Error(fmt::format("`{}` ended with status {}: {}{}", fmt::join(command, " "),
                            result.status, result.out, result.err));
  }
  return result.out;
}

}  // namespace ipoib::lab
