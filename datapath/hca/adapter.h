// The seam between one queue of the driver and an RDMA device. It is verbs: work requests,
// completions and queue pair attributes are rdma-core's own structures, and calls that return int
// give 0 or an errno. Nothing above the seam can tell which device lies below.
//
// One thread uses an adapter and all that it creates, but for its worker's jobs. Creation throws
// Error. An object must be destroyed before the objects that it was created from.
#pragma once

#include <memory>
#include <string>
#include <utility>

#include "datapath/base/worker.h"
#include "datapath/hca/address_vector.h"
#include "datapath/hca/event_source.h"
#include "datapath/hca/pkey_entry.h"
#include "datapath/wire/ipoib.h"

namespace ipoib {

struct AdapterLimits {
  uint32_t queue_depth = 0;
  uint32_t completion_queue_depth = 0;
  bool has_srq = true;
  // Whether UD takes IBV_SEND_IP_CSUM and reports IBV_WC_IP_CSUM_OK, for TCP and UDP over IPv4.
  bool checksums_datagrams = false;
  // The longest that a peer can send, with its IPoIB header.
  size_t largest_datagram = kLargestIbMtu;
};

class MemoryRegion : public NonMovable {
 public:
  virtual uint32_t lkey() const = 0;
};

// Must outlive the completion of the last send that names it.
class AddressHandle : public NonMovable {
 public:
  virtual ibv_ah* get() = 0;
};

class CompletionQueue : public NonMovable {
 public:
  // How many entries it filled, or a negative number once the queue has overrun.
  virtual int poll(std::span<ibv_wc> completions) = 0;
  // Asks for one event, at the next completion. Entries already queued may raise none.
  virtual void arm() = 0;
};

class ReceiveRing : public NonMovable {
 public:
  virtual int post_receive(ibv_recv_wr* first, ibv_recv_wr** refused) = 0;
};

class QueuePair : public ReceiveRing {
 public:
  virtual Qpn number() const = 0;
  virtual ibv_qp_state state() = 0;
  virtual int modify(const ibv_qp_attr& attributes, unsigned mask) = 0;
  virtual int post_send(ibv_send_wr* first, ibv_send_wr** refused) = 0;
  virtual int attach(const Gid& mgid, Lid mlid) = 0;
  virtual int detach(const Gid& mgid, Lid mlid) = 0;
};

// Only a privileged process may give a queue pair a Q_Key with this bit. In a work request, the bit
// stands for the queue pair's own key.
inline constexpr uint32_t kControlledQkey = 0x80000000;

// Every queue pair takes this many scatter/gather entries a send, and one a receive.
inline constexpr int kSendSges = 2;

struct QueuePairConfig {
  ibv_qp_type type = IBV_QPT_UD;
  CompletionQueue* send_cq = nullptr;
  CompletionQueue* receive_cq = nullptr;
  uint32_t send_depth = 0;
  // Unused when `srq` is set.
  uint32_t receive_depth = 0;
  ReceiveRing* srq = nullptr;
};

// A successful receive.
struct RxCompletion {
  ibv_wc* completion = nullptr;
  // A datagram's starts with the GRH slot.
  MutableBytes buffer{};
  bool is_datagram = false;
  // Cleared if it was sent to a group that its queue pair is not attached to.
  bool is_wanted = true;
};

// Its events are those of its queue pairs, CQs and SRQs, the port's, and IBV_EVENT_DEVICE_FATAL.
// ForwardingAdapter must pass on every call, also one that has a default.
class Adapter : public EventSource {
 public:
  // As the user writes it after --hca.
  virtual std::string name() const = 0;
  virtual AdapterLimits limits() const = 0;
  // The entry for the partition, as a full or a limited member. Its index is for this adapter's
  // queue pairs, and may change at each port event.
  virtual std::optional<PkeyEntry> find_pkey(Pkey partition) = 0;

  virtual std::unique_ptr<MemoryRegion> register_memory(MutableBytes memory) = 0;
  virtual std::unique_ptr<CompletionQueue> create_completion_queue(uint32_t depth) = 0;
  virtual std::unique_ptr<ReceiveRing> create_srq(uint32_t depth) = 0;
  virtual std::unique_ptr<QueuePair> create_queue_pair(const QueuePairConfig& config) = 0;
  // Null while RoCE resolves a destination that the management port has given no path to lately.
  // descriptor() then becomes readable when it is worth asking again.
  virtual std::unique_ptr<AddressHandle> create_address_handle(const AddressVector& vector) = 0;

  // Call it on each batch before reading or changing it. On RoCE, it puts each datagram's
  // completion and GRH in InfiniBand's form.
  virtual void normalize_rx(std::span<RxCompletion> /*batch*/) {}
  // How many completion events came since the last call.
  virtual unsigned take_completion_events() = 0;

  // Its jobs may create, query, modify, attach and destroy queue pairs, and register memory.
  virtual Worker& worker() = 0;
};

}  // namespace ipoib
