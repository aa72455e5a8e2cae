#include "tools/ipoibd/sandbox/file_access.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/landlock.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#include <cerrno>
#include <filesystem>

#include "datapath/base/error.h"
#include "datapath/base/file_descriptor.h"

namespace ipoib {
namespace {

using Use = AllowedDirectory::Use;

void check(long result) {
  if (result < 0) throw_system_error(errno, "keep the host's files from the daemon");
}

// Empty if there is none.
FileDescriptor open_directory(const std::string& path) {
  FileDescriptor directory(::open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!directory && is_shortage(errno)) check(-1);
  return directory;
}

uint64_t rights_for(Use use) {
  constexpr uint64_t kRead = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR;
  switch (use) {
    case Use::kRead: return kRead;
    case Use::kDevices: return kRead | LANDLOCK_ACCESS_FS_WRITE_FILE;
    case Use::kSockets: return LANDLOCK_ACCESS_FS_MAKE_SOCK | LANDLOCK_ACCESS_FS_REMOVE_FILE;
    case Use::kRemoveEmpty: return LANDLOCK_ACCESS_FS_REMOVE_DIR;
    case Use::kSharedFiles: break;
  }
  return kRead | LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_MAKE_REG |
         LANDLOCK_ACCESS_FS_MAKE_FIFO | LANDLOCK_ACCESS_FS_REMOVE_FILE;
}

bool restrict_by_landlock(const std::vector<AllowedDirectory>& allowed) {
  // Every right of Landlock's first version.
  landlock_ruleset_attr handled{};
  handled.handled_access_fs = (LANDLOCK_ACCESS_FS_MAKE_SYM << 1U) - 1;
  const FileDescriptor rules(
      static_cast<int>(::syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0)));
  if (!rules && !is_shortage(errno)) return false;
  check(rules.get());
  for (const auto& [path, use] : allowed) {
    const FileDescriptor directory = open_directory(path);
    const landlock_path_beneath_attr rule{rights_for(use), directory.get()};
    if (directory)
      check(::syscall(SYS_landlock_add_rule, rules.get(), LANDLOCK_RULE_PATH_BENEATH, &rule, 0));
  }
  check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
  check(::syscall(SYS_landlock_restrict_self, rules.get(), 0));
  return true;
}

// A user namespace may not clear the mount's other flags.
void make_read_only(const char* path) {
  struct statvfs status{};
  check(::statvfs(path, &status));
  const unsigned long kept = status.f_flag & (MS_NOSUID | MS_NODEV | MS_NOEXEC);
  check(::mount(nullptr, path, nullptr, MS_REMOUNT | MS_BIND | MS_RDONLY | kept, nullptr));
}

bool restrict_by_mounts(const std::vector<AllowedDirectory>& allowed) {
  // Any directory that exists will do, since the allowed ones are opened before it is covered.
  constexpr const char* kNewRoot = "/dev";
  if (::unshare(CLONE_NEWNS) != 0) return false;
  check(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr));
  std::vector<FileDescriptor> directories;
  directories.reserve(allowed.size());
  for (const auto& [path, use] : allowed) {
    directories.push_back(use == Use::kRemoveEmpty ? FileDescriptor() : open_directory(path));
  }
  check(::mount("tmpfs", kNewRoot, "tmpfs", 0, "mode=755"));
  for (size_t index = 0; index < allowed.size(); ++index) {
    if (!directories[index]) continue;
    const std::string source = fmt::format("/proc/self/fd/{}", directories[index].get());
    const std::string target = kNewRoot + allowed[index].path;
    std::filesystem::create_directories(target);
    check(::mount(source.c_str(), target.c_str(), nullptr, MS_BIND | MS_REC, nullptr));
    if (allowed[index].use == Use::kRead) make_read_only(target.c_str());
  }
  make_read_only(kNewRoot);
  // As pivot_root(2) describes it.
  check(::chdir(kNewRoot));
  check(::syscall(SYS_pivot_root, ".", "."));
  check(::umount2(".", MNT_DETACH));
  check(::chdir("/"));
  return true;
}

}  // namespace

bool restrict_files(const std::vector<AllowedDirectory>& allowed) {
  return restrict_by_landlock(allowed) || restrict_by_mounts(allowed);
}

}  // namespace ipoib
