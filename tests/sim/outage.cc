#include "tests/sim/outage.h"

#include <fmt/format.h>

namespace ipoib::sim {
namespace {

using Kind = Outage::Kind;

constexpr Duration kMessagePause = 5ms;
// Longer than a DREQ is repeated for.
constexpr Duration kDeafness = 600ms;

class Trial {
 public:
  Trial(World& world, const Place& sender, const Place& receiver, const Outage& outage)
      : world_(world),
        sender_(sender),
        receiver_(receiver),
        outage_(outage),
        victim_(outage.strikes_sender ? sender.node : receiver.node) {}

  void run() {
    prepare();
    const size_t overtaken = world_.ledger().overtaken();
    strike(victim_, outage_.kind);
    if (outage_.hides_a_restart) {
      Node& other = outage_.strikes_sender ? receiver_.node : sender_.node;
      strike(other, Kind::kKill);
      world_.start(other);
    }
    if (outage_.has_traffic) {
      stream(outage_.length, std::max(kMessagePause, outage_.length / 100));
    } else {
      world_.run_for(outage_.length);
    }
    mend();
    stream(kRecoveryLimit);
    const std::vector<MessageId> ids = stream(kMessagePause * 2 * addresses_.size());
    world_.run_for(kRecoveryLimit);
    for (const MessageId id : ids) {
      require(world_.ledger().has_arrived(id, receiver_.host.id()), "traffic returns within 1 s");
    }
    require(!ids.empty(), "carrier returns within 1 s");
    require(world_.ledger().overtaken() == overtaken, "each flow keeps its order across an outage");
  }

 private:
  void prepare() {
    addresses_ = {receiver_.host.address(), receiver_.host.address(true)};
    for (size_t count = 1; count <= outage_.proxied_addresses; ++count) {
      const auto number = static_cast<uint8_t>(count);
      addresses_.push_back(number % 2 == 0 ? IpAddress::v4({10, 200, 0, number})
                                           : IpAddress::v6({0xfd, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
                                                            0, 0x20, 0, number}));
      receiver_.host.proxy_for(addresses_.back());
      world_.run_for(10ms);
    }
    for (const IpAddress& address : addresses_) {
      require(world_.resolve(sender_.host, address), "a neighbour answers");
    }
    stream(100ms);
    world_.run_for(outage_.has_traffic ? 0s : 2s);
  }

  void strike(Node& node, Kind kind) {
    // As on an interface that systemd keeps.
    const auto neighbours = node.host.neighbours;
    switch (kind) {
      case Kind::kCable: return world_.set_cable(node, false);
      case Kind::kDown: return set_up(false);
      case Kind::kKill: World::kill(node); break;
      case Kind::kStop: world_.stop(node); break;
    }
    node.host.neighbours = neighbours;
  }

  void mend() {
    if (outage_.kind == Kind::kDown) return set_up(true);
    if (outage_.kind != Kind::kCable) return world_.start(victim_);
    world_.set_cable(victim_, true);
    if (!outage_.loses_dreqs) return;
    world_.set_fault(soft::Fault::kMadLoss, soft::kCertain);
    world_.run_for(kDeafness);
    world_.set_fault(soft::Fault::kMadLoss, 0);
    world_.run_until([this] { return victim_.host.has_carrier; }, kRecoveryLimit);
  }

  void set_up(bool is_up) {
    HostState state = victim_.host.state;
    state.is_up = is_up;
    victim_.host.set_state(state);
  }

  // Where there should be a connection, every third message fits nothing else.
  std::vector<MessageId> stream(Duration time, Duration pause = kMessagePause) {
    std::vector<MessageId> ids;
    for (const TimePoint end = world_.now() + time; world_.now() < end; ++count_) {
      if (sender_.node.host.has_carrier) {
        const bool is_large = count_ % 3 == 0 &&
                              sender_.node.interface().mode() == Mode::kConnected &&
                              receiver_.node.config.link.datapath.connected_receive_depth != 0;
        ids.push_back(sender_.host.send(
            {.to = addresses_[count_ % addresses_.size()], .size = is_large ? 5000U : 100U}));
      }
      world_.run_for(std::min(pause, end - world_.now()));
    }
    return ids;
  }

  World& world_;
  const Place& sender_;
  const Place& receiver_;
  const Outage& outage_;
  Node& victim_;
  std::vector<IpAddress> addresses_;
  size_t count_ = 0;
};

}  // namespace

std::string to_string(const Outage& outage) {
  constexpr std::array kNames = {"a pulled cable", "a downed link", "a kill", "a stop"};
  return fmt::format("{} at the {} for {} ms, with {} proxied addresses{}{}{}",
                     kNames.at(raw(outage.kind)), outage.strikes_sender ? "sender" : "receiver",
                     outage.length / 1ms, outage.proxied_addresses,
                     outage.has_traffic ? "" : ", idle", outage.loses_dreqs ? ", DREQs lost" : "",
                     outage.hides_a_restart ? ", the other end restarted" : "");
}

void check_recovery(World& world, const Place& sender, const Place& receiver,
                    const Outage& outage) {
  Trial(world, sender, receiver, outage).run();
}

}  // namespace ipoib::sim
