#include "tools/control/protocol.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <random>

#include "datapath/base/error.h"
#include "datapath/base/number.h"

namespace ipoib::control {
namespace {

constexpr std::string_view kChildExtension = ".child";

std::string_view extension_of(Face face) { return face == Face::kTap ? ".sock" : ".link"; }

sockaddr_un address_in(uid_t owner, std::string_view file) {
  const std::string path = fmt::format("{}/{}", runtime_directory(owner), file);
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  if (path.size() >= sizeof address.sun_path) {
    throw Error("IPOIB_RUNTIME_DIR is too long for a socket's path; choose a shorter one",
                ExitCode::kUsage);
  }
  path.copy(address.sun_path, path.size());
  return address;
}

// What stands between the two in each file's name.
std::vector<std::string> list_between(uid_t owner, std::string_view prefix,
                                      std::string_view extension) {
  std::vector<std::string> found;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(runtime_directory(owner), missing)) {
    const std::string stem = entry.path().stem();
    if (entry.path().extension() == extension && stem.starts_with(prefix)) {
      found.push_back(stem.substr(prefix.size()));
    }
  }
  return found;
}

}  // namespace

std::string Reply::encode() const { return fmt::format("{} {}", status, body); }

std::optional<Reply> Reply::parse(std::string_view line) {
  if (line.size() < 2 || line[0] < '0' || line[0] > '2' || line[1] != ' ') return std::nullopt;
  return Reply{line[0] - '0', std::string(line.substr(2))};
}

std::string_view take_word(std::string_view& command) {
  const std::string_view word = command.substr(0, command.find(' '));
  command.remove_prefix(std::min(word.size() + 1, command.size()));
  return word;
}

std::string runtime_directory(uid_t owner) {
  const char* chosen = ::secure_getenv("IPOIB_RUNTIME_DIR");
  if (chosen != nullptr && *chosen != '\0') {
    if (*chosen != '/') throw Error("IPOIB_RUNTIME_DIR must be an absolute path", ExitCode::kUsage);
    return chosen;
  }
  return owner == 0 ? "/run/ipoib" : fmt::format("/tmp/ipoib-{}", owner);
}

sockaddr_un socket_address(uid_t owner, const InterfacePlace& place, Face face) {
  return address_in(owner,
                    fmt::format("{}.{}{}", place.namespace_inode, place.name, extension_of(face)));
}

std::vector<InterfacePlace> list_sockets(uid_t owner, Face face) {
  std::vector<InterfacePlace> places;
  for (const std::string& stem : list_between(owner, "", extension_of(face))) {
    const size_t dot = stem.find('.');
    const auto inode = parse_number<uint64_t>(stem.substr(0, dot));
    if (inode && dot != std::string::npos) places.push_back({stem.substr(dot + 1), *inode});
  }
  return places;
}

std::string to_string(Family family) { return std::to_string(raw(family)); }

std::optional<Family> parse_family(std::string_view text) {
  const auto number = parse_between<uint64_t>(text, 0, UINT64_MAX);
  return number ? std::optional(Family{*number}) : std::nullopt;
}

sockaddr_un new_child_address(uid_t owner, Family family) {
  return address_in(
      owner, fmt::format("{:x}.{:x}{}", raw(family), std::random_device()(), kChildExtension));
}

std::vector<sockaddr_un> list_children(uid_t owner, Family family) {
  const std::string prefix = fmt::format("{:x}.", raw(family));
  std::vector<sockaddr_un> addresses;
  for (const std::string& child : list_between(owner, prefix, kChildExtension)) {
    addresses.push_back(address_in(owner, fmt::format("{}{}{}", prefix, child, kChildExtension)));
  }
  return addresses;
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
