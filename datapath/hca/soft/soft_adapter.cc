// The soft adapter: it takes frames off the medium, and gives them to its queue pairs.
#include <infiniband/umad_types.h>

#include <cerrno>
#include <new>

#include "datapath/base/check.h"
#include "datapath/base/error.h"
#include "datapath/hca/soft/arbiter.h"
#include "datapath/hca/soft/delay_line.h"
#include "datapath/hca/soft/queue_pair.h"
#include "datapath/hca/soft/soft_management.h"
#include "datapath/hca/soft/soft_port.h"

namespace ipoib::soft {
namespace {

// A turn places all that has come, as an adapter would have. No receive ring outlasts this many.
constexpr size_t kMessagesPerTurn = 2 * size_t{kMaxQueueDepth};
constexpr size_t kMadsPerTurn = 128;
constexpr Duration kReorderTime = 1ms;

// What a port raises events about.
struct PortStatus {
  bool is_active;
  uint32_t sm_starts;
  uint32_t renumberings;
  Lid lid;
  uint8_t lmc;
  uint32_t exclusion_changes;

  bool operator==(const PortStatus&) const = default;
};

struct LateMessage {
  FrameHeader header;
  std::vector<uint8_t> bytes;
};

class SoftRegion final : public MemoryRegion {
 public:
  SoftRegion(Device& device, MutableBytes memory) : device_(device), lkey_(device.next_handle()) {
    device_.regions.push_back({lkey_, memory});
  }
  ~SoftRegion() override {
    std::erase_if(device_.regions, [this](const auto& region) { return region.lkey == lkey_; });
  }

  uint32_t lkey() const override { return lkey_; }

 private:
  Device& device_;
  uint32_t lkey_;
};

class SoftAddressHandle final : public AddressHandle {
 public:
  SoftAddressHandle(Device& device, const AddressVector& vector) : device_(device) {
    handle_.handle = device.next_handle();
    device_.address_handles[handle_.handle] = vector;
  }
  ~SoftAddressHandle() override { device_.address_handles.erase(handle_.handle); }

  ibv_ah* get() override { return &handle_; }

 private:
  Device& device_;
  ibv_ah handle_{};
};

void require(bool condition, std::string_view action, int error = EINVAL) {
  if (!condition) throw_system_error(error, action);
}

class SoftAdapter final : public Adapter {
 public:
  // `channel` is null unless the management port shares this adapter's seat.
  SoftAdapter(std::shared_ptr<Medium> medium, std::shared_ptr<ManagementChannel> channel,
              DeviceProfile profile)
      : medium_(std::move(medium)),
        channel_(std::move(channel)),
        subnet_(medium_->subnet()),
        port_(medium_->seat().port),
        gid_(Gid::of_port(Guid{subnet_[port_].guid.load()})),
        device_(*medium_, profile),
        status_(read_status()) {
    device_.pkeys.refresh();
  }

  // The last DREQs of an interface may still wait in the channel.
  ~SoftAdapter() override {
    device_.fabric_switch.drain_overflows();
    while (has_mads_to_send()) forward_mads();
    medium_->flush();
  }

  std::string name() const override { return medium_->name(); }
  AdapterLimits limits() const override {
    return {.queue_depth = kMaxQueueDepth,
            .completion_queue_depth = kMaxCompletionQueueDepth,
            .largest_datagram = decode_mtu(subnet_.port_mtu())};
  }
  std::optional<PkeyEntry> find_pkey(Pkey partition) override {
    return device_.pkeys.find(partition);
  }

  std::unique_ptr<MemoryRegion> register_memory(MutableBytes memory) override {
    return std::make_unique<SoftRegion>(device_, memory);
  }

  std::unique_ptr<CompletionQueue> create_completion_queue(uint32_t depth) override {
    require(depth >= 1 && depth <= kMaxCompletionQueueDepth, "create a completion queue");
    return std::make_unique<SoftCompletionQueue>(device_, depth);
  }

