// The fixture of the contract suite: two ports, reached through ManagementPort and Adapter alone.
//
// No test sleeps to see that nothing happens. It sends something that must arrive after the thing
// that must not, and waits for that.
#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <functional>
#include <set>

#include "cm/address_vectors.h"
#include "datapath/base/mapping.h"
#include "datapath/hca/transitions.h"
#include "datapath/packet.h"
#include "datapath/wire/sa_messages.h"
#include "tests/contract/stacks.h"

#define SKIP_WITHOUT(ability) \
  if (const std::string why = GetParam().why_not(ability); !why.empty()) GTEST_SKIP() << why
#define SKIP_WITHOUT_SRQ() \
  if (!b.adapter->limits().has_srq) GTEST_SKIP() << "the adapter has no SRQ"

namespace ipoib::contract {

inline constexpr uint32_t kQkey = 0x1234;
inline constexpr uint32_t kDepth = 64;

using Data = std::vector<uint8_t>;

// Bytes that differ from place to place and from seed to seed.
Data pattern(size_t size, uint64_t seed = 0);

// As the driver sleeps. It clears the descriptors that became readable.
void sleep_on(const std::vector<EventSource*>& sources, TimePoint until);

// One open port. It owns whatever a test makes on it.
class Node {
 public:
  explicit Node(Port opened);

  QueuePairConfig config(ibv_qp_type type) const;
  QueuePair& create(const QueuePairConfig& config);
  ReceiveRing& create_srq(uint32_t depth);
  // A UD queue pair in RTS, with so many receives posted.
  QueuePair& start_datagrams(unsigned receives = 0, uint32_t qkey = kQkey, uint16_t pkey_index = 0);
  // Without asking the SA.
  AddressVector vector_to(const Node& peer) const;
  DatagramTarget target(const AddressVector& vector, Qpn qpn, uint32_t qkey = kQkey);

  // A copy in registered memory.
  ibv_sge entry(Bytes contents);
  // A signalled send, which stays valid as long as the node.
  ibv_send_wr& request(uint64_t id, Bytes contents, const DatagramTarget& target = {});
  static int post(QueuePair& qp, ibv_send_wr& first);
  int send(QueuePair& qp, uint64_t id, Bytes contents, const DatagramTarget& target = {});
  // Receives are numbered from zero in the order of posting.
  int post_receive(ReceiveRing& ring, size_t size = kGrhSize + kLargestIbMtu);
  // Of the nth completed receive.
  Data message(size_t nth) const;
  Data datagram(size_t nth) const;
  Grh grh(size_t nth) const;

  bool has_event(ibv_event_type type, Qpn qpn = {}) const;
  void turn();

  std::unique_ptr<ManagementPort> management;
  std::unique_ptr<Adapter> adapter;
  PortInfo port;
  std::unique_ptr<CompletionQueue> send_cq;
  std::unique_ptr<CompletionQueue> receive_cq;
  // For a test that needs another.
  std::unique_ptr<CompletionQueue> spare_cq;

  // What turn() has collected.
  bool polls_sends = true;
  bool polls_receives = true;
  std::vector<ibv_wc> sent;
  std::vector<ibv_wc> received;
  std::vector<AdapterEvent> events;
  std::deque<MadPacket> mads;
  unsigned completion_events = 0;

 private:
  void collect_receives();

  Mapping memory_;
  size_t memory_used_ = 0;
  std::unique_ptr<MemoryRegion> region_;
  std::vector<MutableBytes> receive_buffers_;
  std::set<Qpn> datagram_qpns_;
  std::deque<std::array<ibv_sge, kSendSges>> entries_;
  std::deque<ibv_send_wr> requests_;
  std::vector<std::unique_ptr<AddressHandle>> handles_;
  std::vector<std::unique_ptr<ReceiveRing>> srqs_;
  std::vector<std::unique_ptr<QueuePair>> queue_pairs_;
};

class Contract : public testing::TestWithParam<Stack> {
 protected:
  void TearDown() override;

  // Sleeps as the driver does, so a missing wake-up runs into the time limit, which throws.
  void wait_until(const std::function<bool()>& condition);
  void wait_for(const std::vector<ibv_wc>& completions, size_t count);

  SaMessage ask(Node& node, SaMessage request);
  AddressVector path(Node& from, const Node& to);
  MemberRecord join_broadcast(Node& node);
  // The group is left when the test ends.
  MemberRecord join(Node& node, const Gid& mgid, uint8_t state = join_state::kFull);
  // A subnet manager answers a join first, and programs its switches afterwards. Both ports must
  // have joined.
  void await_forwarding(const MemberRecord& group);
  // Returns once all that `a` has sent to `b` by UD has had its chance to arrive.
  void settle();

  Node a{GetParam().open(0)};
  Node b{GetParam().open(1)};

 private:
  bool waits_in_vain(const std::function<bool()>& condition, Duration limit);
  MemberRecord join_with(Node& node, const SaMessage& request);

  std::vector<std::pair<Node*, SaMessage>> leaves_;
  uint32_t transactions_ = 0;
};

}  // namespace ipoib::contract
