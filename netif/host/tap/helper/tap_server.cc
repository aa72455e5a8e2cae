#include "netif/host/tap/helper/tap_server.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <cerrno>
#include <thread>

namespace ipoib::helper {
namespace {

using Wait = MessageSocket::Wait;

// The daemon decides when carrier goes, so the helper's copy must not drop it.
TapDevice first_queue_of(std::vector<FileDescriptor> descriptors) {
  std::vector<TapDevice> queues = TapDevice::reassemble(std::move(descriptors));
  if (queues.empty()) throw Error("the helper refuses a descriptor that is no queue of a TAP");
  queues.front().freeze_carrier();
  return std::move(queues.front());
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
  require(request.descriptors.size() == 1, "a request without its descriptor");
  return first_queue_of(std::exchange(request.descriptors, {}));
}

Success TapServer::handle(const Create& request, Datagram& datagram) {
  require(destination_.has_value(), "a second interface");
  require(request.mac.names_an_interface(), "a MAC that no interface can have");
  const NetworkNamespace destination = *std::exchange(destination_, std::nullopt);
  config_.mac = request.mac;
  std::vector<TapDevice> queues = create_tap(config_, destination);
  for (TapDevice& queue : queues) queue.freeze_carrier();
  datagram.descriptors.clear();
  for (const int descriptor : TapDevice::descriptors_of(queues)) {
    if (!datagram.descriptors.emplace_back(::fcntl(descriptor, F_DUPFD_CLOEXEC, 0)))
      throw_system_error(errno, "set up the interface");
  }
  monitor_.emplace(poller_, std::move(queues.front()), config_.addresses, 0);
  return {};
}

Success TapServer::handle(Examine /*request*/, Datagram& datagram) const {
  return {TapVisit(device_in(datagram)).info.mtu};
}

Success TapServer::handle(const Adopt& request, Datagram& datagram) {
  TapDevice device = device_in(datagram);
  // If it was moved, the addresses were meant for the place that it left.
  const bool is_in_place = device.network_namespace().inode() == destination_->inode();
  destination_.reset();
  monitor_.emplace(poller_, std::move(device),
                   is_in_place ? request.addresses : std::vector<IpPrefix>(), request.master);
  if (is_in_place) monitor_->set_addresses(config_.addresses);
  return {};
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
  return {TapVisit(monitor().device()).info.tx_dropped};
}

}  // namespace ipoib::helper
