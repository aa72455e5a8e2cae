// SA and CM messages: each through its parser and encoder, and then into a live control plane.
#include "datapath/hca/forwarding.h"
#include "datapath/hca/soft/subnet_administrator.h"
#include "tests/fuzz/rig.h"

namespace ipoib::fuzz {
namespace {

enum Action : uint8_t {
  kCmMessage,
  kSaRequest,
  kStrayMad,
  kDamageNextSaReply,
  kHostSends,
  kHostJoins,
  kRestartSm,
  kPause,
  kActions
};

constexpr uint8_t kAsDatagram = 0x01;
// Gives a CM message the communication IDs of the link's last.
constexpr uint8_t kFollowOn = 0x02;

struct Mischief {
  std::deque<MadPacket> strays;
  // For the SA's next replies: pairs of an offset and the byte to put there.
  std::deque<Buffer> damage;
};

class MeddlingPort final : public ForwardingManagementPort {
 public:
  MeddlingPort(std::unique_ptr<ManagementPort> real, Mischief& mischief)
      : ForwardingManagementPort(std::move(real)), mischief_(mischief) {}

  std::optional<MadPacket> receive_mad() override {
    std::optional<MadPacket> packet = ForwardingManagementPort::receive_mad();
    if (!packet && !mischief_.strays.empty()) {
      packet = mischief_.strays.front();
      mischief_.strays.pop_front();
    } else if (packet && packet->peer == soft::kSmLid && !mischief_.damage.empty()) {
      const Buffer& pairs = mischief_.damage.front();
      for (size_t at = 0; at + 1 < pairs.size(); at += 2) packet->mad.at(pairs[at]) = pairs[at + 1];
      mischief_.damage.pop_front();
    }
    return packet;
  }

