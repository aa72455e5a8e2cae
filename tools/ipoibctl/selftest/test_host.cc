#include "tools/ipoibctl/selftest/test_host.h"

#include <fmt/format.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <random>
#include <sstream>
#include <thread>

#include "datapath/base/error.h"
#include "datapath/base/number.h"
#include "datapath/os/clock.h"
#include "tools/ipoibctl/launch.h"

namespace ipoib::selftest {
namespace {

constexpr size_t kMostLogLines = 40;
constexpr int kSignalled = 128;

void check(long result, std::string_view action) {
  if (result < 0) throw_system_error(errno, action, "run it as root");
}

// As `ip netns add` does, but the host makes no address, and takes none from the fabric's routers.
void name_and_isolate(const NetworkNamespace& place, const std::string& name) {
  const std::string path = "/run/netns/" + name;
  const NamespaceVisit visit(place);
  check(::mknod(path.c_str(), S_IFREG, 0), "name a network namespace");
  check(::mount("/proc/thread-self/ns/net", path.c_str(), nullptr, MS_BIND, nullptr),
        "name a network namespace");
  for (const auto& [setting, value] :
       {std::pair{"accept_ra", 0}, {"accept_dad", 0}, {"disable_ipv6", 0}, {"addr_gen_mode", 1}}) {
    const std::string file = fmt::format("/proc/sys/net/ipv6/conf/default/{}", setting);
    // A kernel without IPv6 has none of them.
    if (!(std::ofstream(file) << value << std::flush) && errno != ENOENT)
      check(-1, "write " + file);
  }
}

[[noreturn]] void become_child(const std::vector<std::string>& words, int log, pid_t parent) {
  ::prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (::getppid() != parent) ::_exit(0);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) ::dup2(log, stream);
  try {
    exec_daemon(words);
  } catch (const Error& error) {
    fmt::print(stderr, "ipoibd: {}\n", error.what());
  }
  ::_exit(static_cast<int>(ExitCode::kOperation));
}

// /proc/net/snmp has a line of names, and then one of values, for each protocol.
uint64_t ipv4_checksum_errors() {
  std::ifstream file("/proc/thread-self/net/snmp");
  uint64_t sum = 0;
  for (std::string names, values; std::getline(file, names) && std::getline(file, values);) {
    std::istringstream each_name(names);
    std::istringstream each_value(values);
    for (std::string name, value; each_name >> name && each_value >> value;) {
      if (name == "InCsumErrors" || name == "InHdrErrors")
        sum += parse_number<uint64_t>(value).value_or(0);
    }
  }
  return sum;
}

uint64_t ipv6_checksum_errors() {
  std::ifstream file("/proc/thread-self/net/snmp6");
  uint64_t sum = 0;
  uint64_t value = 0;
  for (std::string name; file >> name >> value;) sum += name.ends_with("CsumErrors") ? value : 0;
  return sum;
}

}  // namespace

void make_run_private() {
  constexpr std::string_view kAction = "make namespaces";
  check(::unshare(CLONE_NEWNS), kAction);
  check(::mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr), kAction);
  check(::mount("tmpfs", "/run", "tmpfs", MS_NOSUID | MS_NODEV, "mode=755"), kAction);
  check(::mkdir("/run/netns", S_IRWXU), kAction);
  ::setenv("IPOIB_RUNTIME_DIR", "/run/ipoib", 1);
}

TestHost::TestHost(std::vector<std::string> daemon_options)
    : place_(NetworkNamespace::make_empty()), log_(::memfd_create("log", MFD_CLOEXEC)) {
  if (!log_) throw_system_error(errno, "keep a daemon's log");
  // The interface's MAC comes from this name, and must differ from any other self-test's.
  const std::string name = fmt::format("selftest-{:08x}", std::random_device()());
  name_and_isolate(place_, name);
  daemon_options.insert(daemon_options.begin(), {kInterface, "--netns", name});
  const pid_t parent = ::getpid();
  daemon_ = ::fork();
  if (daemon_ < 0) throw_system_error(errno, "start a daemon");
  if (daemon_ == 0) become_child(daemon_options, log_.get(), parent);
}

uint64_t TestHost::checksum_errors() const {
  const NamespaceVisit visit(place_);
  return ipv4_checksum_errors() + ipv6_checksum_errors();
}

std::vector<std::string> TestHost::log() const {
  std::vector<std::string> lines;
  std::ifstream file(fmt::format("/proc/self/fd/{}", log_.get()));
  for (std::string line; std::getline(file, line);) {
    if (lines.size() == kMostLogLines) lines.erase(lines.begin() + kMostLogLines / 2);
    lines.push_back(line);
  }
  return lines;
}

std::optional<int> TestHost::exit_status() {
  int status = 0;
  if (!exit_status_ && ::waitpid(daemon_, &status, WNOHANG) != 0)
    exit_status_ = WIFEXITED(status) ? WEXITSTATUS(status) : kSignalled + WTERMSIG(status);
  return exit_status_;
}

int TestHost::stop() {
  if (!exit_status()) {
    for (const int signal : {SIGTERM, SIGCONT}) ::kill(daemon_, signal);
  }
  for (const TimePoint end = clock_now() + kStopLimit; clock_now() < end;) {
    if (const auto status = exit_status()) return *status;
    std::this_thread::sleep_for(5ms);
  }
  // No waiting for this one: it may be stuck in the adapter's driver.
  ::kill(daemon_, SIGKILL);
  return exit_status_.emplace(kSignalled + SIGKILL);
}

}  // namespace ipoib::selftest
