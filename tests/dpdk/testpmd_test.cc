// The driver in a stock program, which is told of it only on its command line.
#include <fcntl.h>
#include <gmock/gmock.h>

#include "tests/dpdk/eal_options.h"
#include "tests/system/fixture.h"

namespace ipoib::lab {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

// At its prompt.
class Testpmd {
 public:
  Testpmd(const Host& host, const std::string& devices, const std::string& options = "")
      : process_(command_for(devices, options),
                 {.netns = host.name(), .descriptors = {input_[0].get()}}) {
    eventually([this] { return process_.has_ended() || contains(process_.out(), kPrompt); });
  }

  // Returns what it printed.
  std::string run(const std::string& command) {
    const size_t before = process_.out().size();
    const std::string line = command + "\n";
    EXPECT_EQ(::write(input_[1].get(), line.data(), line.size()), std::ssize(line));
    EXPECT_TRUE(eventually([&] {
      return process_.has_ended() || contains(process_.out().substr(before), kPrompt);
    })) << command;
    return process_.out().substr(before);
  }

  // The number after `label` in what the command prints.
  uint64_t figure(const std::string& command, const std::string& label) {
    const std::string output = run(command);
    return std::stoull(output.substr(output.find(label) + label.size()));
  }

  bool gets_link(int port) {
    return eventually(
        [&] { return contains(run(fmt::format("show port info {}", port)), "Link status: up"); });
  }

  Result quit() {
    run("quit");
    return process_.wait();
  }
  Process& process() { return process_; }

 private:
  static constexpr const char* kPrompt = "testpmd> ";

  // The EAL refuses a path under a directory that anyone may write to, so the loader finds it.
  // Another thread would print a change of link, even between two letters of the prompt.
  static Words command_for(const std::string& devices, const std::string& options) {
    Words command = split(fmt::format(
        "stdbuf -o0 dpdk-testpmd {} -d librte_net_ipoib.so {} -- --total-num-mbufs 8192 -i "
        "--mask-event intr_lsc {}",
        eal_options("0,1"), devices, options));
    command.insert(command.begin(),
                   {"sh", "-c", R"(LD_LIBRARY_PATH=$0 exec "$@" <&3)", BUILD_DIRECTORY "/lib"});
    return command;
  }

  static std::array<FileDescriptor, 2> make_pipe() {
    std::array<int, 2> ends{};
    EXPECT_EQ(::pipe2(ends.data(), O_CLOEXEC), 0);
    return {FileDescriptor(ends[0]), FileDescriptor(ends[1])};
  }

