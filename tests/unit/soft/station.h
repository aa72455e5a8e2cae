// A soft adapter with one UD queue pair, which sends and receives numbered messages.
#pragma once

#include "datapath/base/check.h"
#include "datapath/base/mapping.h"
#include "datapath/hca/soft/soft_port.h"
#include "datapath/hca/transitions.h"
#include "tests/unit/soft/frames.h"

namespace ipoib::testing {

class Station {
 public:
  static constexpr uint32_t kQkey = 0x0b1b;
  static constexpr uint32_t kDepth = 64;
  static constexpr size_t kBufferSize = 65536;

  explicit Station(std::unique_ptr<soft::Medium> seat, soft::DeviceProfile profile = {},
                   uint32_t send_cq_depth = 4 * kDepth)
      : medium(*seat),
        port(soft::open_port(std::move(seat), profile)),
        management(port.management.get()),
        adapter(port.adapters.front().get()),
        send_cq(adapter->create_completion_queue(send_cq_depth)),
        receive_cq(adapter->create_completion_queue(kDepth)),
        srq(adapter->create_srq(kDepth)),
        datagrams(create_queue_pair(IBV_QPT_UD)) {
    IPOIB_CHECK(start_queue_pair(*datagrams, DatagramSettings{.port = 1, .qkey = kQkey}) == 0);
    for (uint32_t index = 0; index < kDepth; ++index) post_receive(index);
  }

  Lid lid() const { return management->query_port().lid; }

  void attach(const Gid& mgid) const {
    IPOIB_CHECK(datagrams->attach(mgid, soft::mlid_of(mgid)) == 0);
  }
  void join(const Gid& mgid, uint8_t state = join_state::kFull) const {
    medium.subnet().join(medium.seat().port, {.mgid = mgid, .join_state = state});
    attach(mgid);
  }

  void connect(Station& peer) {
    connection = create_queue_pair(IBV_QPT_RC);
    peer.connection = peer.create_queue_pair(IBV_QPT_RC);
    start_connection(peer);
    peer.start_connection(*this);
  }

  // Each is false if the send ring is full.
  bool send(const Station& peer, uint32_t number, size_t size = 8) {
    return post(*datagrams, {.lid = peer.lid()}, peer.datagrams->number(), number, size);
  }
  bool send(const Gid& mgid, uint32_t number, size_t size = 8) {
    return post(*datagrams, {.lid = soft::mlid_of(mgid), .global = true, .gid = mgid},
                kMulticastQpn, number, size);
  }
  bool send_connected(uint32_t number, size_t size) {
    return post(*connection, {.lid = lid()}, {}, number, size);
  }

  bool send_chain(ibv_qp_type type, const Station& peer, uint32_t first, uint32_t count,
                  size_t size) {
    return post(type == IBV_QPT_UD ? *datagrams : *connection, {.lid = peer.lid()},
                peer.datagrams->number(), first, size, count);
  }

  static std::vector<ibv_wc> poll(CompletionQueue& queue) {
    std::vector<ibv_wc> completions(size_t{4} * kDepth);
    completions.resize(std::max(queue.poll(completions), 0));
    return completions;
  }

  // One turn of a driver. Gives the messages that came.
  Numbers turn(TimePoint now = {}) {
    adapter->clear_descriptor();
    adapter->advance(now);
    management->clear_descriptor();
    management->advance(now);
    for (const ibv_wc& completion : poll(*send_cq)) {
      sends_completed += completion.status == IBV_WC_SUCCESS ? 1 : 0;
    }
    Numbers numbers;
    for (const ibv_wc& completion : poll(*receive_cq)) {
      IPOIB_CHECK(completion.status == IBV_WC_SUCCESS);
      const size_t slot = Qpn{completion.qp_num} == datagrams->number() ? kGrhSize : 0;
      numbers.push_back(
          number_of(buffer(completion.wr_id).first(completion.byte_len).subspan(slot)));
      post_receive(completion.wr_id);
    }
    return numbers;
  }

  soft::Medium& medium;
  Port port;
  ManagementPort* management;
  Adapter* adapter;
  std::unique_ptr<CompletionQueue> send_cq;
  std::unique_ptr<CompletionQueue> receive_cq;
  std::unique_ptr<ReceiveRing> srq;
  std::unique_ptr<QueuePair> datagrams;
  std::unique_ptr<QueuePair> connection;
  size_t sends_completed = 0;

 private:
  std::unique_ptr<QueuePair> create_queue_pair(ibv_qp_type type) const {
    return adapter->create_queue_pair(
        {type, send_cq.get(), receive_cq.get(), kDepth, 0, srq.get()});
  }

  void start_connection(const Station& peer) const {
    const ConnectedSettings settings{.port = 1,
                                     .path = {.lid = peer.lid()},
                                     .mtu = soft::kPortMtu,
                                     .remote_qpn = peer.connection->number()};
    IPOIB_CHECK(start_queue_pair(*connection, settings) == 0);
  }

  MutableBytes buffer(size_t index) const {
    return memory_.bytes().subspan(index * kBufferSize, kBufferSize);
  }
  ibv_sge entry_for(Bytes bytes) const {
    return {reinterpret_cast<uintptr_t>(bytes.data()), static_cast<uint32_t>(bytes.size()),
            region_->lkey()};
  }

  void post_receive(uint64_t index) {
    ibv_sge entry = entry_for(buffer(index));
    ibv_recv_wr request{.wr_id = index, .next = nullptr, .sg_list = &entry, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    IPOIB_CHECK(srq->post_receive(&request, &refused) == 0);
  }

  bool post(QueuePair& queue_pair, const AddressVector& path, Qpn remote, uint32_t first,
            size_t size, uint32_t count = 1) {
    ibv_ah* handle = handles_.emplace_back(adapter->create_address_handle(path))->get();
    // Each queue pair goes round its own buffers, with one to spare for a refused send.
    const size_t which = &queue_pair == datagrams.get() ? 0 : 1;
    std::vector<ibv_sge> entries(count);
    std::vector<ibv_send_wr> requests(count);
    for (uint32_t index = 0; index < count; ++index) {
      const MutableBytes message =
          buffer(kDepth + which * (kDepth + 1) + (posted_[which] + index) % (kDepth + 1))
              .first(size);
      write_frame(message, first + index);
      entries[index] = entry_for(message);
      ibv_send_wr& request = requests[index];
      request.wr_id = first + index;
      request.next = index + 1 < count ? &requests[index + 1] : nullptr;
      request.sg_list = &entries[index];
      request.num_sge = 1;
      request.opcode = IBV_WR_SEND;
      request.send_flags = IBV_SEND_SIGNALED;
      request.wr.ud = {handle, raw(remote), kQkey};
    }
    ibv_send_wr* refused = nullptr;
    if (queue_pair.post_send(requests.data(), &refused) != 0) return false;
    posted_[which] += count;
    return true;
  }

  Mapping memory_ = Mapping::anonymous((3 * kDepth + 2) * kBufferSize);
  std::unique_ptr<MemoryRegion> region_ = adapter->register_memory(memory_.bytes());
  std::vector<std::unique_ptr<AddressHandle>> handles_;
  std::array<size_t, 2> posted_{};
};

}  // namespace ipoib::testing
