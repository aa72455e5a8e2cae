// Who can be at the other end of a daemon's memif or vhost-user port.
#include <sys/stat.h>

#include <filesystem>
#include <fstream>

#include "tests/dpdk/front.h"

namespace ipoib::lab {
namespace {

namespace fs = std::filesystem;

class DpdkAccess : public SystemTest {
 protected:
  // The daemons start with the most careless umask, and testpmd keeps its files in the lab.
  DpdkAccess() {
    fs::create_directory(open_directory);
    fs::permissions(open_directory, fs::perms{01777});
    ::setenv("XDG_RUNTIME_DIR", open_directory.c_str(), 1);
    ::umask(0);
  }
  ~DpdkAccess() override {
    ::umask(022);
    ::unsetenv("XDG_RUNTIME_DIR");
  }

  static bool logs(const Interface& front, const std::string& words) {
    return eventually([&] { return contains(front.daemon.err(), words); });
  }

  static bool stranger_can_connect(const std::string& path, int type) {
    return run({"socat", "-u", "/dev/null", fmt::format("UNIX-CONNECT:{},type={}", path, type)},
               {"", kNobody})
               .status == 0;
  }

  // It prints what its first client sends.
  static Process serve_as_stranger(const std::string& path) {
    return Process({"socat", "-u", "UNIX-LISTEN:" + path, "-"}, {"", kNobody});
  }

  Result attempt(const std::string& options, const std::string& variables = "") const {
    return b.run(fmt::format("env {} {} ib0 --front dpdk --hca soft:{} {}", variables, ipoibd(),
                             lab.fabric(), options));
  }

