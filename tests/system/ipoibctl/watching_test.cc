// The commands that watch: capture, top, monitor and metrics. tshark judges the captures.
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "tests/system/fixture.h"

namespace ipoib::lab {
namespace {

Words lines_of(const std::string& text) {
  Words lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

bool is_plain_text(std::string_view text) {
  return std::ranges::all_of(
      text, [](char each) { return each == '\n' || (each >= ' ' && each <= '~'); });
}

class Capture : public SystemTest {
 protected:
  using Frame = std::map<std::string, std::string>;

  Process& start(const std::string& options) {
    Process& capture =
        captures.emplace_back(split(ipoibctl() + " capture ib0 " + options), Launch{a.name()});
    EXPECT_TRUE(eventually([&] { return contains(capture.err(), "Capturing on ib0"); }));
    return capture;
  }

  std::vector<Frame> decode(const Words& fields) const {
    Words command = {"tshark", "-n", "-r", file, "-T", "fields", "-E", "occurrence=f"};
    // Or it may take the lab's data for whatever protocol has the port that the sender drew.
    command.insert(command.end(), {"-d", fmt::format("tcp.port=={},data", kPort)});
    for (const std::string& field : fields) command.insert(command.end(), {"-e", field});
    std::vector<Frame> frames;
    for (const std::string& line : lines_of(must_run(command))) {
      std::istringstream values(line);
      Frame& frame = frames.emplace_back();
      for (const std::string& field : fields) std::getline(values, frame[field], '\t');
    }
    return frames;
  }

  const std::string file = lab.scratch() + "/ib0.pcap";
  std::deque<Process> captures;
};

TEST_F(Capture, TsharkDecodesEveryKindOfFrameBothWays) {
  const Interface& at_a = lab.start(a, "--mode connected --pkey 5");
  const Interface& at_b = lab.start(b, "--mode connected --pkey 5");
  Process& capture = start("-w " + file);
  lab.set_fabric("sm restart");
  ASSERT_TRUE(a.pings(b.v4()) && a.pings(b.v6()) && a.pings("-s 65492 " + b.v4()));
  ASSERT_TRUE(a.pings("-s 1 " + b.v4()));
  ASSERT_EQ(a.ctl("set ib0 mode datagram").status, 0);
  b.ip("neigh flush dev ib0");
  ASSERT_TRUE(b.pings(a.v4()) && carries_tcp(a, b, b.v4(), 100'000));
  const Result result = capture.stop(SIGINT);
  EXPECT_EQ(result.status, 0);

  const auto frames = decode({"frame.protocols", "_ws.col.Info", "_ws.malformed",
                              "infiniband.lrh.slid", "infiniband.lrh.dlid", "infiniband.bth.p_key",
                              "infiniband.bth.opcode", "icmp.checksum.status", "ip.len", "ip.src"});
  EXPECT_TRUE(result.err.ends_with(fmt::format("\n{} captured, 0 lost\n", frames.size())))
      << result.err;
  const std::string ours = at_a.show()["lid"].dump();
  const std::string theirs = at_b.show()["lid"].dump();
  std::map<bool, std::string> seen;
  for (const Frame& frame : frames) {
    SCOPED_TRACE(testing::PrintToString(frame));
    ASSERT_TRUE(frame.at("frame.protocols").starts_with("exported_pdu:infiniband"));
    ASSERT_EQ(frame.at("_ws.malformed"), "");
    ASSERT_NE(frame.at("icmp.checksum.status"), "0");
    const bool is_sent = frame.at("infiniband.lrh.slid") == ours;
    seen[is_sent] += fmt::format("{} {} opcode {} length {}\n", frame.at("frame.protocols"),
                                 frame.at("_ws.col.Info"), frame.at("infiniband.bth.opcode"),
                                 frame.at("ip.len"));
    if (frame.at("ip.src").empty() || contains(frame.at("frame.protocols"), "igmp")) continue;
    ASSERT_EQ(is_sent, frame.at("ip.src") == a.v4());
    ASSERT_EQ(frame.at(is_sent ? "infiniband.lrh.dlid" : "infiniband.lrh.slid"), theirs);
    ASSERT_EQ(frame.at("infiniband.bth.p_key"), std::to_string(0x8005));
  }
  for (const auto& [is_sent, text] : seen) {
    for (const char* kind :
         {":arp", ":icmpv6", ":tcp", "PathRecord", "MCMemberRecord", "ConnectRequest",
          "ConnectReply", "ReadyToUse", "opcode 4 length 65520"}) {
      EXPECT_TRUE(contains(text, kind)) << kind << (is_sent ? " sent" : " received") << '\n'
                                        << text;
    }
  }
  EXPECT_TRUE(contains(seen[true], "Neighbor Solicitation"));
  EXPECT_TRUE(contains(seen[false], "Neighbor Advertisement"));
  EXPECT_TRUE(contains(seen[true], "opcode 100 length 2044"));
  EXPECT_EQ(std::filesystem::status(file).permissions(), std::filesystem::perms{0600});
}

TEST_F(Capture, StopsAtTheCountAndCutsFramesOnStandardOutput) {
  lab.start(a);
  lab.start(b);
  Process& capture = start("-w - -c 5 -s 100");
  ASSERT_TRUE(carries_tcp(a, b, b.v4()));
  const Result result = capture.wait();
  EXPECT_EQ(result.status, 0);
  std::ofstream(file) << result.out;
  const auto frames = decode({"frame.cap_len", "frame.len"});
  EXPECT_EQ(frames.size(), 5);
  constexpr int kTagsSize = 20;
  for (const Frame& frame : frames) {
    EXPECT_EQ(std::stoi(frame.at("frame.cap_len")),
              std::min(100 + kTagsSize, std::stoi(frame.at("frame.len"))));
  }
}

TEST_F(Capture, ReaderThatStopsCostsCountedFramesAndNoTraffic) {
  Interface& at_a = lab.start(a, "--mode connected");
  lab.start(b);
  Process& capture = start("-w /dev/null");
  capture.pause();
  const Counts drops = at_a.drops();
  EXPECT_TRUE(carries_tcp(a, b, b.v4(), size_t{12} << 20U));
  EXPECT_EQ(at_a.drops(), drops);
  capture.resume();
  at_a.daemon.stop();
  const Result result = capture.wait();
  EXPECT_EQ(result.status, 0);
  EXPECT_GT(std::stoi(result.err.substr(result.err.find(", ") + 2)), 0) << result.err;
}

TEST_F(Capture, OneRunsAtATimeAndLeavesNothingHoweverItEnds) {
  const Interface& at_a = lab.start(a);
  const auto has_buffer = [&] {
    return contains(read_file(fmt::format("/proc/{}/maps", at_a.daemon.id())), "ipoib-capture");
  };
  EXPECT_FALSE(has_buffer());
  Process& first = start("-w /dev/null");
  EXPECT_TRUE(has_buffer());
  EXPECT_TRUE(refused(a.ctl("capture ib0 -w " + file), 2, "running already"));
  EXPECT_FALSE(std::filesystem::exists(file));
  first.stop(SIGKILL);
  EXPECT_TRUE(eventually([&] { return !has_buffer(); }));

  EXPECT_TRUE(refused(a.ctl("capture ib0 -w /dev/full"), 2, "No space left"));
  EXPECT_TRUE(refused(a.ctl("capture ib0 -w " + file + "/x"), 2, "No such file"));
  EXPECT_TRUE(refused(a.ctl("capture ib0"), 1, "--write is required"));
  EXPECT_TRUE(refused(a.ctl("capture ib0 -w - -c 0"), 1, "--count '0' is not"));
  EXPECT_TRUE(eventually([&] { return !has_buffer(); }));
}

using Watching = SystemTest;

TEST_F(Watching, TopTurnsCountersIntoRates) {
  lab.start(a);
  lab.start(b);
  ASSERT_TRUE(a.pings(b.v4()));
  const Process ping(split("ping -n -q -i 0.005 -s 968 " + b.v4()), {a.name()});
  // Each of these packets is 1000 bytes with its IPoIB header, and few others are sent.
  const auto tells_of_the_pings = [&] {
    const Json rates = Json::parse(a.ctl("-j top -c 1 -i 0.2").out).at(0);
    const double packets = rates.at("tx_packets_per_second");
    const double bits = rates.at("tx_bits_per_second");
    return packets > 10 && packets < 400 && std::abs(bits / packets - 8000) < 1;
  };
  EXPECT_TRUE(eventually(tells_of_the_pings));
  const Words lines = lines_of(a.ctl("top ib0 -c 1 -i 0.2").out);
  ASSERT_GE(lines.size(), 5);
  EXPECT_EQ(lines[0].size(), lines[1].size());
  EXPECT_EQ(split(lines[4]).at(1), b.v4());
  EXPECT_TRUE(contains(lines[1], "bit/s")) << lines[1];
  EXPECT_TRUE(refused(a.ctl("top -i nan"), 1, "--interval 'nan' is not"));
  EXPECT_TRUE(refused(a.ctl("top ib1"), 2, "no ipoibd serves 'ib1'"));
}

TEST_F(Watching, MonitorTellsOfEachChange) {
  Interface& at_a = lab.start(a, "--mode connected");
  lab.start(b);
  const Process monitor(split(ipoibctl() + " monitor -i 0.1"), {a.name()});
  const auto tells = [&](const std::string& words) {
    return eventually([&] { return contains(monitor.out(), words); });
  };
  ASSERT_TRUE(tells("ib0 link present: carrier true mode connected mtu 65520"));
  ASSERT_TRUE(a.pings(b.v4()));
  EXPECT_TRUE(tells("address 192.0.2.2 state established")) << monitor.out();
  a.ip("link set ib0 down");
  EXPECT_TRUE(tells("reason the interface is down")) << monitor.out();
  EXPECT_TRUE(tells("ib0 group ff12:401b:ffff::1 removed")) << monitor.out();
  at_a.daemon.stop();
  EXPECT_TRUE(tells("ib0 link removed")) << monitor.out();
  lab.start_bare(a, "ib1", "");
  EXPECT_TRUE(tells("ib1 link added")) << monitor.out();

  const Json event = Json::parse(a.ctl("-j monitor -c 1").out);
  EXPECT_EQ(event.at("event"), "present");
  EXPECT_EQ(event.at("state").at("name"), "ib1");
}

TEST_F(Watching, MetricsHoldEveryCounterUnderOneHeadingEach) {
  const Interface& at_a = lab.start(a);
  lab.start_bare(a, "ib1", "--mtu 1500");
  packet_socket(a.name(), "ib0").send(std::string(60, '\xff'));
  ASSERT_TRUE(eventually([&] { return !at_a.drops().empty(); }));
  const std::string drop = at_a.drops().begin()->first;

  const std::string text = a.ctl("metrics").out;
  std::set<std::string> families;
  std::string family;
  size_t samples = 0;
  for (const std::string& line : lines_of(text)) {
    if (line.starts_with("# TYPE ")) {
      EXPECT_TRUE(families.insert(family = split(line).at(2)).second) << line;
    }
    if (line.starts_with('#')) continue;
    const std::string name = line.substr(0, line.find("{interface=\"ib"));
    const bool is_histogram = family == "ipoib_tx_queue_delay_seconds";
    const Words names = {family + "_bucket", family + "_sum", family + "_count"};
    EXPECT_TRUE(is_histogram ? std::ranges::count(names, name) == 1 : name == family) << line;
    ++samples;
  }
  // With up, info, carrier and mtu_bytes. The delay's four counters make six samples.
  EXPECT_EQ(samples, 2 * (at_a.ask("stats").size() + 4 + 2));
  for (const std::string& line :
       {fmt::format(R"(ipoib_drops_total{{interface="ib0",direction="tx",reason="{}"}} 1)",
                    drop.substr(8)),
        std::string(R"(ipoib_mtu_bytes{interface="ib1"} 1500)"),
        std::string("# TYPE ipoib_tx_backlog gauge"),
        std::string("# TYPE ipoib_tx_queue_delay_seconds histogram"),
        std::string("# TYPE ipoib_tx_packets_total counter")}) {
    EXPECT_TRUE(contains(text, line + '\n')) << line;
  }
}

TEST_F(Watching, MetricsGiveTheDelayOfFramesThatWaited) {
  lab.start(a);
  const Interface& at_b = lab.start(b);
  ASSERT_TRUE(a.pings(b.v4()));
  // Of these 2 s of data, all but the byte limit waits in the daemon.
  lab.set_fabric("rate 2mbit");
  const UdpSocket sender(a.name(), b.v4());
  // Or an ICMP error would fail a later send.
  const UdpSocket receiver(b.name(), b.v4());
  for (int count = 0; count < 300; ++count) ASSERT_EQ(sender.send_to(b.v4(), pattern(1900)), 0);
  ASSERT_TRUE(eventually([&] { return at_b.count("rx_packets") > 290; }));

  std::map<std::string, double> values;
  for (const std::string& line : lines_of(a.ctl("metrics").out)) {
    if (line.starts_with("ipoib_tx_queue_delay_seconds_"))
      values[split(line).at(0).substr(29)] = std::stod(split(line).at(1));
  }
  const auto up_to = [&](const char* bound) {
    return values.at(fmt::format(R"(bucket{{interface="ib0",le="{}"}})", bound));
  };
  EXPECT_GT(up_to("0.001"), 0);
  EXPECT_LE(up_to("0.001"), up_to("0.01"));
  EXPECT_LE(up_to("0.01"), up_to("0.1"));
  const double late = up_to("+Inf") - up_to("0.1");
  EXPECT_GT(late, 10);
  EXPECT_EQ(values.at(R"(count{interface="ib0"})"), up_to("+Inf"));
  EXPECT_GT(values.at(R"(sum{interface="ib0"})"), 0.1 * late);
  EXPECT_LT(values.at(R"(sum{interface="ib0"})"), 20 * up_to("+Inf"));
}

TEST_F(Watching, ColourIsOnlyForATerminalThatWantsIt) {
  lab.start(a);
  const auto on_terminal = [&](const std::string& variables, const std::string& words) {
    return run(
        {"script", "-qec", fmt::format("env {} {} {}", variables, ipoibctl(), words), "/dev/null"},
        {a.name()});
  };
  EXPECT_TRUE(contains(on_terminal("TERM=xterm NO_COLOR=", "show").out, "\x1b[32mcarrier"));
  for (const char* variables : {"TERM=xterm NO_COLOR=1", "TERM=dumb"}) {
    EXPECT_TRUE(
        on_terminal(variables, "show").out.starts_with("ib0: datagram mode, mtu 2044, carrier"));
  }
  EXPECT_TRUE(contains(on_terminal("", "capture ib0 -w -").out, "not for a terminal"));
}

TEST_F(Watching, OddNameStaysTextEverywhere) {
  lab.start(a);
  // The kernel takes more than ipoibd does.
  const std::string name = "\"\\'$(x)\x1b[2J\xff";
  must_run({"ip", "link", "set", "ib0", "down", "name", name}, {a.name()});
  ASSERT_TRUE(eventually([&] { return run({ipoibctl(), "show", name}, {a.name()}).status == 0; }));

  for (const std::string words : {"show", "top -c 1 -i 0.1", "monitor -c 1", "doctor"}) {
    const std::string text = a.ctl(words).out;
    EXPECT_TRUE(is_plain_text(text) && contains(text, R"($(x)\x1b[2J)")) << text;
    const std::string json = a.ctl("-j " + words).out;
    EXPECT_TRUE(is_plain_text(json) && Json::accept(json) && contains(json, R"(\u001b[2J)"))
        << json;
  }
  EXPECT_TRUE(contains(a.ctl("metrics").out, R"(ipoib_up{interface="\"\\'$(x)\\x1b[2J\\xff"} 1)"));
  EXPECT_TRUE(contains(a.ctl("doctor").out, R"(ip link set '"\'\''$(x)\x1b[2J\xff' up)"));
  for (const std::string path : {"../run/x", "/etc/passwd", ".."}) {
    EXPECT_TRUE(refused(a.ctl("stats " + path), 2, "no ipoibd serves"));
  }
}

}  // namespace
}  // namespace ipoib::lab
