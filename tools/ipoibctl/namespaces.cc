#include "tools/ipoibctl/namespaces.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <cerrno>
#include <filesystem>

#include "datapath/base/error.h"
#include "datapath/base/number.h"

namespace ipoib {
namespace {

constexpr const char* kNamesDirectory = "/run/netns/";
// The kernel's PID_MAX_LIMIT. Every namespace's inode is far above it.
constexpr uint64_t kLargestPid = uint64_t{4} * 1024 * 1024;

// Nothing unless the file is a namespace.
std::optional<uint64_t> namespace_at(const std::string& path) {
  struct stat ours{};
  struct stat status{};
  const bool is_one = ::stat(path.c_str(), &status) == 0 &&
                      ::stat("/proc/self/ns/net", &ours) == 0 && status.st_dev == ours.st_dev;
  return is_one ? std::optional<uint64_t>(status.st_ino) : std::nullopt;
}

std::string path_of_inode(uint64_t inode) {
  std::error_code ignored;
  for (const auto& process : std::filesystem::directory_iterator("/proc", ignored)) {
    if (!parse_number<pid_t>(process.path().filename().native())) continue;
    const std::string path = process.path() / "ns/net";
    if (namespace_at(path) == inode) return path;
  }
  throw Error(fmt::format("no process that this user can see is in network namespace {}", inode));
}

// Nothing if `word` is to be taken for a name. A number is one if a namespace has that name.
std::optional<std::string> path_meant_by(const std::string& word) {
  if (word.starts_with('/')) return word;
  const auto number = parse_number<uint64_t>(word);
  if (!number || namespace_at(kNamesDirectory + word)) return std::nullopt;
  if (*number > kLargestPid) {
    const auto name = NamespaceNames().name_of(*number);
    return name ? kNamesDirectory + *name : path_of_inode(*number);
  }
  const std::string process = fmt::format("/proc/{}", *number);
  if (::access(process.c_str(), F_OK) != 0) {
    throw Error(fmt::format("there is no network namespace '{0}', and no process {0}", word));
  }
  return process + "/ns/net";
}

NetworkNamespace open_path(const std::string& path) {
  // Opening a device may do something, so the path is looked at first.
  if (::access(path.c_str(), F_OK) != 0) {
    throw_system_error(errno, "open the network namespace " + printable(path),
                       errno == EACCES ? "try sudo" : "");
  }
  FileDescriptor file(namespace_at(path) ? ::open(path.c_str(), O_RDONLY | O_CLOEXEC) : -1);
  if (!file || ::ioctl(file.get(), NS_GET_NSTYPE) != CLONE_NEWNET) {
    throw Error(fmt::format("{} is not a network namespace", printable(path)));
  }
  return NetworkNamespace(std::move(file));
}

NetworkNamespace open_namespace(const std::string& word) {
  if (const auto path = path_meant_by(word)) return open_path(*path);
  if (word.find('/') == std::string::npos) return NetworkNamespace::named(word);
  throw Error(
      fmt::format("there is no network namespace '{}'; a path must start with /", printable(word)));
}

}  // namespace

ChosenNamespace::ChosenNamespace(const std::optional<std::string>& word) {
  if (word) visit_.emplace(open_namespace(*word));
}

// A name is best, since the interface's MAC comes from it, and it outlasts the processes.
std::optional<std::string> netns_for_daemon(const std::string& word) {
  const auto path = path_meant_by(word);
  if (!path) return word;
  const uint64_t inode = open_path(*path).inode();
  if (auto name = NamespaceNames().name_of(inode)) return name;
  return inode == NetworkNamespace::current().inode() ? std::nullopt : path;
}

NamespaceNames::NamespaceNames() {
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(kNamesDirectory, missing)) {
    const auto inode = namespace_at(entry.path());
    if (!inode) continue;
    const std::string name = entry.path().filename();
    std::string& first = names_.try_emplace(*inode, name).first->second;
    first = std::min(first, name);
  }
}

std::optional<std::string> NamespaceNames::name_of(uint64_t inode) const {
  const auto found = names_.find(inode);
  return found != names_.end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace ipoib
