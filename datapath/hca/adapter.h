// The seam between the driver and one port of an RDMA adapter. It is verbs: work requests,
// completions and queue pair attributes are rdma-core's own structures, and calls that return int
// give 0 or an errno. Nothing above the seam can tell which adapter lies below.
//
// One thread uses an adapter and all that it creates, but for the errands of run_aside(). Creation
// throws Error. An object must be destroyed before the objects that it was created from.
#pragma once

#include <infiniband/verbs.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "datapath/base/non_movable.h"
#include "datapath/base/time.h"
#include "datapath/wire/cm_messages.h"
#include "datapath/wire/ipoib.h"
#include "datapath/wire/mad.h"

namespace ipoib {

struct AdapterLimits {
  uint32_t queue_depth = 0;
  uint32_t completion_queue_depth = 0;
  bool has_srq = true;
  // Whether UD takes IBV_SEND_IP_CSUM and reports IBV_WC_IP_CSUM_OK, for TCP and UDP over IPv4.
  bool checksums_datagrams = false;
};

struct PortInfo {
  bool active = false;
  uint8_t number = 0;
  Guid adapter{};
  Gid gid{};
  Lid lid{};
  Lid sm_lid{};
  uint8_t sm_service_level = 0;
  // A code for decode_mtu().
  uint8_t mtu = 0;
  // The key at index 0.
  Pkey first_pkey{};
  // Gbit/s, or 0 if it is not known.
  double rate = 0;
  // What to do about a port that is not active.
  const char* remedy = "check its cable and the subnet manager";
};

struct PkeyEntry {
  Pkey pkey{};
  uint16_t index = 0;

  bool operator==(const PkeyEntry&) const = default;
};

// The way to another port, or to a group.
struct AddressVector {
  Lid lid{};
  uint8_t service_level = 0;
  uint8_t rate = 0;
  // Whether packets carry a GRH. Without one, the fields below are unused.
  bool global = false;
  Gid gid{};
  uint32_t flow_label = 0;
  uint8_t hop_limit = 0;
  uint8_t traffic_class = 0;

  bool operator==(const AddressVector&) const = default;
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

struct AdapterEvent {
  ibv_event_type type{};
  // For an event about a queue pair.
  Qpn qpn{};
};

// A datagram to or from QP1 of `peer`.
struct MadPacket {
  Mad mad{};
  size_t size = kMadSize;
  Lid peer{};
  uint8_t service_level = 0;
  uint16_t pkey_index = 0;

  Bytes bytes() const { return Bytes(mad).first(size); }
};

// A successful UD receive.
struct ReceivedDatagram {
  ibv_wc* completion = nullptr;
  MutableBytes grh_slot{};
  // Cleared if it was sent to a group that its queue pair is not attached to.
  bool is_wanted = true;
};

// The kernel's connection manager, which will open a connection for us but never hand us one.
class KernelCm : public NonMovable {
 public:
  struct Answer {
    CmMessage message{};
    // With a REP: the two terms that the kernel chose for itself when it sent our REQ.
    uint32_t receive_psn = 0;
    uint8_t mtu = 0;
  };

  // Takes what the opening end sends: REQ, RTU, REJ and DREQ.
  virtual void send(const CmMessage& message) = 0;
  virtual std::optional<Answer> receive() = 0;
  // Ends the exchange with that communication ID of ours, at whatever stage.
  virtual void forget(uint32_t local_id) = 0;
};

// ForwardingAdapter must pass on every call, also one that has a default.
class Adapter : public NonMovable {
 public:
  // As the user writes it after --hca.
  virtual std::string name() const = 0;
  virtual AdapterLimits limits() const = 0;
  virtual PortInfo query_port() = 0;
  // The port's entry for the partition, whichever kind of member it is.
  virtual std::optional<PkeyEntry> find_pkey(Pkey partition) = 0;

  virtual std::unique_ptr<MemoryRegion> register_memory(MutableBytes memory) = 0;
  virtual std::unique_ptr<CompletionQueue> create_completion_queue(uint32_t depth) = 0;
  virtual std::unique_ptr<ReceiveRing> create_srq(uint32_t depth) = 0;
  virtual std::unique_ptr<QueuePair> create_queue_pair(const QueuePairConfig& config) = 0;
  virtual std::unique_ptr<AddressHandle> create_address_handle(const AddressVector& vector) = 0;

  // Call it before reading a batch of datagrams. It puts each completion and GRH in InfiniBand's
  // form, on a network that has another.
  virtual void sift(std::span<ReceivedDatagram> /*datagrams*/) {}
  // Shows a capture the sifted batch, before anything is changed in place. There is a buffer for
  // each completion, which is empty if the receive failed.
  virtual void witness(std::span<const ibv_wc> /*completions*/,
                       std::span<const MutableBytes> /*buffers*/) {}

  // Runs `work` where it may block without holding up packets, and then `done` on the caller's
  // thread. Errands run in order, and both halves may run before this returns. `work` may create,
  // query, modify, attach and destroy queue pairs, and register memory.
  virtual void run_aside(const std::function<void()>& work, const std::function<void()>& done) {
    work();
    done();
  }
  // Returns once every errand is done.
  virtual void finish_errands() {}

  // Management datagrams may be lost without notice; their users retry.
  virtual void send_mad(const MadPacket& packet) = 0;
  virtual std::optional<MadPacket> receive_mad() = 0;
  // Asks for the CM datagrams that reach this port's QP1. One program at a time can have them.
  virtual bool claim_connection_management() = 0;
  virtual std::string why_claim_failed() const { return "Another program on the port has QP1"; }
  // Null where there is none.
  virtual KernelCm* kernel_cm() { return nullptr; }

  // The SA keeps one membership a port, with no count, so the port's users count among
  // themselves. release_group() is true for the last of them, who alone may leave.
  virtual void hold_group(const Gid& mgid) = 0;
  virtual bool release_group(const Gid& mgid) = 0;
  // True once each time that a user who does not count, the kernel, may have left our groups.
  virtual bool take_membership_doubt() { return false; }

  virtual std::optional<AdapterEvent> next_event() = 0;

  // Does a bounded share of the work that hardware would do by itself. Call it once a turn.
  virtual void advance(TimePoint now) = 0;
  // How many completion events came since the last call.
  virtual unsigned take_completion_events() = 0;
  // After this, the caller may sleep until descriptor() is readable or the returned time comes.
  virtual TimePoint prepare_to_sleep() = 0;
  virtual int descriptor() const = 0;
  // Call it when descriptor() is readable.
  virtual void clear_descriptor() = 0;
};

}  // namespace ipoib
