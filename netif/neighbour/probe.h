// The ARP and neighbour discovery that the link writes itself.
#pragma once

#include "datapath/wire/neighbour_discovery.h"
#include "netif/message/queue_set.h"

namespace ipoib {

// Who has `target`? An announcement is a question about oneself. With both addresses left
// unspecified it is a hello, which gives the asker's IPoIB address and claims nothing.
struct NeighbourProbe {
  static constexpr size_t kLargestFrame = EthernetHeader::kSize + kEthernetNdSize;

  Mac asker{};
  IpAddress source{};
  IpAddress target{};
  bool is_router = false;
  // With none, it goes to everyone who may have `target`.
  std::optional<Mac> to{};

  // As the asker would have written it. Returns the part of `room` that holds the frame.
  MutableBytes write(MutableBytes room) const;
};

// For choosing the source of a question.
inline bool can_ask_for(const IpAddress& source, const IpAddress& target) {
  return source.is_v6() == target.is_v6() && source != target;
}
inline size_t common_prefix_bytes(const IpAddress& one, const IpAddress& other) {
  const Bytes bytes = one.bytes();
  return static_cast<size_t>(std::ranges::mismatch(bytes, other.bytes()).in1 - bytes.begin());
}

// The one of `sources` that is most like `target`, if any can ask for it.
std::optional<IpAddress> closest_to(const IpAddress& target, std::span<const IpAddress> sources);

void tell_host(QueueSet& queues, const NeighbourProbe& probe);

// Asks a local MAC, or with none every one, whether the address is its own. The question and the
// answer pass its filters, and the answer is addressed to kLinkMac. An IPv4 question comes from
// `ipv4_source`.
void ask_owner(QueueSet& queues, const std::optional<Mac>& owner, const IpAddress& address,
               const IpAddress& ipv4_source);

// Linux drops an answer whenever the TAP's queue is full. So questions are repeated: 19 times in
// the first second, and ever less often.
inline TimePoint next_question_at(TimePoint first_at, TimePoint now) {
  return now + std::max<Duration>(10ms, (now - first_at) / 4);
}

// An owner that was asked about an IPv6 address soon checks that the asker is reachable. With no
// answer, it would list a failed neighbour.
void answer_as_link(QueueSet& queues, const Mac& owner, const IpAddress& source,
                    const NdMessage<Mac>& message);

}  // namespace ipoib
