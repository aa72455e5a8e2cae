#include "datapath/hca/soft/soft_adapter.h"

#include <infiniband/umad_types.h>

#include <cerrno>
#include <new>

#include "datapath/base/error.h"
#include "datapath/hca/soft/delay_line.h"
#include "datapath/hca/soft/queue_pair.h"
#include "datapath/hca/soft/subnet_administrator.h"

namespace ipoib::soft {
namespace {

// What one turn takes off the wire: little enough to be still in cache when the driver reads it.
constexpr size_t kMessagesPerTurn = 128;
constexpr size_t kBytesPerTurn = size_t{256} * 1024;
constexpr size_t kMadQueueDepth = 512;
constexpr size_t kPkeyTableSize = 128;
constexpr Duration kReorderTime = 1ms;

// What a port raises events about.
struct Standing {
  bool is_active;
  uint32_t sm_starts;
  uint32_t renumberings;
  uint32_t exclusion_changes;

  bool operator==(const Standing&) const = default;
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
  SoftAdapter(std::unique_ptr<Medium> medium, DeviceProfile profile)
      : medium_(std::move(medium)),
        subnet_(medium_->subnet()),
        port_(medium_->seat().port),
        gid_(Gid::of_port(Guid{subnet_[port_].guid.load()})),
        device_(*medium_, profile),
        standing_(read_standing()) {
    strike_out_lost_pkeys();
  }

  std::string name() const override { return medium_->name(); }
  AdapterLimits limits() const override { return {kMaxQueueDepth, kMaxCompletionQueueDepth}; }

  PortInfo query_port() override {
    return {.active = is_plugged_in(),
            .number = 1,
            .adapter = gid_.guid(),
            .gid = gid_,
            .lid = subnet_.lid(port_),
            .sm_lid = kSmLid,
            .mtu = kPortMtu,
            .first_pkey = kDefaultPkey,
            .rate = decode_rate(kPortRate)};
  }

