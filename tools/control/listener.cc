#include "tools/control/listener.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <cerrno>

#include "datapath/base/error.h"
#include "tools/control/protocol.h"

namespace ipoib::control {
namespace {

constexpr std::string_view kDirectoryRemedy = "set IPOIB_RUNTIME_DIR to a directory of your own";

ino_t inode_at(const char* path) {
  struct stat status{};
  return ::lstat(path, &status) == 0 ? status.st_ino : 0;
}

// The sandbox allows no chmod, and has a umask that makes it needless.
bool open_to_all(const char* path) {
  constexpr mode_t kMode = 0666;
  struct stat status{};
  return (::lstat(path, &status) == 0 && (status.st_mode & ALLPERMS) == kMode) ||
         ::chmod(path, kMode) == 0;
}

}  // namespace

// Anyone may enter it, since anyone may read `show` and `stats`.
void prepare_runtime_directory() {
  const std::string path = runtime_directory(::geteuid());
  if (::mkdir(path.c_str(), 0755) == 0) {
    ::chmod(path.c_str(), 0755);
  } else if (errno != EEXIST) {
    throw_system_error(errno, "create " + printable(path), kDirectoryRemedy);
  }
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) ||
      status.st_uid != ::geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    throw Error(fmt::format("{} is not a directory that only this user can write; {}",
                            printable(path), kDirectoryRemedy));
  }
}

Listener::Listener(const sockaddr_un& address, int backlog)
    : address_(address), socket_(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {
  if (!socket_) throw_system_error(errno, "open the control socket");
  ::unlink(address.sun_path);
  const bool is_bound =
      ::bind(descriptor(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
  if (is_bound) file_ = inode_at(address.sun_path);
  if (!is_bound || !open_to_all(address.sun_path) || ::listen(descriptor(), backlog) != 0) {
    const int error = errno;
    remove_file();
    throw_system_error(error, "listen on " + printable(address.sun_path), kDirectoryRemedy);
  }
}

// Once our interface is renamed or deleted, another daemon may take its name, and this path.
void Listener::remove_file() const {
  if (file_ != 0 && inode_at(address_.sun_path) == file_) ::unlink(address_.sun_path);
}

}  // namespace ipoib::control
