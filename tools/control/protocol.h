// The control protocol, which is private to ipoibd and ipoibctl. A client connects to the
// interface's stream socket and sends one line, the command. The reply is one line too: an exit
// status, a space, and then JSON for status 0 or a message for any other. A descriptor may come
// with it.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <optional>
#include <string>
#include <vector>

#include "netif/host/front.h"
#include "netif/host/tap/route_socket.h"
#include "netif/host/tap/tap_device.h"

namespace ipoib::control {

inline constexpr size_t kLongestRequest = 4096;
inline constexpr size_t kLongestReply = size_t{16} * 1024 * 1024;
// For a whole exchange, which for `down` includes the daemon's shutdown.
inline constexpr Duration kExchangeLimit = 10s;

struct Reply {
  int status = 0;
  std::string body;

  // Both are without the newline.
  std::string encode() const;
  static std::optional<Reply> parse(std::string_view line);
};

// Removes a command's first word, and the one space after it.
std::string_view take_word(std::string_view& command);

// $IPOIB_RUNTIME_DIR, or else /run/ipoib for root and /tmp/ipoib-UID for any other owner.
std::string runtime_directory(uid_t owner);

// The kernel keeps a TAP's name unique, and says who owns it. A link with no TAP has nobody to
// vouch for it, so it is trusted only if it is root's or the asker's own.
enum class Face { kTap, kNoTap };

// A link with no TAP may have the longer name of a DPDK device.
inline constexpr size_t kLongestLinkName = 48;
inline bool is_link_name(std::string_view name) {
  return is_interface_name(name, kLongestLinkName);
}

// Two namespaces can each have an ib0, so the socket's name holds both.
sockaddr_un socket_address(uid_t owner, const InterfacePlace& place, Face face = Face::kTap);
// The interfaces of any namespace that have such a socket, alive or not.
std::vector<InterfacePlace> list_sockets(uid_t owner, Face face);

// What a parent and its children share. Each child also listens under this number, so that `down`
// finds it whatever its name and namespace have become.
enum class Family : uint64_t {};
// How ipoibctl tells a new daemon whose child it is.
inline constexpr const char* kFamilyVariable = "IPOIB_FAMILY";
std::string to_string(Family family);
std::optional<Family> parse_family(std::string_view text);

sockaddr_un new_child_address(uid_t owner, Family family);
std::vector<sockaddr_un> list_children(uid_t owner, Family family);

// The process and the user at the other end.
std::optional<ucred> peer_of(const FileDescriptor& connection);

}  // namespace ipoib::control