  // The fabric admits nearly every partition, so the table fills as keys are asked for. A key that
  // comes back gets another index while there is one, as it may from a real subnet manager.
  std::optional<PkeyEntry> find_pkey(Pkey partition) override {
    std::vector<Pkey>& table = device_.pkeys;
    const Pkey pkey = full_member(partition);
    if (!subnet_.admits(port_, pkey)) return std::nullopt;
    auto entry = std::ranges::find(table, pkey);
    if (entry == table.end() && table.size() < kPkeyTableSize) entry = table.emplace(table.end());
    if (entry == table.end()) entry = std::ranges::find(table, Pkey{});
    if (entry == table.end()) return std::nullopt;
    *entry = pkey;
    return PkeyEntry{pkey, static_cast<uint16_t>(entry - table.begin())};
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

  void send_mad(const MadPacket& packet) override {
    if (!is_plugged_in()) return;
    if (packet.pkey_index >= device_.pkeys.size()) return discard(Discard::kWrongKey);
    if (packet.peer == kSmLid) return ask_administrator(packet);
    if (unsent_mads_.full()) {
      discard(Discard::kCongestion);
    } else {
      unsent_mads_.push(packet);
    }
    forward_mads();
    medium_->flush();
  }

  std::optional<MadPacket> receive_mad() override { return take_from(mads_); }
  std::optional<AdapterEvent> next_event() override { return take_from(device_.events); }

  bool claim_connection_management() override {
    hears_cm_ = hears_cm_ || medium_->claim_cm();
    if (hears_cm_) subnet_[port_].cm_seat = raw(medium_->seat().index) + 1U;
    return hears_cm_;
  }

  void hold_group(const Gid& mgid) override { medium_->hold(mgid.hash()); }
  bool release_group(const Gid& mgid) override { return medium_->release(mgid.hash()); }

  void advance(TimePoint now) override {
    device_.now = now;
    ++device_.turn;
    device_.faults.refresh();
    medium_->maintain(now);
    notice_port_changes();
    for (SoftCompletionQueue* queue : device_.completion_queues) queue->reveal(now);
    receive_frames();
    release_late_arrivals();
    forward_mads();
    std::erase_if(device_.busy, [](SoftQueuePair* queue_pair) { return !queue_pair->run(); });
    medium_->flush();
  }

  unsigned take_completion_events() override { return std::exchange(device_.completion_events, 0); }

  TimePoint prepare_to_sleep() override {
    if (device_.completion_events != 0 || !device_.events.empty() || !mads_.empty() ||
        standing_ != read_standing() || (!late_messages_.full() && !medium_->prepare_to_sleep())) {
      return kAtOnce;
    }
    TimePoint deadline = std::min({late_messages_.deadline(), late_mads_.deadline(),
                                   mads_blocked_until_, medium_->maintenance_deadline()});
    for (auto* queue : device_.completion_queues) deadline = std::min(deadline, queue->deadline());
    for (const SoftQueuePair* busy : device_.busy) deadline = std::min(deadline, busy->deadline());
    return deadline;
  }

  int descriptor() const override { return medium_->descriptor(); }
  void clear_descriptor() override { medium_->clear_descriptor(); }

 private:
  template <typename T>
  static std::optional<T> take_from(Ring<T>& ring) {
    if (ring.empty()) return std::nullopt;
    const T item = ring.front();
    ring.pop();
    return item;
  }

  void discard(Discard cause) { device_.discards.add(cause); }

  bool is_plugged_in() const { return subnet_[port_].cable_pulled == 0; }

  Standing read_standing() const {
    return {is_plugged_in(), subnet_.sm_starts, subnet_.renumberings, subnet_.exclusion_changes};
  }

  void notice_port_changes() {
    const Standing before = std::exchange(standing_, read_standing());
    if (standing_.is_active != before.is_active) {
      device_.raise(standing_.is_active ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
    }
    if (standing_.renumberings != before.renumberings) device_.raise(IBV_EVENT_LID_CHANGE);
    if (standing_.sm_starts != before.sm_starts) device_.raise(IBV_EVENT_CLIENT_REREGISTER);
    if (standing_.exclusion_changes != before.exclusion_changes) {
      strike_out_lost_pkeys();
      device_.raise(IBV_EVENT_PKEY_CHANGE);
    }
  }

  void strike_out_lost_pkeys() {
    std::ranges::replace_if(
        device_.pkeys, [this](Pkey pkey) { return !subnet_.admits(port_, pkey); }, Pkey{});
  }

  void ask_administrator(const MadPacket& packet) {
    if (device_.faults.strikes(Fault::kMadLoss) || subnet_.sm_off != 0) return;
    const auto reply = answer_sa_request(*medium_, packet.bytes());
    if (!reply) return discard(Discard::kMalformed);
    take_mad({.mad = *reply, .peer = kSmLid});
  }

  // Like any datagram, a MAD waits for room on the wire.
  void forward_mads() {
    for (mads_blocked_until_ = kNever; !unsent_mads_.empty(); unsent_mads_.pop()) {
      const MadPacket& packet = unsent_mads_.front();
      if (device_.fabric_switch.forward({.opcode = Opcode::kManagement,
                                         .service_level = packet.service_level,
                                         .pkey = device_.pkeys[packet.pkey_index],
                                         .destination_lid = packet.peer},
                                        std::array{Message{{Bytes(packet.mad)}}},
                                        device_.now) == 0) {
        mads_blocked_until_ = device_.fabric_switch.discard_deadline();
        return;
      }
    }
  }

  void receive_frames() {
    for (size_t count = 0, bytes = 0; count < kMessagesPerTurn && bytes < kBytesPerTurn;) {
      const Bytes frame = medium_->peek();
      if (frame.empty()) return;
      const std::span<const Bytes> messages = reader_.read(frame);
      // A train is likely one run of TCP segments, which the driver joins only within a turn.
      if (count + messages.size() > kMessagesPerTurn) return;
      size_t& taken = medium_->messages_taken();
      if (taken < messages.size()) {
        taken += pass_through_faults(header_of_message(reader_.header(), taken),
                                     messages.subspan(taken));
      }
      if (taken < messages.size()) return;
      if (messages.empty()) discard(Discard::kMalformed);
      medium_->consume();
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
           run_risks(header_of_message(header, taken), messages[taken])) {
      ++taken;
    }
    return taken;
  }

  // False if it has to wait.
  bool run_risks(const FrameHeader& header, Bytes message) {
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
    hold_or_discard(
        [&] { late_messages_.hold({header, {message.begin(), message.end()}}, due_at); });
    return true;
  }

  // What a fault makes late waits on the heap.
  void hold_or_discard(const auto& hold) {
    try {
      hold();
    } catch (const std::bad_alloc&) {
      discard(Discard::kShortage);
    }
  }

  void release_late_arrivals() {
    for (size_t count = 0; count < kMessagesPerTurn; ++count) {
      const LateMessage* late = late_messages_.due(device_.now);
      if (late == nullptr || receive(late->header, std::array{Bytes(late->bytes)}) == 0) break;
      late_messages_.pop();
    }
    for (; const MadPacket* packet = late_mads_.due(device_.now); late_mads_.pop()) {
      queue_mad(*packet);
    }
  }

  void queue_mad(const MadPacket& packet) {
    if (mads_.full()) return discard(Discard::kNoBuffer);
    mads_.push(packet);
  }

  void take_mad(const MadPacket& packet) {
    FaultInjector& faults = device_.faults;
    if (faults.strikes(Fault::kMadLoss)) return;
    for (int copies = faults.strikes(Fault::kMadDuplicate) ? 2 : 1; copies > 0; --copies) {
      const Duration delay = faults.time_up_to(Fault::kMadDelay);
      if (delay == 0s) {
        queue_mad(packet);
      } else if (late_mads_.full()) {
        discard(Discard::kNoBuffer);
      } else {
        hold_or_discard([&] { late_mads_.hold(packet, device_.now + delay); });
      }
    }
  }

  size_t receive(const FrameHeader& header, std::span<const Bytes> messages) {
    if (!standing_.is_active) return messages.size();
    if (is_multicast(header.destination_lid)) {
      size_t taken = 0;
      while (taken < messages.size() && receive_multicast(header, messages[taken])) ++taken;
      return taken;
    }
    if (header.destination_lid != lid_of(port_, standing_.renumberings) ||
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
    if (!hears_cm_) return discard(Discard::kNoQueuePair);
    if (payload.size() != kMadSize) return discard(Discard::kMalformed);
    const MadPacket packet{.mad = load_array<kMadSize>(payload, 0),
                           .peer = header.source_lid,
                           .service_level = static_cast<uint8_t>(header.service_level & 0xfU)};
    const auto mad_header = MadHeader::parse(packet.mad);
    if (!mad_header || mad_header->management_class != UMAD_CLASS_CM) {
      return discard(Discard::kMalformed);
    }
    take_mad(packet);
  }

  std::unique_ptr<Medium> medium_;
  Subnet& subnet_;
  PortIndex port_;
  Gid gid_;
  Device device_;
  Ring<MadPacket> mads_{kMadQueueDepth};
  Ring<MadPacket> unsent_mads_{kMadQueueDepth};
  TimePoint mads_blocked_until_ = kNever;
  bool hears_cm_ = false;
  // As last reported by an event.
  Standing standing_;

  FrameReader reader_;
  DelayLine<LateMessage> late_messages_;
  TimePoint in_order_at_{};
  DelayLine<MadPacket> late_mads_;
};

}  // namespace

std::unique_ptr<Adapter> make_adapter(std::unique_ptr<Medium> medium, DeviceProfile profile) {
  return std::make_unique<SoftAdapter>(std::move(medium), profile);
}

}  // namespace ipoib::soft
