#include "netif/host/tap/network_namespace.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <cerrno>
#include <filesystem>
#include <set>
#include <thread>

#include "datapath/base/check.h"
#include "datapath/base/error.h"

namespace ipoib {
namespace {

constexpr const char* kOwnNamespace = "/proc/thread-self/ns/net";

void return_to(const NetworkNamespace& home) {
  while (::setns(home.descriptor(), CLONE_NEWNET) != 0) {
    // The kernel allocates for it, and the thread cannot go on where it is.
    IPOIB_CHECK(errno == ENOMEM);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace

NetworkNamespace::NetworkNamespace(FileDescriptor descriptor) : descriptor_(std::move(descriptor)) {
  struct stat status{};
  if (::fstat(descriptor_.get(), &status) != 0) throw_system_error(errno, "identify a namespace");
  inode_ = status.st_ino;
}

NetworkNamespace NetworkNamespace::current() {
  FileDescriptor file(::open(kOwnNamespace, O_RDONLY | O_CLOEXEC));
  if (!file) throw_system_error(errno, "find this network namespace", "mount /proc");
  return NetworkNamespace(std::move(file));
}

NetworkNamespace NetworkNamespace::make_empty() {
  const NetworkNamespace home = current();
  if (::unshare(CLONE_NEWNET) != 0) {
    throw_system_error(errno, "watch the interface's network namespace",
                       "run as root, or with CAP_SYS_ADMIN");
  }
  FileDescriptor made(::open(kOwnNamespace, O_RDONLY | O_CLOEXEC));
  const int error = errno;
  return_to(home);
  if (!made) throw_system_error(error, "watch the interface's network namespace");
  return NetworkNamespace(std::move(made));
}

NetworkNamespace NetworkNamespace::named(const std::string& name) {
  FileDescriptor file;
  if (const bool is_path = name.starts_with('/'); is_path || name.find('/') == std::string::npos) {
    const std::string path = is_path ? name : "/run/netns/" + name;
    file = FileDescriptor(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
    if (!file && is_shortage(errno)) throw_system_error(errno, "open a network namespace");
  }
  if (!file || ::ioctl(file.get(), NS_GET_NSTYPE) != CLONE_NEWNET) {
    throw Error(fmt::format("there is no network namespace '{}'; make it with ip netns add",
                            printable(name)));
  }
  return NetworkNamespace(std::move(file));
}

std::string namespace_label() {
  // Only the initial namespace has this setting.
  if (::access("/proc/sys/net/core/netdev_max_backlog", F_OK) == 0) return {};
  std::set<std::string> names;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/run/netns", ignored)) {
    if (std::filesystem::equivalent(entry, kOwnNamespace, ignored)) {
      names.insert(entry.path().filename());
    }
  }
  return names.empty() ? std::to_string(NetworkNamespace::current().inode()) : *names.begin();
}

NamespaceVisit::NamespaceVisit(const NetworkNamespace& destination)
    : home_(NetworkNamespace::current()), is_away_(destination.inode() != home_.inode()) {
  if (is_away_ && ::setns(destination.descriptor(), CLONE_NEWNET) != 0) {
    throw_system_error(errno, "enter the interface's network namespace",
                       "run as root, or with CAP_SYS_ADMIN");
  }
}

NamespaceVisit::~NamespaceVisit() {
  if (is_away_) return_to(home_);
}

}  // namespace ipoib
