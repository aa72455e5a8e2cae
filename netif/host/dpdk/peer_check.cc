// Decides who may be at the other end of DPDK's Unix sockets. A memif or vhost-user peer is on the
// fabric, and the drivers trust the memory that it shares.
//
// DPDK 22.11 checks no credentials and has no hook for it. It accepts and connects on threads of
// its own, from inside rte_eal_init() on. So ipoibd itself defines accept() and connect(), and the
// dynamic linker gives these to every driver. Any thread may call them.
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <atomic>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "datapath/base/error.h"
#include "datapath/base/file_descriptor.h"
#include "datapath/base/log.h"
#include "datapath/base/time.h"
#include "netif/host/dpdk/from_libc.h"
#include "netif/host/dpdk/shortage.h"

namespace ipoib::dpdk {
namespace {

namespace fs = std::filesystem;

constexpr Duration kWarningPause = 10s;
// The kernel's own limit.
constexpr int kMaxLinks = 40;
constexpr auto kUnknownUser = static_cast<uid_t>(-1);

bool is_trusted(uid_t user) { return user == 0 || user == ::geteuid(); }

uid_t peer_of(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? peer.uid : kUnknownUser;
}

int type_of(int socket) {
  int type = 0;
  socklen_t size = sizeof type;
  ::getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &size);
  return type;
}

bool is_abstract(int socket) {
  sockaddr_un address{};
  socklen_t size = sizeof address;
  return ::getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size) == 0 &&
         address.sun_family == AF_UNIX && address.sun_path[0] == '\0';
}

// False if the path leads through an entry that any user could have made, as in /tmp. Otherwise
// whoever listens there was given the directory by an administrator.
bool is_reserved(const fs::path& path, int links_left = kMaxLinks) {
  fs::path walked;
  for (const fs::path& name : path) {
    struct stat directory{};
    struct stat entry{};
    if (::stat((walked / ".").c_str(), &directory) != 0) return false;
    walked /= name;
    if (::lstat(walked.c_str(), &entry) != 0) return false;
    const bool is_protected = (directory.st_mode & S_ISVTX) != 0 && is_trusted(entry.st_uid);
    if (name != "/" && (directory.st_mode & S_IWOTH) != 0 && !is_protected) return false;
    if (S_ISLNK(entry.st_mode) &&
        (links_left == 0 ||
         !is_reserved(walked.parent_path() / fs::read_symlink(walked), links_left - 1))) {
      return false;
    }
  }
  return true;
}

bool may_serve_us(uid_t server, const sockaddr* address, socklen_t size) noexcept {
  if (is_trusted(server)) return true;
  const char* path = reinterpret_cast<const sockaddr_un*>(address)->sun_path;
  const size_t length = ::strnlen(path, size - offsetof(sockaddr_un, sun_path));
  try {
    return length != 0 && is_reserved(std::string(path, length));
  } catch (const std::exception&) {
    return false;
  }
}

int refuse(std::string_view role, uid_t user, std::string_view remedy) noexcept {
  static std::atomic<TimePoint> quiet_until;
  if (const TimePoint now = std::chrono::steady_clock::now(); now >= quiet_until.load()) {
    try {
      log::warning("refused user {} as the port's {}; to allow it, {}", user, role, remedy);
      quiet_until = now + kWarningPause;
    } catch (const std::bad_alloc&) {
      quiet_until = now;
    }
  }
  errno = EACCES;
  return -1;
}

// A socket with a path needs no check, since its file's permissions say who may connect.
int accept_trusted(int listener, sockaddr* address, socklen_t* size) {
  const int client = from_libc<decltype(::accept)>("accept")(listener, address, size);
  if (client < 0 && is_shortage(errno)) pause_accepting();
  if (client < 0 || !is_abstract(client)) return client;
  const uid_t user = peer_of(client);
  if (is_trusted(user)) return client;
  ::close(client);
  return refuse("client", user, "give socket=PATH,socket-abstract=no and chown that file");
}

int connect_trusted(int socket, const sockaddr* address, socklen_t size) {
  auto* const connect = from_libc<decltype(::connect)>("connect");
  if (address->sa_family != AF_UNIX || type_of(socket) == SOCK_DGRAM) {
    return connect(socket, address, size);
  }
  // vhost tries again with the same descriptor, and takes EISCONN for success. So a refused
  // connection is swapped for a new socket, which is made first in case descriptors run out.
  const FileDescriptor spare(::socket(AF_UNIX, type_of(socket) | SOCK_CLOEXEC, 0));
  if (!spare || connect(socket, address, size) != 0) return -1;
  const uid_t user = peer_of(socket);
  if (may_serve_us(user, address, size)) return 0;
  ::fcntl(spare.get(), F_SETFL, ::fcntl(socket, F_GETFL));
  ::dup3(spare.get(), socket, O_CLOEXEC);
  return refuse("server", user, "put its socket in a directory that not everyone can write");
}

}  // namespace
}  // namespace ipoib::dpdk

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
extern "C" [[gnu::visibility("default")]] int accept(int listener, sockaddr* address,
                                                     socklen_t* size) {
  return ipoib::dpdk::accept_trusted(listener, address, size);
}

extern "C" [[gnu::visibility("default")]] int connect(int socket, const sockaddr* address,
                                                      socklen_t size) {
  return ipoib::dpdk::connect_trusted(socket, address, size);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