  std::unique_ptr<ReceiveRing> create_srq(uint32_t depth) override {
    require(depth >= 1 && depth <= kMaxQueueDepth, "create a shared receive queue");
    return std::make_unique<SoftReceiveRing>(device_, depth, device_.profile.shared_receives);
  }

  std::unique_ptr<QueuePair> create_queue_pair(const QueuePairConfig& config) override {
    require((config.type == IBV_QPT_UD || config.type == IBV_QPT_RC) &&
                std::max(config.send_depth, config.receive_depth) <= kMaxQueueDepth,
            "create a queue pair");
    require(device_.queue_pairs.size() < kMaxQueuePairs, "create a queue pair", ENOMEM);
    return config.type == IBV_QPT_UD ? make_datagram_queue_pair(device_, config)
                                     : make_connected_queue_pair(device_, config);
  }

  std::unique_ptr<AddressHandle> create_address_handle(const AddressVector& vector) override {
    require((is_unicast(vector.lid) || is_multicast(vector.lid)) && device_.accepts(vector),
            "create an address handle");
    return std::make_unique<SoftAddressHandle>(device_, vector);
  }

  Worker& worker() override { return worker_; }
  std::optional<AdapterEvent> next_event() override { return device_.events.take(); }

  void advance(TimePoint now) override {
    device_.now = now;
    device_.faults.refresh();
    if (device_.wire.needs_advance()) advance_wire(device_);
    medium_->maintain(now);
    notice_port_changes();
    for (SoftCompletionQueue* queue : device_.completion_queues) queue->reveal(now);
    receive_frames();
    release_late_arrivals();
    device_.fabric_switch.drain_overflows();
    forward_mads();
    std::erase_if(device_.busy, [](SoftQueuePair* queue_pair) { return !queue_pair->run(); });
    if (device_.wire.is_limited()) share_wire(device_);
    medium_->flush();
    if (std::exchange(must_wake_management_, false)) channel_->doorbell->ring();
  }

  unsigned take_completion_events() override { return std::exchange(device_.completion_events, 0); }

  TimePoint prepare_to_sleep() override {
    const bool is_held = held_ && credits_for(*held_) == 0;
    if (device_.completion_events != 0 || !device_.events.empty() || has_mads_to_send() ||
        status_ != read_status() || has_been_seen_down() ||
        !medium_->prepare_to_wait(!late_messages_.full() && !is_held)) {
      return kAtOnce;
    }
    TimePoint deadline =
        std::min({late_messages_.deadline(), mads_blocked_until_, medium_->maintenance_deadline()});
    for (auto* queue : device_.completion_queues) deadline = std::min(deadline, queue->deadline());
    for (const SoftQueuePair* busy : device_.busy) deadline = std::min(deadline, busy->deadline());
    return device_.wire.is_limited() ? std::min(deadline, wire_deadline(device_)) : deadline;
  }

  int descriptor() const override { return medium_->descriptor(); }
  void clear_descriptor() override { medium_->clear_descriptor(); }

 private:
  void discard(Discard cause, size_t messages = 1) { device_.discards.add(cause, messages); }

  PortStatus read_status() const {
    return {subnet_[port_].cable_pulled == 0,
            subnet_.sm_starts,
            subnet_.renumberings,
            subnet_.lid(port_),
            subnet_.traits().lmc,
            subnet_.exclusion_changes};
  }

  bool has_been_seen_down() const { return channel_ && channel_->has_seen_port_down; }

