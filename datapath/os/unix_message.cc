#include "datapath/os/unix_message.h"

#include <sys/un.h>

#include <array>
#include <cstring>

#include "datapath/base/check.h"

namespace ipoib {
namespace {

constexpr size_t kRoomForDescriptors = CMSG_SPACE(kMaxPassedDescriptors * sizeof(int));

}  // namespace

ssize_t send_message(int socket, const UnixMessage& message, int flags) {
  IPOIB_CHECK(message.descriptors.size() <= kMaxPassedDescriptors);
  alignas(cmsghdr) std::array<char, kRoomForDescriptors + CMSG_SPACE(sizeof(ucred))> control{};
  iovec part{const_cast<char*>(message.bytes.data()), message.bytes.size()};
  msghdr header{nullptr, 0, &part, 1, control.data(), 0, 0};

  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  if (const size_t size = message.to.copy(address.sun_path, sizeof address.sun_path)) {
    header.msg_name = &address;
    header.msg_namelen = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + size);
  }
  const auto attach = [&](int type, const void* data, size_t size) {
    const cmsghdr item{CMSG_LEN(size), SOL_SOCKET, type};
    std::memcpy(&control.at(header.msg_controllen), &item, sizeof item);
    std::memcpy(&control.at(header.msg_controllen + CMSG_LEN(0)), data, size);
    header.msg_controllen += CMSG_SPACE(size);
  };
  if (!message.descriptors.empty())
    attach(SCM_RIGHTS, message.descriptors.data(), message.descriptors.size_bytes());
  if (message.sender) attach(SCM_CREDENTIALS, &*message.sender, sizeof(ucred));
  return ::sendmsg(socket, &header, MSG_NOSIGNAL | flags);
}

ssize_t receive_message(int socket, std::span<char> room, std::vector<FileDescriptor>& descriptors,
                        int* flags) {
  // Beforehand, so that a failed allocation loses no message and leaks no descriptor.
  descriptors.reserve(descriptors.size() + kMaxPassedDescriptors);
  alignas(cmsghdr) std::array<char, kRoomForDescriptors> control{};
  iovec part{room.data(), room.size()};
  msghdr header{nullptr, 0, &part, 1, control.data(), control.size(), 0};
  const ssize_t size = ::recvmsg(socket, &header, MSG_CMSG_CLOEXEC);
  if (size < 0) return size;

  if (const cmsghdr* item = CMSG_FIRSTHDR(&header);
      item != nullptr && item->cmsg_type == SCM_RIGHTS) {
    for (size_t at = 0; CMSG_LEN(at) < item->cmsg_len; at += sizeof(int)) {
      int number = -1;
      std::memcpy(&number, CMSG_DATA(item) + at, sizeof number);
      descriptors.emplace_back(number);
    }
  }
  if (flags != nullptr) *flags = header.msg_flags;
  return size;
}

}  // namespace ipoib