  std::array<FileDescriptor, 2> input_ = make_pipe();
  Process process_;
};

class Driver : public ModeTest {
 protected:
  std::string device(int number, const std::string& arguments = "") const {
    return fmt::format("net_ipoib{},hca=soft:{},mode={}{}", number, lab.fabric(), GetParam(),
                       arguments);
  }
};
INSTANTIATE_TEST_SUITE_P(, Driver, ModeTest::modes(), ModeTest::name);

TEST_P(Driver, AnswersPingsOnTwoQueuesThroughAPortsWholeLife) {
  Interface& tap = start(a);
  Testpmd testpmd(b, "--vdev " + device(0), "--rxq 2 --txq 2 --forward-mode icmpecho");
  ASSERT_TRUE(testpmd.gets_link(0)) << testpmd.process().err();
  testpmd.run("start");
  // It answers for any address, and RSS goes by that.
  for (int host = 10; host < 26; ++host) ASSERT_TRUE(a.pings(fmt::format("192.0.2.{}", host)));
  for (const char* queue : {"rx_q0_packets:", "rx_q1_packets:", "tx_q0_packets:", "tx_q1_packets:"})
    EXPECT_GT(testpmd.figure("show port xstats 0", queue), 0U) << queue;
  // Replies go as datagrams while a connection forms.
  EXPECT_TRUE(eventually(
      [&] { return a.pings("192.0.2.10") && (tap.count("rx_rc_packets") > 0) == is_connected(); }));

  // What is above the MTU is refused with an error that the host can act on, and counted.
  EXPECT_THAT(a.run("ping -c 1 -W 5 -M do -s 1800 192.0.2.10").out, HasSubstr("mtu = 1500"));
  EXPECT_EQ(testpmd.figure("show port xstats 0", "rx_drop_too_big:"), 1U);
  testpmd.run("stop");
  testpmd.run("port stop 0");
  testpmd.run("port config mtu 0 2000");
  testpmd.run("port start 0");
  EXPECT_EQ(testpmd.figure("show port info 0", "\nMTU:"), 2000U);
  testpmd.run("start");
  EXPECT_TRUE(a.pings("-M do -s 1800 192.0.2.11"));

  testpmd.run("stop");
  testpmd.run("port stop 0");
  EXPECT_THAT(testpmd.run("port detach 0"), HasSubstr("Now total ports is 0"));
  EXPECT_EQ(b.ctl("--json show").out, "[]\n");
  EXPECT_THAT(testpmd.run("port attach " + device(1)), HasSubstr("Now total ports is 1"));
  testpmd.run("port start 0");
  ASSERT_TRUE(testpmd.gets_link(0));
  testpmd.run("start");
  EXPECT_TRUE(a.pings("192.0.2.30"));

  const Result end = testpmd.quit();
  EXPECT_EQ(end.status, 0);
  EXPECT_THAT(end.err, testing::Not(HasSubstr("IPOIB")));
  tap.daemon.stop();
  EXPECT_EQ(lab.leftovers(), Words{});
}

// It is a bridge between two partitions.
TEST_P(Driver, ForwardsBetweenTwoPorts) {
  start(a);
  start(b, "--pkey 0x8002");
  Testpmd testpmd(lab.add_host(),
                  fmt::format("--vdev {} --vdev {}", device(0), device(1, ",pkey=0x8002")));
  ASSERT_TRUE(testpmd.gets_link(0) && testpmd.gets_link(1)) << testpmd.process().err();
  testpmd.run("start");
  ASSERT_TRUE(a.pings(b.v4()));
  EXPECT_TRUE(carries_tcp(a, b, b.v4()));
  EXPECT_TRUE(carries_tcp(b, a, a.v4()));
  for (const char* port : {"show port xstats 0", "show port xstats 1"})
    EXPECT_GT(testpmd.figure(port, "tx_zero_copy:"), 0U);
  EXPECT_EQ(testpmd.quit().status, 0);
}

class DriverOnce : public Driver {};
INSTANTIATE_TEST_SUITE_P(, DriverOnce, testing::Values("datagram"), ModeTest::name);

TEST_P(DriverOnce, IpoibctlSeesEachPort) {
  start(a);
  Testpmd testpmd(b, "--vdev " + device(0, ",address=" + b.v4()), "--forward-mode icmpecho");
  ASSERT_TRUE(testpmd.gets_link(0));
  testpmd.run("start");
  const Json shown = Json::parse(b.ctl("--json show net_ipoib0").out).at(0);
  EXPECT_EQ(shown.at("carrier"), true);
  EXPECT_EQ(shown.at("pid"), testpmd.process().id());

  const std::string file = lab.scratch() + "/port.pcap";
  Process capture(split(ipoibctl() + " capture net_ipoib0 -w " + file), {b.name()});
  ASSERT_TRUE(eventually([&] { return contains(capture.err(), "Capturing on"); })) << capture.err();
  ASSERT_TRUE(a.pings(b.v4()));
  EXPECT_EQ(capture.stop(SIGINT).status, 0);
  EXPECT_THAT(must_run({"tshark", "-n", "-r", file}), ContainsRegex("request.*\n.*reply"));

  EXPECT_GE(Json::parse(b.ctl("--json stats net_ipoib0").out).at("rx_host_frames"), 2);
  const Result examined = b.ctl("doctor net_ipoib0 " + a.v4());
  EXPECT_EQ(examined.status, 0) << examined.out << examined.err;
  testpmd.run("set link-down port 0");
  EXPECT_THAT(b.ctl("doctor net_ipoib0").out, HasSubstr("rte_eth_dev_set_link_up"));
  EXPECT_THAT(b.ctl("show net_ipoib0").out, HasSubstr("its program has set the link down"));
  EXPECT_TRUE(refused(b.ctl("down net_ipoib0"), 2, "only that can close it"));
  EXPECT_TRUE(refused(b.ctl("set net_ipoib0 mtu 1400"), 2, "set its MTU there"));

  Testpmd namesake(b, "--vdev " + device(0, ",guid=0x77"));
  EXPECT_EQ(Json::parse(b.ctl("--json show net_ipoib0-2").out).at(0).at("pid"),
            namesake.process().id());

  // Its name and its mode outlast a new link, though the first name is free by then.
  ASSERT_EQ(b.ctl("set net_ipoib0-2 mode connected").status, 0);
  testpmd.quit();
  for (const char* command : {"port stop all", "port config all rxq 2", "port start all"})
    namesake.run(command);
  const Json remade = Json::parse(b.ctl("--json show net_ipoib0-2").out).at(0);
  EXPECT_EQ(remade.at("queues"), 2);
  EXPECT_EQ(remade.at("mode"), "connected");
}

TEST_P(DriverOnce, ABadArgumentIsExplained) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {",colour=blue", "no option 'colour'; choose from hca, mode"},
      {",pkey", "pkey needs a value"},
      {",pkey=0010", "pkey='0010' is ambiguous"},
      {",guest_mtu=70000", "guest-mtu='70000'"},
      {",mode=fast", "datagram, connected"},
      {",gid-index=1", "gid-index="}};
  std::string devices = "--vdev net_ipoib9,hca=mlx5_9";
  for (size_t index = 0; index < cases.size(); ++index)
    devices +=
        fmt::format(" --vdev net_ipoib{},hca=soft:{}{}", index, lab.fabric(), cases[index].first);
  Testpmd testpmd(b, devices);
  const std::string errors = testpmd.process().err();
  for (size_t index = 0; index < cases.size(); ++index)
    EXPECT_THAT(errors, ContainsRegex(fmt::format("IPOIB: net_ipoib{}: [^\n]*{}", index,
                                                  cases[index].second)));
  EXPECT_THAT(errors, ContainsRegex("IPOIB: net_ipoib9: [^\n]*RDMA"));
  EXPECT_THAT(errors, HasSubstr("No probed ethernet devices"));
}

}  // namespace
}  // namespace ipoib::lab
