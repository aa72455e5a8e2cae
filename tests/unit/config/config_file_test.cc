#include "tools/ipoibd/config_file.h"

#include <gmock/gmock.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>

#include "datapath/base/error.h"
#include "tools/ipoibd/arguments.h"
#include "tools/ipoibd/settings.h"

namespace ipoib {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

const std::string kAdapterFile = STORED_FILES "/0.1-adapter.conf";
const std::string kDpdkFile = STORED_FILES "/0.1-dpdk.conf";

Options from_text(std::string_view text) { return options_from(parse_config_text(text, "f")); }

Options from_file(const std::string& path, std::vector<const char*> arguments = {}) {
  arguments.insert(arguments.begin(), {"ipoibd", "--check-config", "--config", path.c_str()});
  return load_options(
      parse_arguments(static_cast<int>(arguments.size()), arguments.data()).value());
}

IpPrefix prefix(const std::string& text) { return IpPrefix::parse(text).value(); }

std::string refusal(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    EXPECT_EQ(error.exit_status(), 1);
    return error.what();
  }
  return "accepted";
}

TEST(ConfigFile, StoredFilesMeanWhatTheyDid) {
  Options adapter;
  adapter.hca = "mlx5_0/1";
  adapter.mode = Mode::kConnected;
  adapter.pkey = Pkey{0x8001};
  adapter.mtu = 9000;
  adapter.addresses = {prefix("192.0.2.1/24"), prefix("198.51.100.1/24"), prefix("2001:db8::1/64")};
  adapter.netns = "storage";
  adapter.guest_mtu = 1500;
  adapter.own_cm = adapter.avoids_srq = true;
  adapter.gid_index = 3;
  adapter.roce_group = IpAddress::v4({239, 1, 2, 3});
  adapter.queues = 3;
  adapter.cpus = {2, 4, 5};
  adapter.send_queue = 512;
  adapter.receive_queue = 128;
  adapter.poll = PollMode::kBusy;
  adapter.log_level = log::Level::kWarning;
  EXPECT_EQ(from_file(kAdapterFile), adapter);

  Options dpdk;
  dpdk.hca = "soft:lab";
  dpdk.guid = Guid{0x0002c90300001895};
  dpdk.refuses_connections = true;
  dpdk.front = FrontKind::kDpdk;
  dpdk.vdev = "net_memif0,role=server";
  dpdk.eal = "--no-huge -m 256";
  EXPECT_EQ(from_file(kDpdkFile), dpdk);
}

TEST(ConfigFile, EverySettingIsWrittenAndReadBack) {
  std::string written;
  const Options newer = from_file(kAdapterFile, {"--traffic-class", "106", "--service-level", "5"});
  for (const Options& options : {newer, from_file(kDpdkFile), Options{}}) {
    written += to_config_text(options);
    EXPECT_EQ(from_text(to_config_text(options)), options);
  }
  for (const Setting& setting : all_settings()) {
    EXPECT_THAT(written, HasSubstr(fmt::format("\n{}=", setting.key)));
  }
}

TEST(ConfigFile, TheLongestTextIsReadBackAndTextThatAFileWouldChangeIsRefused) {
  const std::string longest = "-a 0000:3b:00.0,x=#;" + std::string(1004, 'y');
  const Options options = from_file(kDpdkFile, {"--eal", longest.c_str()});
  EXPECT_EQ(from_text(to_config_text(options)).eal, longest);
  for (const std::string& text : {longest + 'y', {"-a #1"}, {"\"-a\""}, {"-a\nMode=connected"}}) {
    EXPECT_THAT(refusal([&] { from_file(kDpdkFile, {"--eal", text.c_str()}); }),
                StartsWith("--eal '"));
  }
}

TEST(ConfigFile, ReadsFilesAsPeopleSaveThem) {
  const Options plain = from_text("[IPoIB]\nMode=connected\nPartitionKey=0x800a\nOwnCM=yes\n");
  ASSERT_EQ(plain.pkey, Pkey{0x800a});
  for (const char* text :
       {"\xef\xbb\xbf[IPoIB]\r\nMode=connected\r\nPartitionKey=0x800a\r\nOwnCM=yes\r\n",
        "[IPoIB]\rMode=connected\rPartitionKey=0x800a\rOwnCM=yes",
        "[ipoib]\nMODE=Connected\npartitionkey=0X800A\nowncm=TRUE\n",
        " [ IPoIB ] \n\n  Mode = connected \n\tPartitionKey\t=\t10\n  OwnCM= on",
        "#[a] b\n[IPoIB] # c\n; d\nMode=connected # [e] f\nPartitionKey=10 ; g\nOwnCM=1",
        "\xef\xbb\xbf# a\nMode: connected\t#b\n\f\nPartitionKey:10\v;c\n[IPoIB];d\nOwnCM=1",
        "Mode=\"connected\"\nPartitionKey=10\nOwnCM=yes\nNoSRQ=no\n"}) {
    EXPECT_EQ(from_text(text), plain) << text;
  }
}

