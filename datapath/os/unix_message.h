// sendmsg and recvmsg on a Unix socket, with descriptors attached. Each returns that call's result.
#pragma once

#include <sys/socket.h>

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "datapath/base/file_descriptor.h"

namespace ipoib {

// A TAP's 128 rings, and its steering table.
inline constexpr size_t kMaxPassedDescriptors = 129;

struct UnixMessage {
  std::string_view bytes;
  std::span<const int> descriptors{};
  // For a socket that is not connected: the bytes of sun_path.
  std::string_view to{};
  std::optional<ucred> sender{};
};

// It raises no SIGPIPE.
ssize_t send_message(int socket, const UnixMessage& message, int flags = 0);

// Appends to `descriptors`. `flags` gets the message's, such as MSG_TRUNC and MSG_CTRUNC.
ssize_t receive_message(int socket, std::span<char> room, std::vector<FileDescriptor>& descriptors,
                        int* flags = nullptr);

}  // namespace ipoib
