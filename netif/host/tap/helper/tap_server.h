// The privileged helper's loop. It trusts the daemon only until it has a TAP, which is before the
// daemon has read a packet. From then on it changes that one interface, within its own options.
#pragma once

#include "netif/host/tap/helper/tap_monitor.h"

namespace ipoib::helper {

class TapServer {
 public:
  static constexpr int kCommandsPerRead = 512;

  // The addresses that the options and the configuration file give now. It may throw Error.
  using AddressSource = std::function<std::vector<IpPrefix>()>;

  // The MAC of `config` is ignored. `destination` is released once there is a TAP.
  TapServer(Channels daemon, FrontConfig config, NetworkNamespace destination,
            AddressSource configured_addresses);

  // Returns once the daemon has closed its channels.
  void run();

 private:
  void turn();
  void read_settings();
  void serve_request();
  void require(bool condition, std::string_view what) const;
  TapDevice device_in(Datagram& request) const;
  TapMonitor& monitor();
  void publish();

  Success handle(const Create& request, Datagram& datagram);
  Success handle(Examine request, Datagram& datagram) const;
  Success handle(const Adopt& request, Datagram& datagram);
  Success handle(const SetAddresses& request, Datagram& datagram);
  Success handle(RenewAddresses request, Datagram& datagram);
  Success handle(CatchUp request, Datagram& datagram);
  Success handle(CountDrops request, Datagram& datagram);

  Channels daemon_;
  FrontConfig config_;
  std::optional<NetworkNamespace> destination_;
  AddressSource configured_addresses_;
  Poller poller_;
  std::optional<TapMonitor> monitor_;
  bool awaits_room_ = false;
};

// Answers one request with what `handle` returns or throws. The descriptors that it leaves in the
// datagram go with a Success. Throws HelperLost.
void answer(const MessageSocket& socket, const std::function<Success(Datagram&)>& handle);

}  // namespace ipoib::helper
