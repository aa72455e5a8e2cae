#include "netif/host/tap/helper_protocol.h"

namespace ipoib::helper {

Failure Failure::of(const Error& error) {
  return {error.what(), dynamic_cast<const Shortage*>(&error) != nullptr,
          error.exit_status() == raw(ExitCode::kUsage)};
}

void Failure::raise() const {
  if (is_shortage) throw Shortage(message);
  throw Error(message, is_usage ? ExitCode::kUsage : ExitCode::kOperation);
}

Success call(const MessageSocket& socket, std::string_view request,
             std::span<const int> descriptors, std::vector<FileDescriptor>* received) {
  socket.send(request, MessageSocket::Wait::kYes, descriptors);
  Datagram datagram = socket.receive(MessageSocket::Wait::kYes);
  auto reply = codec::decode<Reply>(datagram.bytes);
  if (const auto* failure = std::get_if<Failure>(&reply)) failure->raise();
  if (received != nullptr) *received = std::move(datagram.descriptors);
  return std::get<Success>(std::move(reply));
}

}  // namespace ipoib::helper
