#include "tools/control/protocol.h"

#include <fmt/core.h>

#include <cstdlib>

#include "datapath/base/error.h"

namespace ipoib::control {

std::string Reply::encode() const { return fmt::format("{} {}", status, body); }

std::optional<Reply> Reply::parse(std::string_view line) {
  if (line.size() < 2 || line[0] < '0' || line[0] > '2' || line[1] != ' ') return std::nullopt;
  return Reply{line[0] - '0', std::string(line.substr(2))};
}

std::string runtime_directory(uid_t owner) {
  const char* chosen = ::secure_getenv("IPOIB_RUNTIME_DIR");
  if (chosen != nullptr && *chosen != '\0') {
    if (*chosen != '/') throw Error("IPOIB_RUNTIME_DIR must be an absolute path", Blame::kUsage);
    return chosen;
  }
  return owner == 0 ? "/run/ipoib" : fmt::format("/tmp/ipoib-{}", owner);
}

sockaddr_un socket_address(uid_t owner, const InterfacePlace& place) {
  const std::string path =
      fmt::format("{}/{}.{}.sock", runtime_directory(owner), place.namespace_inode, place.name);
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  if (path.size() >= sizeof address.sun_path) {
    throw Error("IPOIB_RUNTIME_DIR is too long for a socket's path; choose a shorter one",
                Blame::kUsage);
  }
  path.copy(address.sun_path, path.size());
  return address;
}

std::optional<ucred> peer_of(const FileDescriptor& connection) {
  ucred credentials{};
  socklen_t size = sizeof credentials;
  if (::getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0) {
    return std::nullopt;
  }
  return credentials;
}

}  // namespace ipoib::control
