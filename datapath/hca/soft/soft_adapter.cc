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

// What one turn takes off the wire: little enough to be still in cache when the driver reads it.
constexpr size_t kMessagesPerTurn = 128;
constexpr size_t kBytesPerTurn = size_t{256} * 1024;
// How often an adapter that is not receiving looks for room to send.
constexpr Duration kRoomTick = 1ms;
constexpr Duration kReorderTime = 1ms;

// What a port raises events about.
struct PortStatus {
  bool is_active;
  uint32_t sm_starts;
  uint32_t renumberings;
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
    device_.pkeys.clear_excluded();
  }

  // The last DREQs of an interface may still wait in the channel.
  ~SoftAdapter() override {
    if (!has_mads_to_send()) return;
    while (has_mads_to_send()) forward_mads();
    medium_->flush();
  }

  std::string name() const override { return medium_->name(); }
  AdapterLimits limits() const override { return {kMaxQueueDepth, kMaxCompletionQueueDepth}; }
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
    require(is_unicast(vector.lid) || (is_multicast(vector.lid) && vector.global),
            "create an address handle");
    return std::make_unique<SoftAddressHandle>(device_, vector);
  }

  Worker& worker() override { return worker_; }
  std::optional<AdapterEvent> next_event() override { return device_.events.take(); }

  void advance(TimePoint now) override {
    device_.now = now;
    ++device_.turn;
    device_.faults.refresh();
    if (device_.wire.needs_advance()) advance_wire(device_);
    medium_->maintain(now);
    notice_port_changes();
    for (SoftCompletionQueue* queue : device_.completion_queues) queue->reveal(now);
    has_taken_frame_ = false;
    if (!is_paused_) {
      receive_frames();
      release_late_arrivals();
    }
    forward_mads();
    std::erase_if(device_.busy, [](SoftQueuePair* queue_pair) { return !queue_pair->run(); });
    if (device_.wire.is_limited()) share_wire(device_);
    medium_->flush();
    if (std::exchange(must_wake_management_, false)) channel_->doorbell->ring();
  }

  void pause_receiving(bool is_paused) override { is_paused_ = is_paused; }

  unsigned take_completion_events() override { return std::exchange(device_.completion_events, 0); }

  TimePoint prepare_to_sleep() override {
    // Only a receiver hears of room from the medium. A frame that we took may have been our own.
    const bool is_receiving = !is_paused_ && !late_messages_.full();
    if (device_.completion_events != 0 || !device_.events.empty() || has_mads_to_send() ||
        status_ != read_status() || has_been_seen_down() ||
        (is_receiving ? !medium_->prepare_to_sleep() : has_taken_frame_)) {
      return kAtOnce;
    }
    TimePoint deadline = std::min({is_paused_ ? kNever : late_messages_.deadline(),
                                   mads_blocked_until_, medium_->maintenance_deadline()});
    if (!is_receiving && !device_.busy.empty())
      deadline = std::min(deadline, device_.now + kRoomTick);
    for (auto* queue : device_.completion_queues) deadline = std::min(deadline, queue->deadline());
    for (const SoftQueuePair* busy : device_.busy) deadline = std::min(deadline, busy->deadline());
    return device_.wire.is_limited() ? std::min(deadline, wire_deadline(device_)) : deadline;
  }

  int descriptor() const override { return medium_->descriptor(); }
  void clear_descriptor() override { medium_->clear_descriptor(); }

 private:
  void discard(Discard cause) { device_.discards.add(cause); }

  PortStatus read_status() const {
    return {subnet_[port_].cable_pulled == 0, subnet_.sm_starts, subnet_.renumberings,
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
      device_.pkeys.clear_excluded();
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

  // Like any datagram, a MAD waits for room. It has a virtual lane of its own, so no rate holds it.
  void forward_mads() {
    mads_blocked_until_ = kNever;
    for (size_t count = 0; count < kMessagesPerTurn && has_mads_to_send(); ++count) {
      const auto& [packet, pkey] = *channel_->outbound.front();
      const FrameHeader header{.opcode = Opcode::kManagement,
                               .service_level = packet.service_level,
                               .pkey = pkey,
                               .destination_lid = packet.peer};
      const std::array messages{Message{{Bytes(packet.mad)}}};
      if (device_.fabric_switch.forward(header, messages, device_.now) == 0) {
        mads_blocked_until_ = device_.fabric_switch.discard_deadline();
      } else {
        channel_->outbound.pop();
      }
    }
  }

  void receive_frames() {
    for (size_t count = 0, bytes = 0; count < kMessagesPerTurn && bytes < kBytesPerTurn;) {
      const Bytes frame = medium_->peek();
      if (frame.empty()) return;
      const std::span<const Bytes> messages = reader_.read(frame);
      // A train is likely the segments of one GSO packet, and GRO merges only within a turn.
      if (count + messages.size() > kMessagesPerTurn) return;
      size_t& taken = medium_->messages_taken();
      if (taken < messages.size()) {
        taken += pass_through_faults(header_of_message(reader_.header(), taken),
                                     messages.subspan(taken));
      }
      if (taken < messages.size()) return;
      if (messages.empty()) discard(Discard::kMalformed);
      medium_->consume();
      has_taken_frame_ = true;
      count += std::max<size_t>(messages.size(), 1);
      bytes += frame.size();
    }
  }

  // This and receive() return how many they took. The rest stay where they are until a later turn.
  size_t pass_through_faults(const FrameHeader& header, std::span<const Bytes> messages) {
    const FaultInjector& faults = device_.faults;
    if (late_messages_.empty() && !faults.is_on(Fault::kLoss) && !faults.is_on(Fault::kDelay) &&
        !faults.is_on(Fault::kReorder)) {
      return receive(header, messages);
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
      return receive(header, {&message, 1}) != 0;
    }
    try {
      late_messages_.hold({header, {message.begin(), message.end()}}, due_at);
    } catch (const std::bad_alloc&) {
      discard(Discard::kShortage);
    }
    return true;
  }

  void release_late_arrivals() {
    for (size_t count = 0; count < kMessagesPerTurn; ++count) {
      const LateMessage* late = late_messages_.due(device_.now);
      if (late == nullptr || receive(late->header, std::array{Bytes(late->bytes)}) == 0) break;
      late_messages_.pop();
    }
  }

  size_t receive(const FrameHeader& header, std::span<const Bytes> messages) {
    if (!status_.is_active) return messages.size();
    if (is_multicast(header.destination_lid)) {
      size_t taken = 0;
      while (taken < messages.size() && receive_multicast(header, messages[taken])) ++taken;
      return taken;
    }
    if (header.destination_lid != lid_of(port_, status_.renumberings) ||
        (header.has_grh != 0 && header.destination_gid != gid_)) {
      return device_.discards.add(Discard::kNoRoute, messages.size());
    }
    if (header.opcode == Opcode::kManagement) {
      receive_management(header, messages.front());
      return messages.size();
    }
    SoftQueuePair* queue_pair = device_.find(header.destination_qpn);
    return queue_pair != nullptr ? queue_pair->deliver(header, messages)
                                 : device_.discards.add(Discard::kNoQueuePair, messages.size());
  }

  // False if it has to wait. Every seat of a member port gets a copy, so one that is not attached
  // to the group loses nothing.
  bool receive_multicast(const FrameHeader& header, Bytes message) {
    const auto [first, last] = device_.attachments.equal_range(header.destination_gid);
    if (std::any_of(first, last, [](auto& entry) { return entry.second->ran_dry_this_turn(); })) {
      return false;
    }
    std::for_each(first, last, [&](auto& entry) { entry.second->deliver(header, {&message, 1}); });
    return true;
  }

  void receive_management(const FrameHeader& header, Bytes payload) {
    if (!channel_ || !channel_->hears_cm) return discard(Discard::kNoQueuePair);
    if (payload.size() != kMadSize) return discard(Discard::kMalformed);
    const MadPacket packet{.mad = load_array<kMadSize>(payload, 0),
                           .peer = header.source_lid,
                           .service_level = static_cast<uint8_t>(header.service_level & 0xfU)};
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
  bool is_paused_ = false;
  // In the last turn.
  bool has_taken_frame_ = false;
  // As last reported by an event.
  PortStatus status_;

  FrameReader reader_;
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
