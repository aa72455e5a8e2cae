#include "tools/ipoibctl/selftest/traffic.h"

#include <fmt/format.h>
#include <netinet/in.h>
#include <poll.h>

#include <future>
#include <random>
#include <set>

#include "datapath/base/error.h"
#include "tools/ipoibctl/selftest/socket.h"

namespace ipoib::selftest {
namespace {

constexpr Duration kResendPause = 250ms;
constexpr Duration kStreamTime = 2s;
constexpr size_t kRoundTrips = 2000;
constexpr Duration kRoundTripTime = 2s;
// Fewer say little about loss, so a busy machine gets longer to make them.
constexpr size_t kFewRoundTrips = 500;
constexpr Duration kLongRoundTripTime = 5s;
// A subnet manager that reroutes may cost one.
constexpr int64_t kMostLost = 1;
constexpr size_t kLargestRead = size_t{128} * 1024;
// A prime, so that data which lands a whole number of buffers away does not match.
constexpr size_t kPatternPeriod = 262139;

// Any stretch of up to kLargestRead bytes of an endless pattern.
Bytes pattern(uint64_t offset, size_t size) {
  static const std::vector<uint8_t> kBytes = [] {
    std::vector<uint8_t> bytes(kPatternPeriod + kLargestRead);
    std::mt19937_64 random(std::random_device{}());
    for (size_t at = 0; at < kPatternPeriod; at += sizeof(uint64_t)) {
      const uint64_t word = random();
      std::memcpy(&bytes[at], &word, sizeof word);
    }
    std::memcpy(&bytes[kPatternPeriod], bytes.data(), kLargestRead);
    return bytes;
  }();
  return Bytes(kBytes).subspan(offset % kPatternPeriod, size);
}

void expect_pattern(Bytes received, uint64_t offset, const std::string& what) {
  if (std::memcmp(received.data(), pattern(offset, received.size()).data(), received.size()) != 0)
    throw Error(what + " arrived with other bytes than were sent");
}

int family_of(const Endpoint& end) { return end.address.is_v6() ? AF_INET6 : AF_INET; }

// Datagrams in one direction. Each holds the pattern from an offset that is its own size.
class DatagramFlow {
 public:
  DatagramFlow(const Endpoint& from, const Endpoint& to)
      : sender_(from.place, family_of(from), SOCK_DGRAM),
        receiver_(to.place, family_of(to), SOCK_DGRAM),
        destination_(to.address) {
    // It sets DF, and ignores what the path is said to take.
    if (destination_.is_v6()) {
      sender_.set(IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_PROBE);
    } else {
      sender_.set(IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE);
    }
    if (destination_.is_multicast()) join();
    sender_.bind(from.address);
    sender_.connect(destination_, receiver_.bind(destination_));
  }

  size_t header_size() const { return destination_.is_v6() ? 48 : 28; }

  // Those that were sent and have not come. After a resend, a late copy may still be on its way.
  int64_t missing() const { return missing_; }

  // False if it had to send it again.
  bool deliver(size_t size, TimePoint deadline) {
    for (bool is_first = true; clock_now() < deadline; is_first = false) {
      // It may only report an earlier ICMP error, and is then tried again like one that was lost.
      if (::send(sender_.get(), pattern(size, size).data(), size, 0) >= 0) ++missing_;
      const TimePoint resend_at = std::min(clock_now() + kResendPause, deadline);
      while (const auto received = receiver_.receive(buffer_, resend_at)) {
        expect_pattern(*received, received->size(), describe(size));
        --missing_;
        if (received->size() == size) return is_first;
      }
    }
    throw Error(describe(size) + " did not arrive");
  }

 private:
  void join() const {
    const Bytes group = destination_.bytes();
    if (destination_.is_v6()) {
      ipv6_mreq request{{}, receiver_.interface()};
      std::memcpy(&request.ipv6mr_multiaddr, group.data(), group.size());
      receiver_.set(IPPROTO_IPV6, IPV6_JOIN_GROUP, request);
    } else {
      ip_mreqn request{{}, {}, static_cast<int>(receiver_.interface())};
      std::memcpy(&request.imr_multiaddr, group.data(), group.size());
      receiver_.set(IPPROTO_IP, IP_ADD_MEMBERSHIP, request);
    }
  }

