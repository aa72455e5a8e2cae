// A test with bridges, macvlans and DHCP.
#pragma once

#include <fstream>

#include "tests/system/fixture.h"

namespace ipoib::lab {

// `a` has guests, and `b` is a plain host. A guest's interface is eth0.
class Bridged : public SystemTest {
 protected:
  // Its own addresses are on the bridge, which takes the MAC of its first port.
  Interface& start_bridge(const Host& host, const std::string& options = "") {
    Interface& interface = lab.start_bare(host, "ib0", options);
    host.ip("link add br0 up type bridge");
    host.ip("link set ib0 master br0");
    address(host, "br0");
    return interface;
  }

  static void address(const Host& host, const std::string& device) {
    host.ip(fmt::format("address add {}/24 dev {}", host.v4(), device));
    host.ip(fmt::format("address add {}/64 dev {}", host.v6(), device));
  }

  static std::string port_of(const Host& guest) { return "to" + guest.v4(); }

  Host& plug_in(const Host& host, int mtu = 1500) {
    Host& guest = lab.add_host();
    host.ip(fmt::format("link add {0} up mtu {1} master br0 type veth peer eth0 mtu {1} netns {2}",
                        port_of(guest), mtu, guest.name()));
    guest.ip("link set eth0 up");
    return guest;
  }

  Host& add_guest(const Host& host, int mtu = 1500) {
    Host& guest = plug_in(host, mtu);
    address(guest, "eth0");
    return guest;
  }

  Host& add_macvlan(const Host& host) {
    Host& guest = lab.add_host();
    host.ip(
        fmt::format("link add link ib0 name eth0 netns {} type macvlan mode bridge", guest.name()));
    guest.ip("link set eth0 up");
    return guest;
  }

  static void expect_to_talk(const Host& one, const Host& other) {
    for (const auto& [from, to] : {std::pair{&one, &other}, std::pair{&other, &one}}) {
      for (const std::string& address : {to->v4(), to->v6()}) {
        ASSERT_TRUE(from->pings(address)) << from->name() << " to " << address;
        EXPECT_TRUE(carries_tcp(*from, *to, address));
      }
    }
  }

  std::string write_file(const std::string& name, const std::string& text) {
    std::string path = lab.scratch() + "/" + name;
    std::ofstream(path) << text;
    return path;
  }

  Process& start_dnsmasq(const Host& host, const std::string& options) {
    return servers.emplace_back(
        split(fmt::format("dnsmasq --no-daemon --conf-file=/dev/null --port=0 --no-ping --log-dhcp "
                          "--dhcp-leasefile={}/leases --dhcp-range=192.0.2.100,192.0.2.199,1h {}",
                          lab.scratch(), options)),
        Launch{host.name()});
  }

  // BusyBox's client, with no identifier of its own. Empty if it gets no lease.
  static std::string lease(const Host& host, const std::string& device) {
    const std::string said =
        host.run("busybox udhcpc -f -q -n -C -t 15 -T 1 -s /bin/true -i " + device).err;
    const size_t at = said.find("lease of ");
    return at != std::string::npos ? split(said.substr(at)).at(2) : "";
  }

  std::deque<Process> servers;
};

}  // namespace ipoib::lab
