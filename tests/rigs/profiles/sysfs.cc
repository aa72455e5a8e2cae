// The two things that a program reads of an adapter in sysfs: its port's rate, and its driver.
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <string>
#include <string_view>

#include "tests/rigs/profiles/family.h"
#include "tests/rigs/profiles/interpose.h"

#define REAL_LIBC(function) REAL_IN("libc.so.6", function)

using namespace ipoib::profile;

namespace {

bool is_adapters(std::string_view path, std::string_view file) {
  return path.starts_with("/sys/class/infiniband/") && path.ends_with(file);
}

}  // namespace

// The C library's own names for the parameters are reserved ones.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

// std::ifstream opens with this, and then reads from the descriptor.
INTERPOSED FILE* fopen64(const char* path, const char* mode) {
  if (!is_adapters(path, "/rate") || default_family().gbps == 0)
    return REAL_LIBC(fopen64)(path, mode);
  const int file = ::memfd_create("rate", MFD_CLOEXEC);
  if (file < 0) return nullptr;
  ::dprintf(file, "%u Gb/sec (4X)\n", default_family().gbps);
  ::lseek(file, 0, SEEK_SET);
  return ::fdopen(file, mode);
}

INTERPOSED ssize_t readlink(const char* path, char* target, size_t size) noexcept {
  if (!is_adapters(path, "/device/driver")) return REAL_LIBC(readlink)(path, target, size);
  const std::string driver = std::string("/sys/bus/pci/drivers/") + default_family().kernel_driver;
  return static_cast<ssize_t>(driver.copy(target, size));
}

// std::filesystem::read_symlink first asks whether it is a link.
INTERPOSED int lstat(const char* path, struct stat* status) noexcept {
  if (!is_adapters(path, "/device/driver")) return REAL_LIBC(lstat)(path, status);
  *status = {};
  status->st_mode = S_IFLNK;
  return 0;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
