// ipoibctl from outside an interface's network namespace: -n and --all.
#include <filesystem>
#include <set>
#include <sstream>

#include "tests/system/fixture.h"
#include "tools/control/protocol.h"

namespace ipoib::lab {
namespace {

uint64_t namespace_of(pid_t process) {
  const std::string link = std::filesystem::read_symlink(fmt::format("/proc/{}/ns/net", process));
  return std::stoull(link.substr(link.find('[') + 1));
}

// A namespace with a process and no name, as a container engine makes one.
struct Pod {
  Pod() {
    EXPECT_TRUE(eventually([&] { return namespace_of(process.id()) != namespace_of(::getpid()); }));
  }

  std::string pid() const { return std::to_string(process.id()); }
  std::string inode() const { return std::to_string(namespace_of(process.id())); }

  Process process{{"unshare", "--net", "sleep", "600"}};
};

class Namespaces : public SystemTest {
 protected:
  static Result ctl(const std::string& words) { return run(split(ipoibctl() + ' ' + words)); }
  static Json report(const std::string& words) {
    return Json::parse(must_run(split(ipoibctl() + " -j " + words)));
  }
  // Each interface as NETNS/NAME.
  static Words places(const Json& rows) {
    Words all;
    for (const Json& row : rows) {
      all.push_back(row.at("netns").get<std::string>() + '/' + row.at("name").get<std::string>());
    }
    return all;
  }

  void move_child_to(const Pod& pod, int pkey) {
    ASSERT_EQ(a.ctl(fmt::format("child add ib0 {}", pkey)).status, 0);
    a.ip(fmt::format("link set ib0.800{} netns {} name net1", pkey, pod.pid()));
    ASSERT_TRUE(eventually([&] { return ctl("-n " + pod.pid() + " show net1").status == 0; }));
  }

