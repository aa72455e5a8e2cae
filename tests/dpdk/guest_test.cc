// ipoibd --front dpdk, with Linux in QEMU behind vhost-user.
#include <gmock/gmock.h>

#include "tests/dpdk/front.h"

namespace ipoib::lab {
namespace {

testing::AssertionResult finishes(Process& guest) {
  eventually([&] { return guest.has_ended() || contains(guest.out(), "Finished"); }, 90s);
  if (contains(guest.out(), "Finished")) return testing::AssertionSuccess();
  return testing::AssertionFailure() << guest.out() << guest.err();
}

// The guest has two stock NICs, each behind its own daemon, and routes between their partitions.
// The second has no offloads, so the guest must finish by itself what the first leaves open.
class DpdkGuest : public SystemTest {
 protected:
  Interface& start_port(const std::string& name, const std::string& options) {
    return start_front(lab, lab.add_host(),
                       fmt::format("net_vhost0,iface={}/{}", lab.scratch(), name), options);
  }

  std::string nic(const std::string& name) const {
    return fmt::format(
        " -chardev socket,id={0},path={1}/{0} -netdev vhost-user,id={0},chardev={0}"
        " -device virtio-net-pci,netdev={0},romfile=,vectors=0",
        name, lab.scratch());
  }

  Process boot(const std::string& script) const {
    Words command = split(nic("fast") + nic("plain") +
                          ",csum=off,gso=off,host_tso4=off,host_tso6=off,guest_csum=off"
                          ",guest_tso4=off,guest_tso6=off");
    command.insert(command.begin(), {GUEST_PATH, R"(
      ip address add 192.0.2.9/24 dev eth0; ip link set eth0 up
      ip address add 198.51.100.9/24 dev eth1; ip link set eth1 up
      echo 1 >/proc/sys/net/ipv4/ip_forward
      until ping -c 1 -W 1 192.0.2.1; do :; done
      )" + script + "; echo Finished"});
    return Process(command);
  }

  Interface& fast = start_port("fast", "");
  Interface& plain = start_port("plain", "--pkey 0x8002");
};

TEST_F(DpdkGuest, PingsAndSendsAndRoutesTcp) {
  lab.start(a);
  const Interface& beyond = lab.start_bare(b, "ib0", "--pkey 0x8002 --address 198.51.100.2/24");
  // Segments that were too long for the guest would be segmented, and not merged.
  a.ip("route add default via 192.0.2.9 mtu 1500");
  b.ip("route add default via 198.51.100.9");
  Process listener(split("socat -u TCP-LISTEN:5001 -"), {a.name()});
  Process guest = boot("seq 200000 >/numbers; nc 192.0.2.1 5001 </numbers");
  ASSERT_TRUE(finishes(guest));
  EXPECT_TRUE(listener.wait().out == must_run({"seq", "200000"}));
  // The guest's MTU is below the link's, so only TSO gives the daemon anything to cut.
  EXPECT_GT(fast.count("tx_segmented"), 0U);

  const uint64_t coalesced = fast.count("rx_coalesced");
  EXPECT_TRUE(carries_tcp(a, b, "198.51.100.2"));
  EXPECT_TRUE(carries_tcp(b, a, a.v4()));
  EXPECT_GT(fast.count("rx_coalesced"), coalesced);
  EXPECT_EQ(plain.count("rx_coalesced"), 0U);
  // TCP would have hidden these by sending again.
  EXPECT_EQ(beyond.count("rx_drop_bad_checksum"), 0U);
  // With no interrupt, it would look every 2 ms.
  EXPECT_LT(watch_at_rest(fast).second, 100U);
}

struct Serving {
  int threads;
  // Any other MAC has one queue pair, and so one thread sends all its frames.
  bool has_links_mac;
};

class DpdkGuestQueues : public SystemTest, public testing::WithParamInterface<Serving> {};
INSTANTIATE_TEST_SUITE_P(, DpdkGuestQueues,
                         testing::Values(Serving{1, false}, Serving{2, false}, Serving{2, true}));

// Each of the guest's CPUs sends on a queue of its own. Its kernel traces the queue of each long
// packet, and counts receive queues from 1.
TEST_P(DpdkGuestQueues, TcpPassesBothWaysOnEachOfTwoQueues) {
  lab.start(a);
  const std::string socket = lab.scratch() + "/vhost";
  const Interface& front = start_front(lab, b, "net_vhost0,iface=" + socket,
                                       fmt::format("--queues {}", GetParam().threads));
  const Process echo(split("socat -t 60 TCP-LISTEN:5001,fork EXEC:cat"), {a.name()});
  Words command = split(fmt::format(
      "-smp 2 -chardev socket,id=nic,path={} -netdev vhost-user,id=nic,chardev=nic,queues=2"
      " -device virtio-net-pci,netdev=nic,mq=on,romfile=,vectors=0,mac={}",
      socket,
      GetParam().has_links_mac ? front.show().at("mac").get<std::string>() : "52:54:00:00:00:09"));
  command.insert(command.begin(), {GUEST_PATH, R"(
    ip address add 192.0.2.9/24 dev eth0; ip link set eth0 up
    until ping -c 1 -W 1 192.0.2.1; do :; done
    mkdir /trace; mount -t tracefs trace /trace
    for event in /trace/events/net/net_dev_start_xmit /trace/events/net/napi_gro_receive_entry; do
      echo 'len > 1000' >$event/filter; echo 1 >$event/enable
    done
    seq 20000 >/numbers
    for flow in $(seq 20); do
      taskset $((1 + flow % 2)) nc 192.0.2.1 5001 </numbers | cmp - /numbers && echo -n +
    done
    sed -En 's/.*_(xmit|receive).* queue_mapping=([0-9]+).*/\1 \2/p' /trace/trace | sort -u | xargs
    echo Finished)"});
  Process guest(command);
  ASSERT_TRUE(finishes(guest));
  EXPECT_THAT(guest.out(),
              testing::HasSubstr(std::string(20, '+') + "receive 1 receive 2 xmit 0 xmit 1"));
  // Those are from before it had booted.
  Counts drops = front.drops();
  EXPECT_EQ(drops["rx_drop_host_refused"], front.count("rx_client_absent"));
  EXPECT_EQ(drops.size(), 1U);
  // A flow sends its first window from its own CPU, and may then move to the interrupt's.
  const auto is_busy = [](const Json& queue) { return queue.at("tx_packets") >= 100; };
  EXPECT_EQ(std::ranges::count_if(front.ask("queues"), is_busy), GetParam().has_links_mac ? 2 : 1)
      << front.ask("queues");
}

}  // namespace
}  // namespace ipoib::lab
