// Bad input from the host, from the fabric and on the control socket, and who may do what.
#include <linux/capability.h>

#include <filesystem>

#include "tests/system/fixture.h"
#include "tests/system/lab/stranger.h"

namespace ipoib::lab {
namespace {

namespace fs = std::filesystem;

// Pairs of digits. Anything else is only there to be read.
std::string from_hex(std::string text) {
  std::erase_if(text, [](char letter) { return std::isxdigit(letter) == 0; });
  std::string bytes;
  for (size_t at = 0; at < text.size(); at += 2) {
    bytes += static_cast<char>(std::stoi(text.substr(at, 2), nullptr, 16));
  }
  return bytes;
}

Bytes bytes_of(const std::string& text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

struct BadPacket {
  const char* fault;
  std::string hex;
  const char* counter;
};

class Malformed : public ModeTest {
 protected:
  void SetUp() override { ASSERT_TRUE(a.pings(b.v4())); }

  void expect_each_counted(const std::vector<BadPacket>& packets,
                           const std::function<void(const std::string&)>& send) {
    for (const BadPacket& packet : packets) {
      Counts expected = at_a.drops();
      ++expected[packet.counter];
      send(from_hex(packet.hex));
      eventually([&] { return at_a.drops() == expected; });
      ASSERT_EQ(at_a.drops(), expected) << packet.fault;
    }
  }

  void expect_traffic_to_go_on() {
    EXPECT_TRUE(carries_tcp(a, b, b.v4()));
    EXPECT_TRUE(carries_tcp(b, a, a.v6()));
  }

  // From 192.0.2.1 to 192.0.2.2, with 8 bytes of UDP. The checksum is wrong.
  static std::string ipv4(const char* first_byte, const char* length) {
    return fmt::format("{}00 {} 0000 0000 4011 0000 c0000201 c0000202 0001 0001 0008 0000",
                       first_byte, length);
  }
  static std::string ipv6(const char* length) {
    return fmt::format("60000000 {} 3aff {}", length, std::string(64, '2'));
  }
  // A solicitation whose option has a length of zero.
  static std::string endless_nd() {
    return ipv6("0020") + "8700 0000 00000000" + std::string(32, '2') + "0100 000000000000";
  }

  Interface& at_a = start(a);
  Interface& at_b = start(b);
};

TEST_P(Malformed, FramesFromTheHostAreCounted) {
  const std::string head = "ffffffffffff" + at_a.show()["mac"].get<std::string>();
  const Socket socket = packet_socket(a.name(), "ib0");
  expect_each_counted(
      {{"LLDP", head + "88cc 0000 0000", "tx_drop_not_ip"},
       {"our own CM type", head + "88b5" + std::string(512, '0'), "tx_drop_not_ip"},
       {"a VLAN tag", head + "8100 0005 0800" + ipv4("45", "001c"), "tx_drop_vlan"},
       {"a MAC of our making", "ffffffffffff 0e0000000000 0800" + ipv4("45", "001c"),
        "tx_drop_looped"},
       {"no IPv4 header", head + "0800", "tx_drop_malformed"},
       {"IPv4 cut short", head + "0800" + ipv4("45", "0400"), "tx_drop_malformed"},
       {"an IPv4 header of 4 bytes", head + "0800" + ipv4("41", "001c"), "tx_drop_malformed"},
       {"IP version 5", head + "0800" + ipv4("55", "001c"), "tx_drop_malformed"},
       {"IPv6 cut short", head + "86dd" + ipv6("0100"), "tx_drop_malformed"},
       {"an endless option", head + "86dd" + endless_nd(), "tx_drop_malformed"},
       {"ARP cut short", head + "0806 0001 0800 0604 0001", "tx_drop_malformed"}},
      [&](const std::string& frame) { ASSERT_EQ(socket.send(frame), 0); });

  for (size_t size = 0; size < 300; ++size) {
    for (const char* type : {"0800", "0806", "86dd"}) {
      ASSERT_EQ(socket.send(from_hex(head + type) + pattern(size)), 0);
    }
  }
  expect_traffic_to_go_on();
}

TEST_P(Malformed, PacketsFromTheFabricAreCounted) {
  const Lid lid{at_a.show()["lid"].get<uint16_t>()};
  const Qpn qpn{at_a.show()["qpn"].get<uint32_t>()};
  Stranger stranger(lab.fabric());
  const auto send = [&](const std::string& packet) { stranger.send(lid, qpn, bytes_of(packet)); };
  expect_each_counted(
      {{"nothing", "", "rx_drop_malformed"},
       {"half an IPoIB header", "0800", "rx_drop_malformed"},
       {"an unknown type", "1234 0000 0000", "rx_drop_unknown_type"},
       {"no IPv4 header", "0800 0000", "rx_drop_malformed"},
       {"IPv4 cut short", "0800 0000" + ipv4("45", "0400"), "rx_drop_malformed"},
       {"a wrong checksum", "0800 0000" + ipv4("45", "001c"), "rx_drop_bad_checksum"},
       {"IPv6 cut short", "86dd 0000" + ipv6("0100"), "rx_drop_malformed"},
       {"an endless option", "86dd 0000" + endless_nd(), "rx_drop_malformed"},
       {"Ethernet's ARP", "0806 0000 0001 0800 0604 0001" + std::string(96, '2'),
        "rx_drop_malformed"},
       {"ARP from QP 0", "0806 0000 0020 0800 1404 0001" + std::string(96, '0'),
        "rx_drop_malformed"},
       {"a CM message cut short", "88b5 0000 0107 0203", "mad_drop_malformed"}},
      send);
  expect_each_counted(
      {{"an empty CM message", "0107 0203" + std::string(504, '0'), "mad_drop_malformed"}},
      [&](const std::string& mad) { stranger.send_mad(lid, bytes_of(mad)); });

  for (size_t size = 0; size < 300; ++size) {
    for (const char* type : {"0800 0000", "0806 0000", "86dd 0000", "88b5 0000"}) {
      send(from_hex(type) + pattern(size));
    }
  }
  expect_traffic_to_go_on();
}

INSTANTIATE_TEST_SUITE_P(In, Malformed, ModeTest::modes(), ModeTest::name);

class ControlSocket : public SystemTest {
 protected:
  // The daemon's reply to these very bytes.
  std::string reply_to(const std::string& request) {
    const Socket client = connect_unix(path);
    client.send(request);
    return client.receive().value_or("no reply");
  }

  Result as_user(uid_t user, const std::string& arguments) {
    return run(split(lab.public_copy(ipoibctl()) + " " + arguments), {a.name(), user});
  }

  Interface& at_a = lab.start(a);
  const std::string path = fs::directory_iterator(lab.runtime_directory())->path();
};

TEST_F(ControlSocket, AnyUserMayReadButNotStop) {
  for (const std::string report : {"show", "stats", "neigh", "paths", "groups", "conns"}) {
    const Result result = as_user(kNobody, report + " ib0");
    EXPECT_EQ(result.status, 0) << result.err;
    EXPECT_NE(result.out, "");
  }
  EXPECT_TRUE(refused(as_user(kNobody, "down ib0"), 2, "try sudo"));
  EXPECT_EQ(at_a.show()["carrier"], true);
}

TEST_F(ControlSocket, AnotherUsersSocketIsNotTrusted) {
  fs::remove(path);
  const Socket impostor = listen_unix(path, kNobody);
  for (const char* command : {"show", "stats ib0", "down ib0"}) {
    EXPECT_TRUE(refused(a.ctl(command), 2, "does not belong to the owner of ib0")) << command;
  }
}

TEST_F(ControlSocket, OneDaemonThatCannotBeAskedHidesNoOther) {
  lab.start_bare(a, "ib1", "", {.netns = a.name()});
  fs::remove(path);
  const Socket impostor = listen_unix(path, kNobody);
  const Result result = a.ctl("show");
  EXPECT_EQ(result.status, 2);
  EXPECT_TRUE(result.out.starts_with("ib1: ")) << result.out;
  EXPECT_TRUE(contains(result.err, "the owner of ib0")) << result.err;
}

TEST_F(ControlSocket, ReplyThatIsNotOursGetsOneMessage) {
  fs::remove(path);
  const Socket listener = listen_unix(path, 0);
  for (const std::string reply : {"hello\n", "0 {\"cut\n", "0 7\n", "0 [7]\n", "0 \n", "0 [", ""}) {
    Process client({ipoibctl(), "neigh", "ib0"}, {a.name()});
    {
      const FileDescriptor connection(::accept(listener.descriptor(), nullptr, nullptr));
      ASSERT_EQ(::send(connection.get(), reply.data(), reply.size(), MSG_NOSIGNAL), reply.size());
    }
    EXPECT_TRUE(refused(client.wait(), 2, "the daemon of ib0")) << reply;
  }
}

TEST_F(ControlSocket, GarbageAndOversizedRequestsAreRefused) {
  EXPECT_TRUE(reply_to("show\n").starts_with("0 {"));
  for (const std::string& garbage :
       {from_hex("0a"), from_hex("00ff1b5b324a0a"), pattern(900) + '\n'}) {
    const std::string reply = reply_to(garbage);
    EXPECT_TRUE(reply.starts_with("1 the daemon has no command")) << reply;
    EXPECT_TRUE(std::all_of(reply.begin(), reply.end() - 1, isprint)) << reply;
  }
  EXPECT_EQ(reply_to(std::string(4096, 'x')), "1 the request is too long\n");
  EXPECT_EQ(reply_to(std::string(100'000, 'x') + '\n'), "1 the request is too long\n");
  EXPECT_EQ(at_a.show()["carrier"], true);
}

TEST_F(ControlSocket, RequestMayComeInPieces) {
  const Socket client = connect_unix(path);
  client.send("sh");
  at_a.show();
  client.send("ow\n");
  EXPECT_TRUE(client.receive().value().starts_with("0 {"));
}

TEST_F(ControlSocket, StuckClientsHoldUpNobodyAndTheOldestMakesWay) {
  lab.start(b);
  std::vector<Socket> stuck;
  for (int count = 0; count < 200; ++count) {
    // Silent, half way through a request, or never reading the reply.
    stuck.push_back(connect_unix(path));
    stuck.back().send(std::array{"", "sta", "stats\n"}[count % 3]);
  }
  for (int count = 0; count < 50; ++count) connect_unix(path).send("stats\n");
  EXPECT_EQ(stuck.front().receive(5s), "");
  EXPECT_TRUE(carries_tcp(a, b, b.v4()));
  EXPECT_EQ(a.ctl("down ib0").status, 0);
}

using Privilege = SystemTest;

TEST_F(Privilege, UserWithNetAdminServesAnInterfaceThatOnlyTheyAndRootMayStop) {
  constexpr uid_t kOwner = 65533;
  fs::create_directory(lab.runtime_directory());
  ASSERT_EQ(::chown(lab.runtime_directory().c_str(), kOwner, kOwner), 0);
  const std::string program = lab.public_copy(ipoibctl());
  for (const uid_t user : {kOwner, uid_t{0}}) {
    // Some systems keep /dev/net/tun for root.
    Interface& interface = lab.start_bare(
        a, "ib0", "--address 192.0.2.1/24",
        {.netns = a.name(), .user = kOwner, .with = {CAP_NET_ADMIN, CAP_DAC_OVERRIDE}});
    EXPECT_TRUE(refused(run({program, "down", "ib0"}, {a.name(), kNobody}), 2, "user 65533"));
    EXPECT_EQ(run({program, "down", "ib0"}, {a.name(), user}).status, 0);
    EXPECT_EQ(interface.daemon.wait().status, 0);
  }
  EXPECT_EQ(lab.leftovers(), Words{});
}

TEST_F(Privilege, RuntimeDirectoryThatOthersCanWriteIsRefused) {
  const std::string directory = lab.runtime_directory();
  const auto expect_refusal = [&] {
    EXPECT_TRUE(refused(a.ctl("up ib0 --hca soft:" + lab.fabric()), 2, "only this user can write"));
    EXPECT_EQ(lab.leftovers(), Words{});
    fs::remove(directory);
  };
  fs::create_directory(directory);
  fs::permissions(directory, fs::perms::all);
  expect_refusal();

  fs::create_directory(directory);
  ASSERT_EQ(::chown(directory.c_str(), kNobody, kNobody), 0);
  expect_refusal();

  fs::create_directory(lab.scratch() + "/elsewhere");
  fs::create_directory_symlink(lab.scratch() + "/elsewhere", directory);
  expect_refusal();
}

}  // namespace
}  // namespace ipoib::lab
