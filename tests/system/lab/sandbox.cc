#include "tests/system/lab/sandbox.h"

#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <cerrno>
#include <filesystem>
#include <fstream>

#include "datapath/base/check.h"
#include "datapath/base/error.h"
#include "tests/system/lab/process.h"

namespace ipoib::lab {
namespace {

bool is_inside = false;

void mount_at(const std::string& path, const char* source, const char* type, unsigned long flags) {
  if (::mount(source, path.c_str(), type, flags, nullptr) != 0) {
    throw_system_error(errno, "mount " + path + " for the tests");
  }
}

[[noreturn]] void end_as(pid_t child) {
  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  ::_exit(exit_status_of(status));
}

}  // namespace

void enter_sandbox() {
  if (is_inside) return;
  if (::geteuid() != 0) {
    throw Error("these tests make network namespaces and interfaces; run them with sudo tests/run");
  }
  if (::unshare(CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET) != 0) {
    throw_system_error(errno, "make namespaces", "a container needs CAP_SYS_ADMIN for these tests");
  }
  const pid_t child = ::fork();
  if (child < 0) throw_system_error(errno, "fork");
  if (child > 0) end_as(child);

  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::umask(022);
  mount_at("/", nullptr, nullptr, MS_REC | MS_PRIVATE);
  mount_at("/proc", "proc", "proc", 0);
  mount_at("/dev/shm", "tmpfs", "tmpfs", 0);
  std::filesystem::create_directories("/run/netns");
  mount_at("/run/netns", "tmpfs", "tmpfs", 0);
  // Daemons in the background would write to the machine's log.
  if (std::filesystem::exists("/dev/log")) mount_at("/dev/log", "/dev/null", nullptr, MS_BIND);
  is_inside = true;
}

std::vector<pid_t> living_descendants() {
  IPOIB_CHECK(is_inside);
  std::vector<pid_t> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    if (std::isdigit(entry.path().filename().string().front()) == 0) continue;
    const pid_t id = std::stoi(entry.path().filename());
    if (id != ::getpid() && is_alive(state_of(id))) found.push_back(id);
  }
  return found;
}

}  // namespace ipoib::lab
