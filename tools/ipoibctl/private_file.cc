#include "tools/ipoibctl/private_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <array>
#include <climits>
#include <filesystem>

#include "datapath/base/error.h"
#include "datapath/base/file_descriptor.h"

namespace ipoib {
namespace {

namespace fs = std::filesystem;

// The kernel's own limit.
constexpr int kMaxLinks = 40;

int checked(int result, const fs::path& path) {
  if (result >= 0) return result;
  const int error = errno;
  throw_system_error(error, "write " + printable(path.string()), "choose another file");
}

// Under sudo, the user who ran it may have made a FIFO for Wireshark.
bool is_trusted(uid_t owner) {
  const char* sudo_user = ::secure_getenv("SUDO_UID");
  return owner == 0 || owner == ::geteuid() ||
         (sudo_user != nullptr && std::to_string(owner) == sudo_user);
}

// Its owner, its other names and whoever has it open would all see what went into the old file.
int replace(const fs::path& path) {
  if (::unlink(path.c_str()) != 0 && errno != ENOENT) checked(-1, path);
  return checked(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), path);
}

bool is_in_proc(const FileDescriptor& entry) {
  struct statfs system{};
  return ::fstatfs(entry.get(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

fs::path target_of(const FileDescriptor& link, const fs::path& path) {
  std::array<char, PATH_MAX> target{};
  checked(static_cast<int>(::readlinkat(link.get(), "", target.data(), target.size() - 1)), path);
  return path.parent_path() / target.data();
}

}  // namespace

int open_private_file(const std::string& path) {
  fs::path next = path;
  for (int links = 0; links <= kMaxLinks; ++links) {
    // Held, so that the entry which is used is the one that was checked.
    const FileDescriptor entry(::open(next.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
    if (!entry && errno == ENOENT) return replace(next);
    struct stat status{};
    checked(::fstat(checked(entry.get(), next), &status), next);
    if (S_ISREG(status.st_mode)) return replace(next);

    if (!is_trusted(status.st_uid)) {
      throw Error(fmt::format("{} belongs to user {}, and is no regular file; choose another file",
                              printable(next.string()), status.st_uid));
    }
    if (!S_ISLNK(status.st_mode)) {
      const std::string held = fmt::format("/proc/self/fd/{}", entry.get());
      return checked(::open(held.c_str(), O_WRONLY | O_NOCTTY | O_CLOEXEC), next);
    }
    // As behind /dev/stdout and /dev/fd/N: it stands for what the caller has opened.
    if (is_in_proc(entry)) {
      return checked(::open(next.c_str(), O_WRONLY | O_TRUNC | O_NOCTTY | O_CLOEXEC), next);
    }
    next = target_of(entry, next);
  }
  throw_system_error(ELOOP, "write " + printable(path), "choose another file");
}

}  // namespace ipoib