  void notice_port_changes() {
    const bool was_down = has_been_seen_down() && channel_->has_seen_port_down.exchange(false);
    const PortStatus before = std::exchange(status_, read_status());
    if (status_.is_active != before.is_active || (status_.is_active && was_down)) {
      raise_port_event(status_.is_active ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
    }
    if (status_.renumberings != before.renumberings) raise_port_event(IBV_EVENT_LID_CHANGE);
    if (status_.sm_starts != before.sm_starts) raise_port_event(IBV_EVENT_CLIENT_REREGISTER);
    if (status_.exclusion_changes != before.exclusion_changes) {
      device_.pkeys.refresh();
      raise_port_event(IBV_EVENT_PKEY_CHANGE);
    }
  }

  void raise_port_event(ibv_event_type type) {
    device_.raise(type);
    if (channel_) must_wake_management_ |= channel_->events.push(type);
  }

  bool has_mads_to_send() const {
    return channel_ && !channel_->outbound.empty() && mads_blocked_until_ == kNever;
  }

  // Like any datagram, a MAD may meet congestion. It has a virtual lane of its own, so no rate
  // holds it.
  void forward_mads() {
    mads_blocked_until_ = kNever;
    for (size_t count = 0; count < kMadsPerTurn && has_mads_to_send(); ++count) {
      const auto& [packet, pkey] = *channel_->outbound.front();
      const Grh grh = packet.grh.value_or(Grh{});
      const FrameHeader header{.opcode = Opcode::kManagement,
                               .service_level = packet.service_level,
                               .pkey = pkey,
                               .source_lid = Lid{packet.path_bits},
                               .destination_lid = packet.peer,
                               .has_grh = static_cast<uint8_t>(packet.grh.has_value()),
                               .hop_limit = grh.hop_limit,
                               .traffic_class = grh.traffic_class,
                               .flow_label = grh.flow_label,
                               .destination_gid = grh.destination};
      const std::array messages{Message{{Bytes(packet.mad)}}};
      if (device_.fabric_switch.forward(header, messages, device_.now) == 0) {
        mads_blocked_until_ = device_.fabric_switch.discard_deadline();
      } else {
        channel_->outbound.pop();
      }
    }
  }

  // Only with congestion do datagrams wait for receive buffers.
  size_t credits_for(const FrameHeader& header) const {
    size_t credits = SIZE_MAX;
    if (header.opcode != Opcode::kDatagram || !subnet_.traits().is_congested) return credits;
    if (is_multicast(header.destination_lid)) {
      auto [entry, last] = device_.attachments.equal_range(header.destination_gid);
      for (; entry != last; ++entry) credits = std::min(credits, entry->second->credits());
    } else if (const SoftQueuePair* queue_pair = device_.find(header.destination_qpn)) {
      credits = queue_pair->credits();
    }
    return credits;
  }

  void receive_frames() {
    held_.reset();
    for (size_t count = 0; count < kMessagesPerTurn;) {
      const Bytes frame = medium_->peek();
      if (frame.empty()) return;
      const std::span<const Bytes> messages = reader_.read(frame);
      size_t& taken = medium_->messages_taken();
      if (taken < messages.size()) {
        const FrameHeader header = header_of_message(reader_.header(), taken);
        const size_t left = messages.size() - taken;
        const size_t allowed = std::min(left, credits_for(header));
        if (allowed < left) held_ = header;
        if (allowed != 0) taken += pass_through_faults(header, messages.subspan(taken, allowed));
      }
      if (taken < messages.size()) return;
      if (messages.empty()) discard(Discard::kMalformed);
      medium_->consume();
      count += std::max<size_t>(messages.size(), 1);
    }
  }

  // Returns how many it took. The rest stay where they are until the delay line has room.
  size_t pass_through_faults(const FrameHeader& header, std::span<const Bytes> messages) {
    const FaultInjector& faults = device_.faults;
    if (late_messages_.empty() && !faults.is_on(Fault::kLoss) && !faults.is_on(Fault::kDelay) &&
        !faults.is_on(Fault::kReorder)) {
      receive(header, messages);
      return messages.size();
    }
    size_t taken = 0;
    while (taken < messages.size() &&
           apply_faults(header_of_message(header, taken), messages[taken])) {
      ++taken;
    }
    return taken;
  }

  // False if it has to wait.
  bool apply_faults(const FrameHeader& header, Bytes message) {
    FaultInjector& faults = device_.faults;
    if (late_messages_.full()) return false;
    if (faults.strikes(Fault::kLoss)) return true;
    // A delay that has just been shortened reorders nothing.
    TimePoint due_at = in_order_at_ =
        std::max(in_order_at_, device_.now + faults.time(Fault::kDelay));
    if (faults.strikes(Fault::kReorder)) due_at += kReorderTime;
    if (due_at <= device_.now && device_.now < late_messages_.deadline()) {
      receive(header, {&message, 1});
      return true;
    }
    try {
      late_messages_.hold({header, {message.begin(), message.end()}}, due_at);
    } catch (const std::bad_alloc&) {
      discard(Discard::kShortage);
    }
    return true;
  }

  void release_late_arrivals() {
    for (; const LateMessage* late = late_messages_.due(device_.now); late_messages_.pop()) {
      receive(late->header, std::array{Bytes(late->bytes)});
    }
  }

  void receive(const FrameHeader& header, std::span<const Bytes> messages) {
    if (!status_.is_active) return;
    if (is_multicast(header.destination_lid)) {
      // Every seat of a member port gets a copy, so one that is not attached loses nothing.
      const auto [first, last] = device_.attachments.equal_range(header.destination_gid);
      std::for_each(first, last, [&](auto& entry) { entry.second->deliver(header, messages); });
      return;
    }
    if (base_lid(header.destination_lid, status_.lmc) != status_.lid ||
        (header.has_grh != 0 && header.destination_gid != gid_)) {
      return discard(Discard::kNoRoute, messages.size());
    }
    if (header.opcode == Opcode::kManagement) return receive_management(header, messages.front());
    SoftQueuePair* queue_pair = device_.find(header.destination_qpn);
    if (queue_pair == nullptr) return discard(Discard::kNoQueuePair, messages.size());
    queue_pair->deliver(header, messages);
  }

  void receive_management(const FrameHeader& header, Bytes payload) {
    if (!channel_ || !channel_->hears_cm) return discard(Discard::kNoQueuePair);
    if (payload.size() != kMadSize) return discard(Discard::kMalformed);
    // QP1 takes any key of the port's. One is zero only by an injected fault.
    const Pkey own = subnet_.pkey_of(port_, header.pkey);
    if (own != Pkey{} && !may_communicate(header.pkey, own)) return discard(Discard::kWrongKey);
    MadPacket packet{.mad = load_array<kMadSize>(payload, 0),
                     .peer = header.source_lid,
                     .service_level = static_cast<uint8_t>(header.service_level & 0xfU),
                     .path_bits = path_bits(header.destination_lid, status_.lmc)};
    if (header.has_grh != 0) packet.grh = grh_of(header);
    const auto mad_header = MadHeader::parse(packet.mad);
    if (!mad_header || mad_header->management_class != UMAD_CLASS_CM) {
      return discard(Discard::kMalformed);
    }
    if (!channel_->inbound.push(packet)) return discard(Discard::kNoBuffer);
    must_wake_management_ = true;
  }

  std::shared_ptr<Medium> medium_;
  std::shared_ptr<ManagementChannel> channel_;
  Subnet& subnet_;
  PortIndex port_;
  Gid gid_;
  Device device_;
  Worker worker_;
  TimePoint mads_blocked_until_ = kNever;
  bool must_wake_management_ = false;
  // As last reported by an event.
  PortStatus status_;

  FrameReader reader_;
  // The datagram that the last turn left in its lane for want of a buffer.
  std::optional<FrameHeader> held_;
  DelayLine<LateMessage> late_messages_;
  TimePoint in_order_at_{};
};

}  // namespace

Port open_port(std::vector<std::unique_ptr<Medium>> media, DeviceProfile profile) {
  IPOIB_CHECK(!media.empty());
  Port port;
  for (std::unique_ptr<Medium>& seat : media) {
    const std::shared_ptr<Medium> medium = std::move(seat);
    std::shared_ptr<ManagementChannel> channel;
    if (!port.management) {
      channel = std::make_shared<ManagementChannel>(*medium);
      port.management = make_management_port(medium, channel);
    }
    port.adapters.push_back(std::make_unique<SoftAdapter>(medium, channel, profile));
  }
  return port;
}

Port open_port(std::unique_ptr<Medium> medium, DeviceProfile profile) {
  std::vector<std::unique_ptr<Medium>> media;
  media.push_back(std::move(medium));
  return open_port(std::move(media), profile);
}

}  // namespace ipoib::soft