TEST(ConfigFile, ReadsTheLongestLineToItsEnd) {
  const std::string padding(kLongestConfigLine - std::string("Mode=connected").size(), ' ');
  for (const std::string& line : {padding + "Mode=connected", "Mode" + padding + "=connected",
                                  "Mode=" + padding + "connected"}) {
    EXPECT_EQ(from_text(line + "\r\n").mode, Mode::kConnected);
  }
  EXPECT_EQ(from_text('#' + padding.substr(1) + "Mode=connected"), Options{});
}

TEST(ConfigFile, NamesTheLineAtFault) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"Colour=blue", "there is no key 'Colour'"},
      {"pkey=1", "there is no key 'pkey'; write PartitionKey="},
      {"\x1b[2J=1", "there is no key '\\x1b[2J'"},
      {"Mode=reliable", "Mode='reliable' is not one of datagram, connected"},
      {"OwnCM=maybe", "OwnCM='maybe' is not yes or no"},
      {"Address=192.0.2.1/24 ib", "Address='ib' is not a unicast address"},
      {"Mode=", "Mode= has no value"},
      {"Mode= # connected", "Mode= has no value"},
      {"Mode=connected#a", "Mode='connected#a' is not one of"},
      {"Mode #=connected", "this is neither Key=value"},
      {"[IPoIB ;]", "this is neither Key=value"},
      {"\xef\xbb\xbfMode=connected", "there is no key '\\xef\\xbb\\xbfMode'"},
      {"Poll=event", "Poll= is set at f:2 too"},
      {"connected", "this is neither Key=value"},
      {"[IPoIB", "this is neither Key=value"},
      {"[IPoIB] Mode=connected", "there is text after the section's heading"},
      {std::string("M\0o\0", 4), "this line has a zero byte"},
      {'#' + std::string(kLongestConfigLine, ' ') + "Mode=connected", "this line is over 4096"},
      {"MTUBytes=9000", "MTUBytes=9000 is above datagram mode's 4092; lower it, or set Mode=conn"},
      {"GUID=0x1", "GUID= is for a soft fabric; add HCA=soft:NAME"}};
  for (const auto& faulty : cases) {
    EXPECT_THAT(
        refusal([&] { from_text("[IPoIB]\r\nPoll=busy\n\n" + faulty.first + "\n# end\n"); }),
        StartsWith("f:4: " + faulty.second));
  }
  EXPECT_THAT(refusal([] { from_text("[NetDev]\nMode=connected\n"); }),
              StartsWith("f:2: this line is under [NetDev]"));
}

TEST(ConfigFile, TheCommandLineComesFirst) {
  Options expected = from_file(kAdapterFile);
  expected.mtu = 4000;
  expected.own_cm = false;
  expected.addresses = {prefix("203.0.113.1/24"), prefix("203.0.113.2/24")};
  EXPECT_EQ(from_file(kAdapterFile, {"--mtu", "4000", "--own-cm=no", "--address", "203.0.113.1/24",
                                     "--address", "203.0.113.2/24"}),
            expected);
  EXPECT_EQ(refusal([] { from_file(kAdapterFile, {"--mode", "datagram"}); }),
            kAdapterFile +
                ":6: MTUBytes=9000 is above datagram mode's 4092; lower it, or set "
                "--mode connected");
}

TEST(ConfigFile, RefusesWhatIsNoSmallFile) {
  const std::string path = fmt::format("{}config-test-{}", testing::TempDir(), ::getpid());
  const auto read = [&] { from_file(path); };
  EXPECT_THAT(refusal(read), StartsWith(path + ": No such file"));

  std::ofstream(path) << std::string(kLargestConfigFile, '\n');
  EXPECT_EQ(refusal(read), "accepted");
  std::filesystem::resize_file(path, uint64_t{1} << 36U);
  EXPECT_THAT(refusal(read), HasSubstr("over 64 KiB"));
  std::filesystem::remove(path);

  ASSERT_EQ(::mkfifo(path.c_str(), 0600), 0);
  for (const std::string& other : {path, {"/dev/zero"}, {"/"}}) {
    EXPECT_THAT(refusal([&] { from_file(other); }), HasSubstr("not a regular file"));
  }
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace ipoib
