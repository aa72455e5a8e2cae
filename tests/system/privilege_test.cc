// What the daemon can no longer do, what its helper refuses, and how the two live and end.
#include <fcntl.h>
#include <seccomp.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "tests/system/fixture.h"
#include "tools/control/protocol.h"
#include "tools/ipoibd/privileges.h"
#include "tools/ipoibd/sandbox/capabilities.h"

namespace ipoib::lab {
namespace {

namespace fs = std::filesystem;

// The value of that line in each thread's status.
Words thread_facts(pid_t process, const std::string& label) {
  Words facts;
  for (const auto& task : fs::directory_iterator(fmt::format("/proc/{}/task", process))) {
    const Words words = split(read_file(task.path() / "status"));
    const auto found = std::ranges::find(words, label + ':');
    facts.push_back(found != words.end() ? *std::next(found) : "");
  }
  return facts;
}

void expect_of_each_thread(pid_t process, uint64_t capabilities) {
  const std::string kept = fmt::format("{:016x}", capabilities);
  const std::string none(16, '0');
  const std::map<std::string, std::string> expected = {
      {"CapPrm", kept}, {"CapEff", kept},    {"CapBnd", kept}, {"CapInh", none},
      {"CapAmb", none}, {"NoNewPrivs", "1"}, {"Seccomp", "2"}};
  for (const auto& [label, value] : expected) {
    const Words facts = thread_facts(process, label);
    EXPECT_GE(facts.size(), 2);
    EXPECT_EQ(facts, Words(facts.size(), value)) << label;
  }
}

// As on Linux 5.2, for the calling thread and the processes that it starts.
void hide_landlock() {
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(landlock_create_ruleset), 0);
  EXPECT_EQ(seccomp_load(filter), 0);
  seccomp_release(filter);
}

Options soft_options(const Lab& lab) {
  Options options;
  options.name = "ib0";
  options.hca = "soft:" + lab.fabric();
  options.addresses = {*IpPrefix::parse("192.0.2.1/24")};
  return options;
}

// Its parameter is whether the kernel offers Landlock.
class Sandbox : public SystemTest, public testing::WithParamInterface<bool> {
 protected:
  // On a thread of its own, so that the rest of the tests keep Landlock.
  static void on_this_kernel(const std::function<void()>& work) {
    std::thread([&] {
      if (!GetParam()) hide_landlock();
      work();
    }).join();
  }
};

TEST_P(Sandbox, DaemonHasNoCapabilityAndStillServes) {
  Interface* at_a = nullptr;
  on_this_kernel([&] { at_a = &lab.spawn(a, "--queues 2"); });
  at_a->wait_until_ready();
  expect_of_each_thread(at_a->daemon.id(), 0);
  expect_of_each_thread(at_a->daemon.helper_id(),
                        1U << CAP_NET_ADMIN | 1U << CAP_SYS_ADMIN | 1U << CAP_NET_BROADCAST);

  // A later peer needs the fabric's files, and a move needs a new control socket.
  Interface& at_b = lab.start(b);
  EXPECT_TRUE(carries_tcp(a, b, b.v4()));
  a.ip("link set ib0 netns " + b.name() + " name moved");
  const Words show = {lab.public_copy(ipoibctl()), "show", "moved"};
  EXPECT_TRUE(eventually([&] { return run(show, {b.name(), kNobody}).status == 0; }));
  at_b.daemon.stop();
  const Result result = at_a->daemon.stop();
  EXPECT_EQ(result.status, 0);
  EXPECT_FALSE(contains(result.err, "warning")) << result.err;
  EXPECT_EQ(lab.leftovers(), Words{});
}

TEST_P(Sandbox, RootCannotReachTheHost) {
  const std::string secret = lab.scratch() + "/secret";
  const std::string socket_path = lab.scratch() + "/service";
  const std::string report = lab.scratch() + "/report";
  std::ofstream(secret) << "root's";
  const Socket service = listen_unix(socket_path, 0);
  const Process bystander({"sleep", "60"});
  const std::string fabric_file = soft::fabric_path(lab.fabric()) + "/health";
  const char* path = secret.c_str();
  const std::map<std::string, std::function<long()>> attempts = {
      {"the fabric", [&] { return ::open(fabric_file.c_str(), O_RDWR); }},
      {"read", [&] { return ::open(path, O_RDONLY); }},
      {"write", [&] { return ::open(path, O_WRONLY); }},
      {"open for ioctl", [&] { return ::open(path, O_ACCMODE); }},
      {"open and truncate", [&] { return ::open(path, O_RDONLY | O_TRUNC); }},
      {"create", [&] { return ::open((secret + "2").c_str(), O_WRONLY | O_CREAT, 0600); }},
      {"list", [&] { return ::open("/etc", O_RDONLY); }},
      {"/proc",
       [&] { return ::open(fmt::format("/proc/{}/cmdline", bystander.id()).c_str(), O_RDONLY); }},
      {"truncate", [&] { return ::truncate(path, 0); }},
      {"chmod", [&] { return ::chmod(path, 0666); }},
      {"unlink", [&] { return ::unlink(path); }},
      {"kill", [&] { return ::kill(bystander.id(), 0); }},
      {"signal by F_SETOWN",
       [&] { return ::fcntl(service.descriptor(), F_SETOWN, bystander.id()); }},
      {"ptrace", [&] { return ::ptrace(PTRACE_SEIZE, bystander.id(), 0, 0); }},
      {"datagram socket", [] { return ::socket(AF_UNIX, SOCK_DGRAM, 0); }},
      {"netlink", [] { return ::socket(AF_NETLINK, SOCK_RAW, 0); }},
      {"execute", [] { return ::execl("/bin/false", "false", nullptr); }},
      {"connect", [&] {
         sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
         socket_path.copy(address.sun_path, sizeof address.sun_path - 1);
         return ::connect(::socket(AF_UNIX, SOCK_STREAM, 0), reinterpret_cast<sockaddr*>(&address),
                          sizeof address);
       }}};

  const pid_t child = ::fork();
  if (child == 0) {
    std::ofstream successes(report);
    if (!GetParam()) hide_landlock();
    const Options options = soft_options(lab);
    const soft::FabricDirectory peer(lab.fabric(), Guid{1});
    Privileges privileges({}, options, NetworkNamespace::current());
    privileges.seal();
    for (const auto& [name, attempt] : attempts) {
      if (attempt() >= 0) successes << name << std::endl;  // NOLINT(performance-avoid-endl)
    }
    ::_exit(0);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(read_file(report), "the fabric\n");
  EXPECT_EQ(read_file(secret), "root's");
}

INSTANTIATE_TEST_SUITE_P(Landlock, Sandbox, testing::Bool(), testing::PrintToStringParamName());

using Separation = SystemTest;

TEST_F(Separation, DaemonWarnsWhereNothingCanHideTheFiles) {
  Interface* interface = nullptr;
  std::thread([&] {
    hide_landlock();
    interface = &lab.spawn_bare(a, "ib0", "--log-level warning",
                                {.netns = a.name(), .without = {CAP_SYS_ADMIN}});
  }).join();
  interface->wait_until_ready();
  expect_of_each_thread(interface->daemon.id(), 0);
  EXPECT_TRUE(contains(interface->daemon.stop().err, "can open all of its user's files"));
}

TEST_F(Separation, DeathOfTheHelperEndsTheDaemon) {
  Interface& interface = lab.start(a);
  interface.may_fail = true;
  ::kill(interface.daemon.helper_id(), SIGKILL);
  const Result result = interface.daemon.wait();
  EXPECT_EQ(result.status, 2);
  EXPECT_TRUE(result.err.ends_with("ipoibd: the privileged helper has ended\n")) << result.err;
  EXPECT_EQ(lab.leftovers(), Words{});
}

TEST_F(Separation, DeathOfTheDaemonEndsTheHelper) {
  Interface& interface = lab.start(a);
  interface.may_fail = true;
  const pid_t helper = interface.daemon.helper_id();
  interface.daemon.stop(SIGKILL);
  EXPECT_TRUE(eventually(
      [&] { return !is_alive(state_of(helper)) && a.run("ip link show ib0").status != 0; }));
}

TEST_F(Separation, SignalsForTheWholeGroupAreLeftToTheDaemon) {
  const Interface& interface = lab.start(a);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) ::kill(interface.daemon.helper_id(), signal);
  a.ip("link set ib0 mtu 1400");
  EXPECT_EQ(interface.show()["mtu"], 1400);
}

TEST_F(Separation, PacketsDoNotWaitForTheHelper) {
  const pid_t helper = lab.start(a).daemon.helper_id();
  lab.start(b);
  ::kill(helper, SIGSTOP);
  a.ip("neighbour add 192.0.2.99 lladdr 06:00:00:00:00:99 dev ib0");
  const UdpSocket sender(a.name(), a.v4());
  sender.send_to("192.0.2.99", "to nobody");
  sender.set_member("239.1.2.3", true);
  EXPECT_TRUE(carries_tcp(a, b, b.v4()));
  ::kill(helper, SIGCONT);
}

TEST_F(Separation, NeighbourThatTheHelperReportsLateIsFound) {
  const pid_t helper = lab.start(a).daemon.helper_id();
  lab.start(b);
  // It answers no ARP for the address, so only the way through the router leads there.
  b.set("ipv4/conf/all/arp_ignore", 1);
  b.ip("address add 198.51.100.2/32 dev lo");
  a.ip("route add 198.51.100.2 via " + b.v4());
  const UdpSocket receiver(b.name(), "198.51.100.2");
  for (const std::string mac : {"06:00:00:00:00:99", "02:00:00:00:00:99"}) {
    ::kill(helper, SIGSTOP);
    a.ip("neighbour replace " + b.v4() + " lladdr " + mac + " dev ib0");
    UdpSocket(a.name(), a.v4()).send_to("198.51.100.2", mac);
    std::this_thread::sleep_for(50ms);
    ::kill(helper, SIGCONT);
    EXPECT_EQ(receiver.receive(), mac);
  }
}

TEST_F(Separation, HostWhoseNewMacIsReportedLateIsNoGuest) {
  const Interface& at_a = lab.start(a);
  lab.start(b);
  const UdpSocket receiver(b.name(), b.v4());
  const pid_t helper = at_a.daemon.helper_id();
  ::kill(helper, SIGSTOP);
  a.ip("link set ib0 address 02:00:00:00:00:0a");
  UdpSocket(a.name(), a.v4()).send_to(b.v4(), "from the new MAC");
  std::this_thread::sleep_for(50ms);
  ::kill(helper, SIGCONT);
  EXPECT_EQ(receiver.receive(), "from the new MAC");
  EXPECT_EQ(at_a.ask("guests"), Json::array());
}

TEST_F(Separation, ChangesToOtherInterfacesWakeNeitherProcess) {
  const Interface& outside = lab.start(a);
  const Interface& inside = lab.start_bare(a, "ib1", "", {a.name()});
  lab.start(b);
  const auto wake_ups = [&] {
    uint64_t total = 0;
    for (const Process* daemon : {&outside.daemon, &inside.daemon}) {
      for (const pid_t process : {daemon->id(), daemon->helper_id()}) {
        for (const std::string& count : thread_facts(process, "voluntary_ctxt_switches"))
          total += std::stoull(count);
      }
    }
    return total;
  };
  a.ip("link add other type bridge");
  // Past the announcements of the start.
  std::this_thread::sleep_for(3s);
  const uint64_t before = wake_ups();
  constexpr int kRounds = 100;
  for (int round = 0; round < kRounds; ++round) {
    a.ip(fmt::format("link set other mtu {}", 1400 + round));
    // It has the same index as the first.
    b.ip(fmt::format("link set ib0 mtu {}", 1400 + round));
  }
  // Their timers account for a few. Each change would account for at least one.
  EXPECT_LT(wake_ups() - before, kRounds / 2);
}

// The test is the daemon.
class HelperRequests : public SystemTest {
 protected:
  static std::string refusal_of(const std::function<void()>& request) {
    try {
      request();
    } catch (const Error& error) {
      return error.what();
    }
    return "no refusal";
  }
  void expect_refusal(const helper::Request& request, std::string_view words,
                      std::span<const int> descriptors = {}) const {
    const std::string refusal = refusal_of([&] { call(process.tap(), request, descriptors); });
    EXPECT_TRUE(contains(refusal, words)) << refusal;
  }
  void create() { call(process.tap(), helper::Create{kMac}, {}, &queues); }

