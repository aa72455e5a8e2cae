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
// It travels in the two port numbers.
using MessageId = uint32_t;

// One IP packet.
struct Message {
  IpAddress to{};
  // With its IP header.
  size_t size = 100;
  IpProtocol protocol = IpProtocol::kUdp;
  bool dont_fragment = true;
  // For TCP: it is handed over as a GSO packet with segments of this size.
  uint16_t segment_size = 0;

  size_t header_size() const;
  size_t payload_size() const { return size - header_size(); }
};

class Ledger {
 public:
  MessageId add(HostId from, const Message& message);
  size_t size() const { return entries_.size(); }
  // Differs from one message to the next.
  Bytes payload(MessageId id) const;

  // Both throw for what was never sent, was altered, or has come before.
  void note_delivering_queue(size_t queue) { delivering_queue_ = queue; }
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
  struct Newest {
    MessageId id = 0;
    size_t queue = 0;
  };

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

  using Flow = std::tuple<HostId, HostId, IpAddress, IpProtocol>;

  std::vector<Entry> entries_;
  std::map<Flow, Newest> newest_;
  size_t delivering_queue_ = 0;
  size_t overtaken_ = 0;
  uint64_t digest_ = 0;
};

}  // namespace ipoib::sim
