#include "tests/sim/ledger.h"

#include <cstring>

namespace ipoib::sim {
namespace {

constexpr size_t kUdpHeaderSize = 8;
constexpr size_t kStarts = 4093;

Bytes noise() {
  static const std::vector<uint8_t> bytes = [] {
    std::vector<uint8_t> made(0x10000 + kStarts);
    Random random(0);
    for (uint8_t& byte : made) byte = static_cast<uint8_t>(random.next());
    return made;
  }();
  return bytes;
}

}  // namespace

void require(bool holds, const char* promise) {
  if (!holds) throw Violation(std::string("broken: ") + promise);
}

size_t Message::header_size() const {
  return (to.is_v6() ? ipv6::kHeaderSize : ipv4::kHeaderSize) +
         (protocol == IpProtocol::kTcp ? tcp::kHeaderSize : kUdpHeaderSize);
}

MessageId Ledger::add(HostId from, const Message& message) {
  entries_.push_back({from, message});
  return static_cast<MessageId>(entries_.size() - 1);
}

Bytes Ledger::payload(MessageId id) const {
  return noise().subspan(id % kStarts, entries_.at(id).message.payload_size());
}

void Ledger::note_arrival(HostId at, MessageId id, size_t offset, Bytes bytes) {
  require(id < entries_.size(), "only what was sent arrives");
  Entry& entry = entries_[id];
  require(entry.from != at, "a host does not hear its own echo");
  const size_t label = entry.message.protocol == IpProtocol::kUdp ? kLabelSize : 0;
  require(offset + bytes.size() <= payload(id).size() &&
              std::ranges::equal(bytes.subspan(label),
                                 payload(id).subspan(offset + label, bytes.size() - label)),
          "nothing is corrupted");
  for (const Part& part : entry.parts) {
    require(
        part.at != at || offset >= part.offset + part.size || part.offset >= offset + bytes.size(),
        "nothing is duplicated");
  }
  entry.parts.push_back({at, offset, bytes.size()});

  auto& newest =
      newest_[{entry.from, at, entry.message.to, entry.message.protocol, entry.message.port}];
  if (std::pair(id, offset) < newest) ++overtaken_;
  newest = std::max(newest, std::pair(id, offset));
  digest_ = hash_combine(hash_combine(digest_, at), uint64_t{id} << 32U | offset);
}

void Ledger::note_too_big(HostId at, MessageId id, size_t mtu) {
  require(id < entries_.size() && entries_[id].from == at, "an error goes to the packet's sender");
  Entry& entry = entries_[id];
  require(mtu < entry.message.size && entry.refused_at == 0 && entry.parts.empty(),
          "an error is about a packet that was too big, and did not arrive");
  entry.refused_at = mtu;
}

bool Ledger::has_arrived(MessageId id, HostId at) const {
  size_t size = 0;
  for (const Part& part : entries_.at(id).parts) size += part.at == at ? part.size : 0;
  return size == payload(id).size();
}

}  // namespace ipoib::sim
