// Every message that the simulated hosts send, and what became of it. It knows nothing of the
// engine, so it can judge it.
#pragma once

#include <map>
#include <stdexcept>
#include <vector>

#include "datapath/wire/ip.h"

namespace ipoib::sim {

// The engine has broken a promise.
class Violation : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

void require(bool holds, const char* promise);

using HostId = size_t;
// It travels in the acknowledgement number of TCP, and at the start of each UDP payload.
using MessageId = uint32_t;

// The ID, and where in its message the datagram starts.
inline constexpr size_t kLabelSize = 8;

// One IP packet.
struct Message {
  IpAddress to{};
  // With its IP header.
  size_t size = 100;
  IpProtocol protocol = IpProtocol::kUdp;
  bool dont_fragment = true;
  // It is handed over as a GSO packet with segments of this size.
  uint16_t segment_size = 0;
  // With the address and the protocol, this makes its flow.
  uint16_t port = 0;
  bool is_ecn_capable = false;

  size_t header_size() const;
  size_t payload_size() const { return size - header_size(); }
};

class Ledger {
 public:
  MessageId add(HostId from, const Message& message);
  size_t size() const { return entries_.size(); }
  // Differs from one message to the next. A UDP datagram's label takes the place of some of it.
  Bytes payload(MessageId id) const;

  // Both throw for what was never sent, was altered, or has come before.
  void note_arrival(HostId at, MessageId id, size_t offset, Bytes bytes);
  void note_too_big(HostId at, MessageId id, size_t mtu);

  bool has_arrived(MessageId id, HostId at) const;
  // The MTU that its sender was told of, or zero.
  size_t refused_at(MessageId id) const { return entries_.at(id).refused_at; }
  // How many arrived after a later message of their flow.
  size_t overtaken() const { return overtaken_; }
  // Of all arrivals, in order.
  uint64_t digest() const { return digest_; }

 private:
  struct Part {
    HostId at;
    size_t offset;
    size_t size;
  };

  struct Entry {
    HostId from;
    Message message;
    std::vector<Part> parts{};
    size_t refused_at = 0;
  };

  using Flow = std::tuple<HostId, HostId, IpAddress, IpProtocol, uint16_t>;

  std::vector<Entry> entries_;
  // The latest message and offset of each.
  std::map<Flow, std::pair<MessageId, size_t>> newest_;
  size_t overtaken_ = 0;
  uint64_t digest_ = 0;
};

}  // namespace ipoib::sim
