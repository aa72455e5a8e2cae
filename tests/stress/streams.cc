#include "tests/stress/streams.h"

#include <fmt/format.h>
#include <poll.h>

#include "datapath/base/error.h"

namespace ipoib::lab {
namespace {

constexpr size_t kPieceSize = 65536;

}  // namespace

void Streams::add(const Host& from, const Host& to, const std::string& address, size_t size) {
  TcpConnection connection = connect_tcp(from.name(), to.name(), address);
  // A stream that is abandoned must not go on sending.
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  for (const int socket : {connection.sender.descriptor(), connection.receiver.get()}) {
    ::setsockopt(socket, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
  }
  streams_.push_back({std::move(connection), size, streams_.size() * 3581});
}

void Streams::offer() {
  for (Stream& stream : streams_) {
    if (stream.sent < stream.size) send(stream);
  }
}

void Streams::carry(size_t bytes) {
  const auto is_behind = [bytes](const Stream& stream) {
    return !stream.has_ended && stream.received < bytes;
  };
  while (std::ranges::any_of(streams_, is_behind)) {
    std::vector<pollfd> ends;
    for (const Stream& stream : streams_) {
      const auto& [sender, receiver] = stream.connection;
      ends.push_back({stream.sent < stream.size ? sender.descriptor() : -1, POLLOUT, 0});
      ends.push_back({stream.has_ended ? -1 : receiver.get(), POLLIN, 0});
    }
    if (::poll(ends.data(), ends.size(), kStallLimit / 1ms) == 0) {
      throw Error(
          fmt::format("{} streams have stalled", std::ranges::count_if(streams_, is_behind)));
    }
    for (size_t index = 0; index < streams_.size(); ++index) {
      if (ends[2 * index].revents != 0) send(streams_[index]);
      if (ends[2 * index + 1].revents != 0) receive(streams_[index]);
    }
  }
}

std::string_view Streams::piece(const Stream& stream, size_t at) const {
  return std::string_view(pattern_).substr((stream.origin + at) % kPatternSize, kPieceSize);
}

void Streams::send(Stream& stream) const {
  const int socket = stream.connection.sender.descriptor();
  const std::string_view data = piece(stream, stream.sent).substr(0, stream.size - stream.sent);
  const ssize_t size = ::send(socket, data.data(), data.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (size < 0 && errno == EAGAIN) return;
  if (size < 0) throw_system_error(errno, "send on a stream");
  stream.sent += static_cast<size_t>(size);
  if (stream.sent == stream.size) ::shutdown(socket, SHUT_WR);
}

void Streams::receive(Stream& stream) const {
  const std::string_view expected = piece(stream, stream.received);
  std::array<char, kPieceSize> buffer;
  const ssize_t result =
      ::recv(stream.connection.receiver.get(), buffer.data(), expected.size(), MSG_DONTWAIT);
  if (result < 0) throw_system_error(errno, "receive on a stream");
  const auto size = static_cast<size_t>(result);
  stream.has_ended = size == 0;
  if (!expected.starts_with(std::string_view(buffer.data(), size)) ||
      (stream.has_ended && stream.received != stream.size)) {
    throw Error(
        fmt::format("a stream of {} bytes went wrong after {}", stream.size, stream.received));
  }
  stream.received += size;
}

}  // namespace ipoib::lab
