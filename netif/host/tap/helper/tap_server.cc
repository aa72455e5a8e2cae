#include "netif/host/tap/helper/tap_server.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <cerrno>
#include <thread>

#include "netif/host/tap/helper/steering_programs.h"

namespace ipoib::helper {
namespace {

using Wait = MessageSocket::Wait;

// The daemon decides when carrier goes, so the helper's copies must not drop it.
void freeze_carrier(std::vector<TapDevice>& queues) {
  for (TapDevice& queue : queues) queue.freeze_carrier();
}

}  // namespace

void answer(const MessageSocket& socket, const std::function<Success(Datagram&)>& handle) {
  // Made beforehand, since the daemon waits for a reply whatever happens.
  static const std::string kOutOfMemory =
      codec::encode<Reply>(Failure{"the helper is out of memory", true});
  Datagram request;
  std::string reply;
  std::vector<int> attached;
  try {
    request = socket.receive(Wait::kYes);
    const Success success = handle(request);
    for (const FileDescriptor& descriptor : request.descriptors)
      attached.push_back(descriptor.get());
    reply = codec::encode<Reply>(success);
  } catch (const HelperLost&) {
    throw;
  } catch (const Error& error) {
    try {
      reply = codec::encode<Reply>(Failure::of(error));
    } catch (const std::bad_alloc&) {
      reply.clear();
    }
  } catch (const std::bad_alloc&) {
    if (request.bytes.empty()) socket.discard();
  }
  socket.send(reply.empty() ? kOutOfMemory : reply, Wait::kYes, attached);
}

TapServer::TapServer(Channels daemon, FrontConfig config, NetworkNamespace destination,
                     AddressSource configured_addresses)
    : daemon_(std::move(daemon)),
      config_(std::move(config)),
      destination_(std::move(destination)),
      configured_addresses_(std::move(configured_addresses)) {
  poller_.watch(daemon_.requests.descriptor(), EPOLLIN, [this](uint32_t) { serve_request(); });
  poller_.watch(daemon_.events.descriptor(), EPOLLIN, [this](uint32_t) { read_settings(); });
}

void TapServer::run() {
  for (;;) {
    try {
      turn();
    } catch (const HelperLost&) {
      return;
    } catch (const Shortage&) {
      std::this_thread::sleep_for(TapMonitor::kRetryPause);
    } catch (const std::bad_alloc&) {
      std::this_thread::sleep_for(TapMonitor::kRetryPause);
    }
  }
}

void TapServer::turn() {
  poller_.dispatch((monitor_ ? monitor_->next_deadline() : kNever) - clock_now());
  if (monitor_) publish();
}

void TapServer::publish() {
  const TimePoint now = clock_now();
  monitor_->poll(now);
  const bool is_full = !monitor_->send_events(daemon_.events, now);
  if (std::exchange(awaits_room_, is_full) == is_full) return;
  poller_.change(daemon_.events.descriptor(), is_full ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

// Settings get no reply, so bad ones end the helper, and with it the daemon.
void TapServer::read_settings() {
  for (int count = 0; count < kCommandsPerRead; ++count) {
    const Datagram command = daemon_.events.receive(Wait::kNo);
    if (command.bytes.empty()) return;
    monitor().apply(std::get<Settings>(codec::decode<Command>(command.bytes)));
  }
}

void TapServer::serve_request() {
  const auto dispatch = [this](Datagram& datagram) {
    return std::visit([&](const auto& request) { return handle(request, datagram); },
                      codec::decode<Request>(datagram.bytes));
  };
  answer(daemon_.requests, dispatch);
}

void TapServer::require(bool condition, std::string_view what) const {
  if (!condition) throw Error(fmt::format("the helper of {} refuses {}", config_.name, what));
}

TapMonitor& TapServer::monitor() {
  require(monitor_.has_value(), "to act before it has an interface");
  return *monitor_;
}

TapDevice TapServer::device_in(Datagram& request) const {
  require(destination_.has_value(), "a second interface");
  std::vector<TapDevice> queues =
      TapDevice::reassemble(std::exchange(request.descriptors, {}), config_.queues);
  require(!queues.empty(), "a request without the descriptors of its TAP");
  freeze_carrier(queues);
  return std::move(queues.front());
}

Success TapServer::handle(const Create& request, Datagram& datagram) {
  require(destination_.has_value(), "a second interface");
  require(request.mac.names_an_interface(), "a MAC that no interface can have");
  const NetworkNamespace destination = *std::exchange(destination_, std::nullopt);
  config_.mac = request.mac;

  const size_t rings =
      std::min(SteeringTable::kMaxRingsPerQueue, SteeringTable::kMaxRings / config_.queues);
  std::optional<SteeringPrograms> programs;
  std::string why_unsteered;
  try {
    programs.emplace(config_.queues, rings);
  } catch (const Shortage&) {
    throw;
  } catch (const Error& error) {
    why_unsteered = error.what();
  }

  std::vector<TapDevice> queues = create_tap(config_, programs ? rings : 1, destination);
  freeze_carrier(queues);
  datagram.descriptors.clear();
  for (const int descriptor : TapDevice::descriptors_of(queues)) {
    if (!datagram.descriptors.emplace_back(::fcntl(descriptor, F_DUPFD_CLOEXEC, 0)))
      throw_system_error(errno, "set up the interface");
  }
  if (programs) datagram.descriptors.push_back(std::move(*programs).attach(queues.front()));
  monitor_.emplace(poller_, std::move(queues.front()), config_.addresses, 0);
  return {programs ? 1U : 0U, why_unsteered};
}

Success TapServer::handle(Examine /*request*/, Datagram& datagram) const {
  const TapDevice device = device_in(datagram);
  // A TAP with many rings is of no use without them.
  if (device.ring_count() > 1) const SteeringPrograms trial(config_.queues, device.ring_count());
  return {TapVisit(device).info.mtu};
}

Success TapServer::handle(const Adopt& request, Datagram& datagram) {
  TapDevice device = device_in(datagram);
  if (device.ring_count() > 1) {
    datagram.descriptors.push_back(
        SteeringPrograms(config_.queues, device.ring_count()).attach(device));
  }
  // If it was moved, the addresses were meant for the place that it left.
  const bool is_in_place = device.network_namespace().inode() == destination_->inode();
  destination_.reset();
  monitor_.emplace(poller_, std::move(device),
                   is_in_place ? request.addresses : std::vector<IpPrefix>(), request.master);
  if (is_in_place) monitor_->set_addresses(config_.addresses);
  return {datagram.descriptors.size()};
}

Success TapServer::handle(const SetAddresses& request, Datagram& /*datagram*/) {
  TapMonitor& tap = monitor();
  require(request.addresses == configured_addresses_(),
          "addresses other than those of its configuration");
  tap.set_addresses(request.addresses);
  return {};
}

Success TapServer::handle(RenewAddresses /*request*/, Datagram& /*datagram*/) {
  monitor().renew_addresses();
  return {};
}

Success TapServer::handle(CatchUp /*request*/, Datagram& /*datagram*/) {
  read_settings();
  monitor().read_notices();
  publish();
  return {};
}

Success TapServer::handle(CountDrops /*request*/, Datagram& /*datagram*/) {
  return {monitor().count_drops()};
}

}  // namespace ipoib::helper