  const std::string open_directory = lab.scratch() + "/tmp";
  const std::string socket = open_directory + "/port";
};

// Its parameter is how the device is named.
class DpdkAccessByOption : public DpdkAccess, public testing::WithParamInterface<std::string> {
 protected:
  Interface& start(const std::string& device) { return start_dpdk(lab, b, GetParam() + device); }
};
INSTANTIATE_TEST_SUITE_P(, DpdkAccessByOption, testing::Values("--vdev=", "--eal=--vdev="),
                         [](const auto& option) { return option.index == 0 ? "Vdev" : "Eal"; });

TEST_P(DpdkAccessByOption, TheAbstractMemifSocketRefusesAStrangerAndThenServesRoot) {
  lab.start(a);
  const Interface& front = start(kMemif);
  {
    const Process stranger = start_testpmd(b, "net_memif0", kNobody);
    EXPECT_TRUE(logs(front, "refused user 65534 as the port's client"));
    EXPECT_EQ(front.count("client_changes"), 0U);
  }
  const Process testpmd = start_testpmd(b);
  EXPECT_TRUE(a.pings(b.v4()));
}

TEST_P(DpdkAccessByOption, AVhostSocketIsClosedToOthersUntilItIsGivenToThem) {
  start("net_vhost0,iface=" + socket);
  EXPECT_FALSE(stranger_can_connect(socket, SOCK_STREAM));
  ASSERT_EQ(::chown(socket.c_str(), kNobody, kNobody), 0);
  EXPECT_TRUE(stranger_can_connect(socket, SOCK_STREAM));
}

TEST_P(DpdkAccessByOption, VhostRemovesNoFileThatIsInItsWay) {
  std::ofstream(socket) << "precious";
  EXPECT_TRUE(refused(attempt(GetParam() + "net_vhost0,iface=" + socket), 2, "is not a socket"));
  EXPECT_EQ(read_file(socket), "precious");
}

TEST_F(DpdkAccess, AMemifSocketWithAPathServesTheUserWhoIsGivenIt) {
  lab.start(a);
  const std::string place = ",socket-abstract=no,socket=" + socket;
  start_front(lab, b, kMemif + place);
  EXPECT_FALSE(stranger_can_connect(socket, SOCK_SEQPACKET));
  ASSERT_EQ(::chown(socket.c_str(), kNobody, kNobody), 0);
  const Process testpmd = start_testpmd(b, "net_memif0" + place, kNobody);
  EXPECT_TRUE(a.pings(b.v4()));
}

TEST_F(DpdkAccess, ADaemonOfAnotherUserServesThatUser) {
  lab.public_copy(fs::path(ipoibd()).replace_filename("front-dpdk.so"));
  const Process daemon(
      split(fmt::format("env IPOIB_RUNTIME_DIR={}/run {} ib0 --hca soft:{} --front dpdk --vdev {}",
                        open_directory, lab.public_copy(ipoibd()), lab.fabric(), kMemif)),
      {b.name(), kNobody});
  ASSERT_TRUE(eventually([&] { return contains(daemon.err(), "carrier on"); })) << daemon.err();
  const Process testpmd = start_testpmd(b, "net_memif0", kNobody);
  EXPECT_TRUE(eventually([&] { return contains(daemon.err(), "has a client"); })) << daemon.err();
}

TEST_F(DpdkAccess, ManyRefusalsMakeFewLinesOfLog) {
  const Interface& front = start_front(lab, b, std::string(kMemif) + ",socket=port");
  for (int count = 0; count < 30; ++count) {
    run(split("socat -u ABSTRACT-CONNECT:port,type=5 -"), {b.name(), kNobody});
  }
  ASSERT_TRUE(logs(front, "refused user 65534"));
  EXPECT_LT(std::ranges::count(front.daemon.err(), '\n'), 15) << front.daemon.err();
}

TEST_F(DpdkAccess, TheDaemonIsNoClientOfAStrangersMemifServer) {
  const Process stranger = start_testpmd(b, kMemif, kNobody);
  ASSERT_TRUE(eventually([&] { return contains(b.run("ss -xl").out, "memif.sock"); }));
  const Result result = attempt("--vdev net_memif0");
  EXPECT_EQ(result.status, 2);
  EXPECT_TRUE(contains(result.err, "refused user 65534 as the port's server")) << result.err;
}

TEST_F(DpdkAccess, AVhostClientWaitsOutAStrangersSocketForRoots) {
  lab.start(a);
  const Interface& front = start_front(lab, b, "net_vhost0,client=1,iface=" + socket);
  EXPECT_EQ(serve_as_stranger(socket).wait().status, 0) << "the daemon hangs up";
  EXPECT_TRUE(logs(front, "refused user 65534 as the port's server"));

  const Process testpmd = start_testpmd(b, "net_virtio_user0,server=1,path=" + socket);
  EXPECT_TRUE(a.pings(b.v4()));
}

TEST_F(DpdkAccess, AnotherUserServesOnlyFromADirectoryThatWasGivenToThem) {
  const std::string given = lab.scratch() + "/given";
  const std::string taken = open_directory + "/taken";
  const std::string planted = open_directory + "/planted";
  fs::create_directory_symlink(given, planted);
  fs::create_directory_symlink(planted, lab.scratch() + "/indirect");
  for (const std::string& directory : {given, taken}) {
    fs::create_directory(directory);
    fs::permissions(directory, fs::perms{0755});
  }
  for (const std::string& path : {given, taken, planted}) {
    ASSERT_EQ(::lchown(path.c_str(), kNobody, kNobody), 0);
  }

  for (const std::string& directory : {taken, planted, lab.scratch() + "/indirect", given}) {
    const std::string path = directory + "/port";
    const Process server = serve_as_stranger(fs::canonical(directory) / "port");
    ASSERT_TRUE(eventually([&] { return contains(must_run({"ss", "-xl"}), "/port"); }));
    Process daemon(
        split(fmt::format("{} ib0 --hca soft:{} --front dpdk --vdev net_virtio_user0,path={}",
                          ipoibd(), lab.fabric(), path)),
        {b.name()});
    ASSERT_TRUE(eventually([&] { return daemon.has_ended() || !server.out().empty(); }));
    EXPECT_EQ(!server.out().empty(), directory == given) << directory << daemon.err();
    EXPECT_TRUE(directory == given || eventually([&] { return !fs::exists(path); }));
  }
}

TEST_F(DpdkAccess, OtherUsersAreNotShownAMemifSecret) {
  start_front(lab, b, std::string(kMemif) + ",secret=sesame");
  EXPECT_TRUE(contains(b.ctl("showconf ib0").out, "secret=sesame"));
  EXPECT_TRUE(refused(run({lab.public_copy(ipoibctl()), "showconf", "ib0"}, {b.name(), kNobody}), 2,
                      "only root may read the secret of ib0"));
}

TEST_F(DpdkAccess, NoErrorOrLineOfLogHasAMemifSecret) {
  for (const char* options : {
           "--vdev net_memif0,secret=sesame,rsize=99",
           "--vdev net_memif0,secret=[open,sesame],rsize=99",
           "--vdev net_nothing0,secret=sesame",
           "--vdev net_nothing0,secret=sesame --log-level debug --eal=--log-level=*:debug",
           "--eal=--vdev=net_nothing0,secret=sesame",
           "--vdev net_memif0 --eal net_memif0,secret=sesame",
           "--vdev net_memif0 --eal=--vdve=net_memif0,secret=sesame",
           "--vdev net_memif0,secret=sesame\"",
           "--vdve net_memif0,secret=sesame",
       }) {
    const Result result = attempt(options);
    EXPECT_NE(result.status, 0) << options;
    EXPECT_TRUE(contains(result.err, "secret=***") && !contains(result.err, "sesame"))
        << result.err;
  }
}

TEST_F(DpdkAccess, APcapFileIsPrivate) {
  const std::string file = lab.scratch() + "/port.pcap";
  start_front(lab, b, "net_pcap0,tx_pcap=" + file);
  EXPECT_EQ(fs::status(file).permissions(), fs::perms{0600});
}

TEST_F(DpdkAccess, ARuntimeDirectoryThatAStrangerMadeIsRefused) {
  must_run({"mkdir", "-m", "755", open_directory + "/dpdk"}, {"", kNobody});
  for (const char* option : {"--telemetry", "--file-prefix=lab"}) {
    EXPECT_TRUE(refused(attempt(fmt::format("--vdev {} --eal={}", kMemif, option),
                                "RUNTIME_DIRECTORY=" + open_directory),
                        2, "other users can write DPDK's directory"));
  }
}

}  // namespace
}  // namespace ipoib::lab