  static constexpr Mac kMac{{2, 0, 0, 0, 0, 1}};
  const HelperProcess process{{}, soft_options(lab), NetworkNamespace::named(a.name())};
  std::vector<FileDescriptor> queues;
};

TEST_F(HelperRequests, OnlyItsOwnInterfaceAndAddressesAreServed) {
  expect_refusal(helper::CountDrops{}, "before it has an interface");
  expect_refusal(helper::Create{kBroadcastMac}, "a MAC that no interface can have");
  expect_refusal(helper::Adopt{}, "without the descriptors");
  const FileDescriptor no_tap(::open("/dev/null", O_RDONLY));
  expect_refusal(helper::Adopt{}, "cannot examine the interface", std::array{no_tap.get()});
  create();
  expect_refusal(helper::Create{kMac}, "a second interface");
  expect_refusal(helper::Adopt{}, "a second interface", std::array{queues.at(0).get()});
  expect_refusal(helper::SetAddresses{{*IpPrefix::parse("203.0.113.1/1")}}, "addresses other than");
  EXPECT_EQ(split(a.ip("-4 -brief address show ib0")).back(), "192.0.2.1/24");
}

TEST_F(HelperRequests, MalformedOnesAreRefused) {
  create();
  const std::string sound =
      codec::encode<helper::Request>(helper::SetAddresses{{*IpPrefix::parse("192.0.2.1/24")}});
  const std::string cut = sound.substr(0, sound.size() - 1);
  for (const std::string& bytes : {std::string("\x7f"), cut, cut + '\x21', sound + 'x',
                                   sound.substr(0, 1) + "\xff\xff\xff\xff"}) {
    EXPECT_TRUE(
        contains(refusal_of([&] { helper::call(process.tap().requests, bytes); }), "malformed"));
  }
  const std::string huge(MessageSocket::kLongestMessage + 1, 'x');
  EXPECT_TRUE(
      contains(refusal_of([&] { helper::call(process.tap().requests, huge); }), "too long"));
  EXPECT_NO_THROW(call(process.tap(), helper::CatchUp{}));
}

TEST_F(HelperRequests, BadSettingsEndIt) {
  create();
  process.tap().events.send(
      codec::encode<helper::Command>(helper::Settings{.mtu = 65521, .mtu_changes = 1}),
      MessageSocket::Wait::kYes);
  EXPECT_TRUE(eventually(
      [&] { return contains(refusal_of([&] { process.broker().read_config(); }), "has ended"); }));
  EXPECT_TRUE(contains(a.ip("link show ib0"), "mtu 2044"));
}

TEST_F(HelperRequests, SystemdIsToldOnlyOfTheDaemonsState) {
  EXPECT_TRUE(contains(refusal_of([&] { process.broker().notify("READY=1\nMAINPID=1"); }),
                       "refuses to send 'MAINPID=1'"));
}

TEST(DpdkCapabilities, FollowTheDevice) {
  const auto needs = [&](const char* vdev, const char* eal = "") {
    Options options;
    options.hca = "soft:lab";
    options.front = FrontKind::kDpdk;
    options.vdev = vdev;
    options.eal = eal;
    return daemon_capabilities(options);
  };
  EXPECT_EQ(needs("net_memif0,role=server"), Capabilities{});
  EXPECT_EQ(needs("net_memif0", "--in-memory"), Capabilities{CAP_IPC_LOCK});
  EXPECT_EQ(needs("", "--vdev net_vhost0,iface=/run/vm0.sock"), Capabilities{CAP_DAC_OVERRIDE});
  EXPECT_EQ(needs("net_tap0"), Capabilities{CAP_NET_ADMIN});
  EXPECT_TRUE(needs("", "-a 0000:01:00.0").contains(CAP_SYS_RAWIO));
}

}  // namespace
}  // namespace ipoib::lab