 private:
  Mischief& mischief_;
};

void check_round_trips(Bytes mad) {
  if (const auto message = CmMessage::parse(mad)) {
    require(CmMessage::parse(message->encode()) == message, "a CM message survives encoding");
  }
  if (const auto message = SaMessage::parse(mad)) {
    const auto again = SaMessage::parse(message->encode());
    require(again && again->method == message->method && again->status == message->status &&
                again->transaction == message->transaction &&
                again->components == message->components && again->record == message->record,
            "an SA message survives encoding");
  }
}

void send_cm_message(Peer& peer, const Step& step) {
  Buffer mad = step.sized(kMadSize);
  if (auto message = CmMessage::parse(mad); message && step.has(kFollowOn)) {
    const CmMessage sound = peer.answer(message->kind);
    message->local_id = sound.local_id;
    message->remote_id = sound.remote_id;
    mad = testing::copy_of(message->encode());
  }
  peer.send_cm(mad, step.has(kAsDatagram));
}

void take_step(Rig& rig, Mischief& mischief, const Step& step) {
  const IpAddress group = IpAddress::v4({239, 0, 0, static_cast<uint8_t>(step.options % 4)});
  switch (step.action % kActions) {
    case kCmMessage: return send_cm_message(rig.peer, step);
    case kSaRequest:
      if (const auto reply = soft::answer_sa_request(rig.peer.medium(), step.bytes)) {
        require(MadHeader::parse(*reply).has_value(), "the soft SA replies with a MAD");
      }
      return;
    case kStrayMad:
      mischief.strays.push_back({.mad = load_array<kMadSize>(step.sized(kMadSize), 0),
                                 .size = std::min(step.bytes.size(), kMadSize),
                                 .peer = Lid{step.options}});
      rig.node.wake();
      return;
    case kDamageNextSaReply: return mischief.damage.push_back(step.bytes);
    case kHostSends:
      if (!step.has(0x80)) return rig.send_to_peer(step.options);
      rig.node.host.send({.to = group, .size = 3000});
      return;
    case kHostJoins: return step.has(0x80) ? rig.node.host.leave(group) : rig.node.host.join(group);
    case kRestartSm: return rig.world.change_subnet().restart_sm();
    default: rig.run_for(pause_of(step));
  }
}

// Its trailing zeros are left off, so that mutations fall where the fields are.
Step carrying(Action action, uint8_t options, const Mad& mad) {
  Buffer bytes = testing::copy_of(mad);
  while (action == kCmMessage && bytes.back() == 0) bytes.pop_back();
  return {action, options, bytes};
}

}  // namespace

void play(const Script& script) {
  Mischief mischief;
  Rig rig(Mode::kConnected, script.size(), [&](Port& port) {
    port.management = std::make_unique<MeddlingPort>(std::move(port.management), mischief);
  });
  // It chooses the transport of the link's own REQs.
  rig.peer.accepts_rc = script.empty() || !script.back().has(kAsDatagram);
  rig.peer.answers_requests = false;
  rig.introduce();
  for (const Step& step : script) {
    // A parser costs little beside a link, so it sees the message cut short at many places.
    for (size_t size = step.options % 4U; size < kMadSize / 2; size += 4) {
      check_round_trips(testing::copy_of(step.sized(size)));
    }
    check_round_trips(step.sized(kMadSize));
    take_step(rig, mischief, step);
    rig.settle();
  }
  mischief.damage.clear();
  rig.send_to_peer(0);
  rig.finish();
}

std::vector<Script> seeds() {
  const Rig rig(Mode::kConnected);
  const Peer& peer = rig.peer;
  std::vector<Script> scripts;
  for (const uint8_t carrier : {uint8_t{0}, kAsDatagram}) {
    const auto answer = [&](CmKind kind) {
      return carrying(kCmMessage, carrier | kFollowOn, peer.answer(kind).encode());
    };
    const Step request = carrying(kCmMessage, carrier, peer.request().encode());
    const Step packet{kHostSends, 100};
    const Step pause{kPause, static_cast<uint8_t>(14 | carrier)};
    for (const CmKind kind : {CmKind::kReceiptAcknowledgement, CmKind::kReject, CmKind::kReadyToUse,
                              CmKind::kDisconnectRequest, CmKind::kDisconnectReply, CmKind::kFence,
                              CmKind::kFenceReply}) {
      scripts.push_back({request, answer(kind), pause});
      scripts.push_back({packet, answer(kind), pause});
    }
    scripts.push_back({packet, answer(CmKind::kReply), answer(CmKind::kDisconnectRequest)});
    scripts.push_back({packet, answer(CmKind::kReply), packet, pause});
    scripts.push_back({request, request});
  }

  const Gid port = peer.address().id.gid;
  const MemberRecord broadcast = *rig.node.interface().control().broadcast();
  const Gid group = mgid_for(IpAddress::v4({239, 0, 0, 1}), kDefaultPkey);
  for (const SaMessage& request :
       {path_query(port, rig.node.interface().address().id.gid, kDefaultPkey, 0),
        broadcast_join(port, broadcast.mgid, kDefaultPkey),
        group_join(broadcast, port, group, join_state::kFull),
        group_leave(port, broadcast.mgid, join_state::kFull)}) {
    scripts.push_back({carrying(kSaRequest, 0, request.encode()), {kHostJoins, 1}});
    scripts.push_back({carrying(kStrayMad, 1, request.encode())});
  }
  // The status, and the bytes of each kind of record that hold its LID, keys and MTU.
  for (const Buffer& damage : {Buffer{4, 1}, Buffer{5, 1}, Buffer{88, 1, 92, 0xc1, 94, 0x83},
                               Buffer{96, 0, 97, 2, 106, 0x80, 110, 0x81}}) {
    for (const Step& cause :
         {Step{kHostSends, 100}, Step{kHostSends, 0x81}, Step{kHostJoins, 1}, Step{kRestartSm}}) {
      scripts.push_back({{kDamageNextSaReply, 0, damage}, cause, {kPause, 12}});
    }
  }
  return scripts;
}

}  // namespace ipoib::fuzz