  const std::string hca = " --hca soft:" + lab.fabric();
};

TEST_F(Namespaces, AreFoundByNamePathPidOrInode) {
  const Interface& at_a = lab.start(a);
  const Pod pod;
  move_child_to(pod, 1);
  for (const std::string& netns : {a.name(), "/run/netns/" + a.name()}) {
    EXPECT_EQ(report("-n " + netns + " show").at(0).at("pid"), at_a.daemon.id()) << netns;
  }
  for (const std::string& netns : {pod.pid(), "/proc/" + pod.pid() + "/ns/net", pod.inode()}) {
    EXPECT_EQ(report("show -netns " + netns).at(0).at("name"), "net1") << netns;
  }
  EXPECT_EQ(ctl("set mtu 1400 -n " + pod.pid()).status, 0);
  EXPECT_TRUE(contains(must_run({"nsenter", "-n", "-t", pod.pid(), "ip", "link"}), "mtu 1400"));

  must_run({"ip", "netns", "add", pod.pid()});
  EXPECT_EQ(report("-n " + pod.pid() + " show"), Json::array()) << "a name comes before a PID";
}

// The host may have an ib0 of its own.
TEST_F(Namespaces, DoctorSaysWhereItsRemedyApplies) {
  lab.start(a);
  a.ip("link set ib0 down");
  const std::string advice = ctl("-n " + a.name() + " doctor").out;
  EXPECT_TRUE(advice.ends_with(
      fmt::format("To mend it, in network namespace {}: ip link set ib0 up\n", a.name())))
      << advice;
}

TEST_F(Namespaces, WhatIsNoneIsRefused) {
  const std::map<std::string, std::string> mistakes = {
      {"absent", "no network namespace 'absent'"},
      {"4194304", "no process 4194304"},
      {"99999999999", "is in network namespace 99999999999"},
      {"/absent", "No such file"},
      {"/dev/null", "/dev/null is not a network namespace"},
      {"/proc/self/ns/mnt", "is not a network namespace"},
      {"run/netns/" + a.name(), "no network namespace 'run/netns/"}};
  for (const auto& [netns, message] : mistakes) {
    for (const std::string& command : {std::string("show"), "up ib0" + hca}) {
      EXPECT_TRUE(refused(ctl(fmt::format("-n {} {}", netns, command)), 2, message)) << command;
    }
  }
  EXPECT_TRUE(refused(run({lab.public_copy(ipoibctl()), "-n", a.name(), "show"}, {"", kNobody}), 2,
                      "run as root"));
  EXPECT_EQ(lab.leftovers(), Words{});
}

TEST_F(Namespaces, DaemonsStayOutsideAndEndWithTheirNamespace) {
  ASSERT_EQ(ctl("-n " + a.name() + " up ib0" + hca).status, 0);
  const Json mac = report("-n " + a.name() + " show").at(0).at("mac");
  ASSERT_EQ(ctl("down -n " + a.name()).status, 0);
  {
    const Process tenant({"sleep", "600"}, {a.name()});
    ASSERT_TRUE(eventually([&] { return namespace_of(tenant.id()) != namespace_of(::getpid()); }));
    ASSERT_EQ(ctl(fmt::format("-n {} up ib0{}", tenant.id(), hca)).status, 0);
  }
  // From b, so that the child's daemon must go to its parent's.
  ASSERT_EQ(b.ctl("-n /run/netns/" + a.name() + " child add 1").status, 0);

  const Json shown = report("-n " + a.name() + " show");
  ASSERT_EQ(shown.size(), 2);
  EXPECT_EQ(shown[0].at("mac"), mac);
  for (const Json& row : shown) EXPECT_EQ(namespace_of(row.at("pid")), namespace_of(::getpid()));
  must_run({"ip", "netns", "delete", a.name()});
  EXPECT_TRUE(eventually([&] { return lab.leftovers().empty(); }));
}

TEST_F(Namespaces, DaemonsEndWithAPodThatHasNoName) {
  {
    const Pod pod;
    ASSERT_EQ(ctl("-n " + pod.pid() + " up net1" + hca).status, 0);
    ASSERT_EQ(ctl("-n " + pod.inode() + " child add 1").status, 0);
    EXPECT_EQ(places(report("show -a")),
              (Words{pod.inode() + "/net1", pod.inode() + "/net1.8001"}));
  }
  EXPECT_TRUE(eventually([&] { return lab.leftovers().empty(); }));
}

TEST_F(Namespaces, AllIncludesPodsAndKeepsNamesakesApart) {
  lab.start(a);
  lab.start(b);
  const Pod first;
  const Pod second;
  move_child_to(first, 1);
  move_child_to(second, 2);
  const auto from_a = [&](const std::string& words) {
    return run(split(lab.public_copy(ipoibctl()) + ' ' + words), {a.name(), kNobody}).out;
  };

  Words expected = {"/ib0", b.name() + "/ib0", first.inode() + "/net1", second.inode() + "/net1"};
  std::sort(expected.begin() + 1, expected.end());
  EXPECT_EQ(places(Json::parse(from_a("-j show --all"))), expected);
  EXPECT_EQ(places(Json::parse(from_a("-j top -a -c 1 -i 0.1"))), expected);
  EXPECT_EQ(report("-a show net1").size(), 2);
  EXPECT_TRUE(refused(ctl("-a show net2"), 2, "'net2' in any network namespace"));
  EXPECT_TRUE(contains(from_a("-a show"), "\n    netns " + first.inode() + '\n'));
  EXPECT_TRUE(contains(from_a("-a monitor -c 4"), b.name() + "/ib0 link present"));
  for (const char* words : {"show", "-j show", "metrics"}) {
    EXPECT_TRUE(contains(from_a(words), "ib0") && !contains(from_a(words), "netns")) << words;
  }

  const std::string metrics = from_a("metrics -a");
  for (const std::string& netns : {first.inode(), second.inode()}) {
    EXPECT_TRUE(contains(metrics, R"(ipoib_up{interface="net1",netns=")" + netns + "\"} 1\n"));
  }
  std::set<std::string> series;
  std::istringstream lines(metrics);
  for (std::string line; std::getline(lines, line);) {
    EXPECT_TRUE(series.insert(line.substr(0, line.find('}'))).second) << line;
  }
}

TEST_F(Namespaces, AllBelievesNeitherAnotherUserNorADeadSocket) {
  lab.start(a);
  const uint64_t inode = NetworkNamespace::named(b.name()).inode();
  b.ip(fmt::format("tuntap add ib1 mode tap user {}", kNobody));
  const Socket other = listen_unix(control::socket_address(0, {"ib1", inode}).sun_path, kNobody);
  listen_unix(control::socket_address(0, {"ib2", inode}).sun_path, 0);
  EXPECT_EQ(places(report("show -a")), Words{a.name() + "/ib0"});
}

}  // namespace
}  // namespace ipoib::lab