  std::string describe(size_t size) const {
    return fmt::format("a packet of {} bytes for {}", header_size() + size,
                       to_string(destination_));
  }

  Socket sender_;
  Socket receiver_;
  IpAddress destination_;
  int64_t missing_ = 0;
  std::vector<uint8_t> buffer_ = std::vector<uint8_t>(kLargestRead);
};

// Returns how much it has sent.
uint64_t send_stream(const Socket& socket, TimePoint until) {
  uint64_t sent = 0;
  while (socket.wait(POLLOUT, until)) {
    const Bytes next = pattern(sent, kLargestRead);
    const ssize_t size = ::send(socket.get(), next.data(), next.size(), MSG_NOSIGNAL);
    if (size < 0 && errno != EAGAIN) break;
    sent += static_cast<uint64_t>(std::max<ssize_t>(size, 0));
  }
  ::shutdown(socket.get(), SHUT_WR);
  return sent;
}

uint64_t receive_stream(const Socket& socket, TimePoint deadline) {
  std::vector<uint8_t> buffer(kLargestRead);
  for (uint64_t count = 0;;) {
    const auto received = socket.receive(buffer, deadline);
    if (!received) throw Error(fmt::format("a TCP stream stalled after {} bytes", count));
    if (received->empty()) return count;
    expect_pattern(*received, count, "a TCP stream");
    count += received->size();
  }
}

}  // namespace

void send_each_size(const Endpoint& from, const Endpoint& to, size_t mtu, TimePoint deadline) {
  DatagramFlow flow(from, to);
  // Those on both sides of where an adapter stops sending inline, or starts another packet.
  std::set<size_t> sizes = {flow.header_size() + 1, mtu - 3, mtu - 2, mtu - 1, mtu};
  for (size_t message = 64; message < mtu; message *= 2) sizes.insert({message - 4, message - 3});
  for (const size_t size : sizes) flow.deliver(size - flow.header_size(), deadline);
}

Duration measure_round_trip(const Endpoint& from, const Endpoint& to, TimePoint deadline) {
  constexpr size_t kSize = 56;
  DatagramFlow out(from, to);
  DatagramFlow back(to, from);
  std::vector<Duration> times;
  const auto time_allowed = [&] {
    return times.size() < kFewRoundTrips ? kLongRoundTripTime : kRoundTripTime;
  };
  for (const TimePoint first = clock_now();
       times.size() < kRoundTrips && clock_now() < first + time_allowed();) {
    const TimePoint start = clock_now();
    for (DatagramFlow* flow : {&out, &back}) {
      // The size changes, so that a late copy of one is not taken for the next.
      if (flow->deliver(kSize + times.size() % 8, deadline) && flow->missing() > kMostLost)
        throw Error(fmt::format("an idle link lost {} of {} packets", flow->missing(),
                                times.size() + 1 + flow->missing()));
    }
    times.push_back(clock_now() - start);
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

double measure_stream(const Endpoint& from, const Endpoint& to, TimePoint deadline) {
  Socket receiver(to.place, family_of(to), SOCK_STREAM);
  const Socket sender(from.place, family_of(from), SOCK_STREAM);
  const uint16_t port = receiver.bind(to.address);
  if (::listen(receiver.get(), 1) != 0) throw_system_error(errno, "listen for a connection");
  sender.connect(to.address, port);
  if (!receiver.accept(deadline)) throw Error("TCP cannot connect to " + to_string(to.address));

  const TimePoint start = clock_now();
  auto sending = std::async(std::launch::async, send_stream, std::cref(sender),
                            std::min(start + kStreamTime, deadline));
  const uint64_t received = receive_stream(receiver, deadline);
  const std::chrono::duration<double> taken = clock_now() - start;
  const uint64_t sent = sending.get();
  if (received != sent || sent == 0)
    throw Error(fmt::format("a TCP stream of {} bytes ended after {}", sent, received));
  return 8 * static_cast<double>(received) / taken.count();
}

}  // namespace ipoib::selftest
