#include "datapath/hca/soft/soft_management.h"

#include "datapath/base/ring.h"
#include "datapath/hca/soft/delay_line.h"
#include "datapath/hca/soft/pkey_table.h"
#include "datapath/hca/soft/subnet_administrator.h"

namespace ipoib::soft {
namespace {

constexpr size_t kMadQueueDepth = 512;
constexpr size_t kMadsPerTurn = 128;
// The well-known GUID at which a packet with a GRH finds the SA.
constexpr Guid kSaGuid{0x0200000000000002};

class SoftManagementPort final : public ManagementPort {
 public:
  SoftManagementPort(std::shared_ptr<Medium> medium, std::shared_ptr<ManagementChannel> channel)
      : medium_(std::move(medium)),
        channel_(std::move(channel)),
        subnet_(medium_->subnet()),
        port_(medium_->seat().port),
        gid_(Gid::of_port(Guid{subnet_[port_].guid.load()})),
        pkeys_(*medium_),
        // Another seed than the adapter's, so that their faults are independent.
        faults_(subnet_.faults, ~medium_->seat().incarnation) {}

  std::string name() const override { return medium_->name(); }

  PortInfo query_port() override {
    const bool is_active = is_plugged_in();
    if (!is_active) {
      channel_->has_seen_port_down = true;
      medium_->wake();
    }
    const Traits traits = subnet_.traits();
    const Pkey default_pkey = subnet_.pkey_of(port_, kDefaultPkey);
    return {.active = is_active,
            .number = 1,
            .adapter = gid_.guid(),
            .gid = gid_,
            .lid = subnet_.lid(port_),
            .lmc = traits.lmc,
            .sm_lid = kSmLid,
            .mtu = subnet_.port_mtu(),
            .requires_grh = subnet_.requires_grh(port_),
            .first_pkey = default_pkey != Pkey{} ? default_pkey : kDefaultPkey,
            .rate = decode_rate(traits.port_rate)};
  }

  std::optional<PkeyEntry> find_pkey(Pkey partition) override { return pkeys_.find(partition); }

  void send_mad(const MadPacket& packet) override {
    if (!is_plugged_in()) return;
    if (packet.pkey_index >= pkeys_.size()) return discard(Discard::kWrongKey);
    if (!packet.grh && subnet_.requires_grh(port_)) return discard(Discard::kNoGrh);
    if (packet.peer == kSmLid) return ask_administrator(packet);
    if (!channel_->outbound.push({packet, pkeys_[packet.pkey_index]})) {
      return discard(Discard::kCongestion);
    }
    medium_->wake();
  }

  std::optional<MadPacket> receive_mad() override { return mads_.take(); }

  bool claim_connection_management() override {
    if (!channel_->hears_cm && !medium_->claim_cm()) return false;
    channel_->hears_cm = true;
    subnet_[port_].cm_seat = raw(medium_->seat().index) + 1U;
    return true;
  }
  // A soft fabric has no kernel, so only our own links can hold it.
  std::string why_claim_failed() const override {
    return "Another ipoibd on this port, usually the parent interface, or a DPDK port took QP1 "
           "first";
  }

  void hold_group(const Gid& mgid) override { medium_->hold(mgid.hash()); }
  bool release_group(const Gid& mgid) override { return medium_->release(mgid.hash()); }

  void advance(TimePoint now) override {
    now_ = now;
    faults_.refresh();
    for (size_t count = 0; count < kMadsPerTurn && !mads_.full(); ++count) {
      const MadPacket* packet = channel_->inbound.front();
      if (packet == nullptr) break;
      apply_faults(*packet);
      channel_->inbound.pop();
    }
    for (; const MadPacket* packet = late_mads_.due(now); late_mads_.pop()) deliver(*packet);
  }

  std::optional<AdapterEvent> next_event() override {
    const ibv_event_type* type = channel_->events.front();
    if (type == nullptr) return std::nullopt;
    const AdapterEvent event{*type};
    channel_->events.pop();
    pkeys_.refresh();
    return event;
  }

  TimePoint prepare_to_sleep() override {
    const bool is_idle = mads_.empty() && channel_->inbound.empty() && channel_->events.empty();
    return is_idle ? late_mads_.deadline() : kAtOnce;
  }
  int descriptor() const override { return channel_->doorbell->descriptor(); }
  void clear_descriptor() override { channel_->doorbell->clear(); }

 private:
  void discard(Discard cause) { medium_->discards().add(cause); }
  bool is_plugged_in() const { return subnet_[port_].cable_pulled == 0; }

  void ask_administrator(const MadPacket& packet) {
    if (faults_.strikes(Fault::kMadLoss) || subnet_.sm_off != 0) return;
    if (packet.grh && packet.grh->destination != Gid::of_port(kSaGuid)) {
      return discard(Discard::kNoRoute);
    }
    const auto reply = answer_sa_request(*medium_, packet.bytes());
    if (!reply) return discard(Discard::kMalformed);
    MadPacket answer{.mad = *reply, .peer = kSmLid, .path_bits = packet.path_bits};
    if (packet.grh) answer.grh = {.source = packet.grh->destination, .destination = gid_};
    apply_faults(answer);
  }

  void apply_faults(const MadPacket& packet) {
    if (faults_.strikes(Fault::kMadLoss)) return;
    for (int copies = faults_.strikes(Fault::kMadDuplicate) ? 2 : 1; copies > 0; --copies) {
      const Duration delay = faults_.time_up_to(Fault::kMadDelay);
      delay == 0s ? deliver(packet) : deliver_at(packet, now_ + delay);
    }
  }

  void deliver(const MadPacket& packet) {
    if (mads_.full()) return discard(Discard::kNoBuffer);
    mads_.push(packet);
  }

  void deliver_at(const MadPacket& packet, TimePoint when) {
    if (late_mads_.full()) return discard(Discard::kNoBuffer);
    try {
      late_mads_.hold(packet, when);
    } catch (const std::bad_alloc&) {
      discard(Discard::kShortage);
    }
  }

  std::shared_ptr<Medium> medium_;
  std::shared_ptr<ManagementChannel> channel_;
  Subnet& subnet_;
  PortIndex port_;
  Gid gid_;
  PkeyTable pkeys_;
  FaultInjector faults_;
  TimePoint now_{};
  Ring<MadPacket> mads_{kMadQueueDepth};
  DelayLine<MadPacket> late_mads_;
};

}  // namespace

std::unique_ptr<ManagementPort> make_management_port(std::shared_ptr<Medium> medium,
                                                     std::shared_ptr<ManagementChannel> channel) {
  return std::make_unique<SoftManagementPort>(std::move(medium), std::move(channel));
}

}  // namespace ipoib::soft
