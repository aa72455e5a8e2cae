// Usage: udp_gso send ADDRESS | udp_gso receive ADDRESS SECONDS
//
// UDP as QUIC stacks move it, with UDP_SEGMENT and UDP_GRO. The sender runs until it is killed. The
// receiver prints the Gbit/s of payload that reach it.
#include <arpa/inet.h>
#include <fmt/format.h>
#include <netinet/udp.h>

#include <array>
#include <chrono>
#include <string_view>

#include "datapath/base/file_descriptor.h"

namespace {

constexpr int kDatagramSize = 1200;
constexpr size_t kGsoSize = size_t{50} * kDatagramSize;
constexpr uint16_t kPort = 5202;

std::array<char, 65536> buffer;

template <typename Value>
bool set_option(int socket, int level, int name, const Value& value) {
  return ::setsockopt(socket, level, name, &value, sizeof value) == 0;
}

bool send_gso(int socket, const sockaddr* to) {
  if (!set_option(socket, SOL_UDP, UDP_SEGMENT, kDatagramSize)) return false;
  while (::sendto(socket, buffer.data(), kGsoSize, 0, to, sizeof(sockaddr_in)) >= 0) {
  }
  return false;
}

bool receive_gro(int socket, const sockaddr* at, std::chrono::duration<double> time) {
  if (!set_option(socket, SOL_UDP, UDP_GRO, 1) ||
      !set_option(socket, SOL_SOCKET, SO_RCVBUFFORCE, 4 << 20) ||
      !set_option(socket, SOL_SOCKET, SO_RCVTIMEO, timeval{5, 0}) ||
      ::bind(socket, at, sizeof(sockaddr_in)) != 0) {
    return false;
  }
  double bytes = 0;
  for (const auto end = std::chrono::steady_clock::now() + time;
       std::chrono::steady_clock::now() < end;) {
    const ssize_t size = ::recv(socket, buffer.data(), buffer.size(), 0);
    if (size < 0) return false;
    bytes += static_cast<double>(size);
  }
  fmt::print("{}\n", bytes * 8 / 1e9 / time.count());
  return true;
}

}  // namespace

int main(int count, char** arguments) {
  const bool sends = count == 3 && std::string_view(arguments[1]) == "send";
  const bool receives = count == 4 && std::string_view(arguments[1]) == "receive";
  const std::chrono::duration<double> time(receives ? std::strtod(arguments[3], nullptr) : 1);
  sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(kPort), .sin_addr = {}, .sin_zero = {}};
  if (!(sends || receives) || time.count() <= 0 ||
      ::inet_pton(AF_INET, arguments[2], &address.sin_addr) != 1) {
    std::fputs("usage: udp_gso send ADDRESS | udp_gso receive ADDRESS SECONDS\n", stderr);
    return 1;
  }
  const ipoib::FileDescriptor socket(::socket(AF_INET, SOCK_DGRAM, 0));
  const auto* place = reinterpret_cast<const sockaddr*>(&address);
  if (sends ? send_gso(socket.get(), place) : receive_gro(socket.get(), place, time)) return 0;
  std::perror("udp_gso");
  return 2;
}
