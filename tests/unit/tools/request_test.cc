// What ipoibctl makes of a command line, given the interfaces that there are.
#include "tools/ipoibctl/request.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <iterator>
#include <sstream>

#include "datapath/base/error.h"

namespace ipoib {
namespace {

using testing::HasSubstr;
using Words = std::vector<std::string>;
using Cases = std::vector<std::pair<std::string, std::string>>;

std::string describe(const Request& request) {
  std::string text = request.command;
  const auto add = [&](const char* key, const std::optional<std::string>& value) {
    if (value) text += fmt::format(" {}={}", key, *value);
  };
  if (request.command == "help") return text + ' ' + request.topic;
  add("name", request.name);
  add("peer", request.peer);
  if (request.pkey != Pkey{}) add("pkey", to_string(request.pkey));
  add("netns", request.netns);
  add("child_netns", request.child_netns);
  if (request.wants_json) text += " json";
  if (request.wants_all_namespaces) text += " all";
  for (const std::string& word : request.words) text += " [" + word + ']';
  return text;
}

class CommandWords : public testing::Test {
 protected:
  Request parse(const std::string& line) {
    std::istringstream words(line);
    const InterfaceLookup lookup{
        .served =
            [&](const auto& netns) {
              ++lookups;
              return netns ? in_pod : here;
            },
        .exists = [&](const auto& /*netns*/, const auto& name) { return name == kernels_own; }};
    return parse_request({std::istream_iterator<std::string>(words), {}}, lookup).value();
  }

  void expect(const Cases& cases) {
    for (const auto& [line, meaning] : cases) {
      try {
        EXPECT_EQ(describe(parse(line)), meaning) << line;
      } catch (const Error& error) {
        ADD_FAILURE() << line << ": " << error.what();
      }
    }
  }

  void expect_refused(const Cases& cases) {
    for (const auto& [line, message] : cases) {
      try {
        ADD_FAILURE() << line << " meant " << describe(parse(line));
      } catch (const Error& error) {
        EXPECT_THAT(error.what(), HasSubstr(message)) << line;
        EXPECT_EQ(error.exit_status(), 1) << line;
      }
    }
  }

  Words here = {"ib0"};
  Words in_pod = {"net1"};
  std::string kernels_own;
  unsigned lookups = 0;
};

TEST_F(CommandWords, UniquePrefixesAndOtherSpellings) {
  expect({{"st ib0", "stats name=ib0"},
          {"show", "show"},
          {"showc", "showconf name=ib0"},
          {"n", "neigh show name=ib0"},
          {"neighbor sh dev ib0", "neigh show name=ib0"},
          {"neighbour list ib0", "neigh show name=ib0"},
          {"neigh f d ib0", "neigh flush name=ib0"},
          {"neigh flush all", "neigh flush"},
          {"ch l", "child list"},
          {"child delete ib0 10", "child del name=ib0 pkey=0x800a"},
          {"set ib0 mt 1500 l debug", "set name=ib0 [mtu] [1500] [log-level] [debug]"},
          {"f sh soft:lab", "fabric show name=lab"},
          {"fabric se soft:lab loss -1", "fabric set name=lab [loss] [-1]"}});
  expect_refused({{"s", "'s' is ambiguous: it could be set, show, showconf, stats or selftest"},
                  {"do", "could be down or doctor"},
                  {"set ib0 m 1500", "could be mode or mtu"},
                  {"fabric s lab", "could be show or set"}});
}

TEST_F(CommandWords, NameIsOptionalWhileThereIsOneInterface) {
  expect({{"down", "down name=ib0"},
          {"capture -w -", "capture name=ib0"},
          {"set mtu 9000 mode connected", "set name=ib0 [mtu] [9000] [mode] [connected]"},
          {"neigh flush", "neigh flush name=ib0"},
          {"child add 1 --mtu 1500", "child add name=ib0 pkey=0x8001 [--mtu] [1500]"},
          {"-n pod stats", "stats name=net1 netns=pod"}});
  here = {"ib0", "ib1"};
  expect({{"top", "top"}, {"doctor", "doctor"}});
  for (const char* line : {"down", "set mtu 1500", "neigh flush", "child add 1", "child del 1"}) {
    expect_refused({{line, "NAME is required, since there are several: ib0, ib1"}});
  }
  here = {};
  expect_refused({{"stats", "no ipoibd serves this network namespace"}});
}

TEST_F(CommandWords, ChildrenDoNotMakeTheirParentAmbiguous) {
  here = {"ib0", "ib0.8001"};
  in_pod = {"ib0.8002", "net1"};
  expect({{"child add 2", "child add name=ib0 pkey=0x8002"},
          {"child del 1", "child del name=ib0 pkey=0x8001"},
          {"-n pod child del 2", "child del name=ib0 pkey=0x8002 netns=pod"}});
}

TEST_F(CommandWords, AnInterfaceMayHaveAnyKeywordsName) {
  const Words names = {"show",  "dev", "d",    "mode", "mtu", "m",  "list",
                       "flush", "f",   "help", "add",  "del", "up", "1"};
  for (const std::string& name : names) {
    for (const Words& served : {Words{name}, Words{name, "ib0"}, names}) {
      here = served;
      for (const char* dev : {"", "dev "}) {
        const auto check = [&](const char* line, const char* meaning) {
          expect({{fmt::format(fmt::runtime(line), dev + name),
                   fmt::format(fmt::runtime(meaning), name)}});
        };
        check("stats {}", "stats name={}");
        check("neigh {}", "neigh show name={}");
        check("neigh flush {}", "neigh flush name={}");
        check("set {} mtu 1500", "set name={} [mtu] [1500]");
        check("doctor {} 192.0.2.2", "doctor name={} peer=192.0.2.2");
        check("child add {} 1", "child add name={} pkey=0x8001");
        check("child list {}", "child list name={}");
        check("up {} --mtu 1500", "up [{}] [--mtu] [1500]");
      }
    }
    here = {name};
    expect({{"set mode connected", "set name=" + name + " [mode] [connected]"}});
  }
}

// A daemon that is stopped would hold up a command for another.
TEST_F(CommandWords, FullCommandLinesAskNoDaemon) {
  expect({{"--json paths ib9", "paths name=ib9 json"},
          {"neigh ib9", "neigh show name=ib9"},
          {"set ib9 poll busy", "set name=ib9 [poll] [busy]"},
          {"set dev ib9 poll busy", "set name=ib9 [poll] [busy]"},
          {"doctor bond0 192.0.2.2", "doctor name=bond0 peer=192.0.2.2"},
          {"child del ib9 0x0001", "child del name=ib9 pkey=0x8001"},
          {"show -- -x", "show name=-x"},
          {"fabric show help -j", "fabric show name=help json"},
          {"up help", "up [help]"}});
  EXPECT_EQ(lookups, 0);
}

TEST_F(CommandWords, NamespaceMayComeAnywhere) {
  for (const std::string option : {"-n pod", "--netns pod", "--netns=pod", "-netns pod"}) {
    expect({{option + " show", "show netns=pod"},
            {"stats " + option + " ib0", "stats name=ib0 netns=pod"},
            {"ports " + option, "ports netns=pod"},
            {option + " up ib0", "up netns=pod [ib0]"},
            {"up ib0 " + option + " --no-srq", "up netns=pod [ib0] [--no-srq]"},
            {option + " child add 1", "child add name=net1 pkey=0x8001 netns=pod"},
            {"child del ib0 1 " + option, "child del name=ib0 pkey=0x8001 netns=pod"},
            {"fabric show lab " + option, "fabric show name=lab netns=pod"}});
  }
  expect({{"-jn show show", "show netns=show json"},
          {"-all -json metrics", "metrics json all"},
          {"top -a ib0", "top name=ib0 all"}});
}

TEST_F(CommandWords, NetnsAfterChildAddPlacesTheChild) {
  in_pod = {"ib0", "net1"};
  expect(
      {{"child add ib0 1 --netns pod", "child add name=ib0 pkey=0x8001 child_netns=pod"},
       {"child add ib0 1 -n pod", "child add name=ib0 pkey=0x8001 netns=pod"},
       {"-n a child add ib0 1 --netns=b", "child add name=ib0 pkey=0x8001 netns=a child_netns=b"},
       {"child add net1 1 --netns pod",
        "child add name=net1 pkey=0x8001 netns=pod child_netns=pod"}});
}

TEST_F(CommandWords, LoneAddressIsDoctorsPeerUnlessAnInterfaceHasThatName) {
  expect({{"doctor 192.0.2.2", "doctor peer=192.0.2.2"},
          {"doctor 2001:db8::2", "doctor peer=2001:db8::2"},
          {"doctor 192.0.2.2 dev br0", "doctor name=br0 peer=192.0.2.2"},
          {"doctor dev br0", "doctor name=br0"}});
  kernels_own = "192.0.2.2";
  expect({{"doctor 192.0.2.2", "doctor name=192.0.2.2"},
          {"doctor dev 192.0.2.2", "doctor name=192.0.2.2"},
          {"doctor 192.0.2.2 192.0.2.3", "doctor name=192.0.2.2 peer=192.0.2.3"}});
}

TEST_F(CommandWords, HelpHasManyForms) {
  expect({{"help", "help "},
          {"-h", "help "},
          {"help neighbor", "help neigh"},
          {"help child add", "help child"},
          {"-h set", "help set"},
          {"set ib0 help", "help set"},
          {"capture help", "help capture"},
          {"neigh flush help", "help neigh"},
          {"child add help", "help child"},
          {"fabric set help", "help fabric"},
          {"up ib0 --help", "help up"},
          {"stats dev help", "stats name=help"}});
  EXPECT_THAT(parse("help").help, HasSubstr("\n  conns "));
  EXPECT_THAT(parse("help top").help, HasSubstr("-i,--interval SECONDS"));
  EXPECT_THAT(parse("help child").help, HasSubstr("       ipoibctl child list [[dev] NAME]\n"));
}

TEST_F(CommandWords, AnErrorBlamesTheRightWord) {
  expect_refused({{"dance ib0", "no command 'dance'"},
                  {"help dance", "no command 'dance'"},
                  {"-c 1 top", "'-c' is no option that may come before"},
                  {"-n pod", "a command is needed"},
                  {"-n a up ib0 --netns b", "'b' is a second network namespace"},
                  {"up ib0 -n", "-n needs a network namespace"},
                  {"stats --loud ib0", "stats has no option '--loud'"},
                  {"-a down", "down has no option '--all'"},
                  {"show ib0 ib1 ib2", "'ib1' was not"},
                  {"stats show ib0", "'show' was not"},
                  {"neigh shw ib0", "'shw' was not"},
                  {"neigh shw dev ib0", "'shw' was not"},
                  {"neigh show dev ib0 now", "'now' was not"},
                  {"ports ib0", "'ib0' was not"},
                  {"capture ib0", "--write is required"},
                  {"set", "a setting is needed;"},
                  {"set ib0", "a setting is needed after 'ib0'"},
                  {"set speed 10", "no setting 'speed'"},
                  {"set ib0 speed", "no setting 'speed'"},
                  {"set dev ib0 speed 10", "no setting 'speed'"},
                  {"set ib9 mtu", "mtu needs a value"},
                  {"set mtu 1500 mode", "mode needs a value"},
                  {"set dev ib0 mtu", "mtu needs a value"},
                  {"set ib0 mtu 1500 mt 1400", "mtu is given twice"},
                  {"set ib0 mtu 1500 dev ib1", "'dev' was not"},
                  {"doctor ib0 192.0.2.2 now", "'now' was not"},
                  {"child add ib0", "PKEY is required"},
                  {"child add dev ib0", "PKEY is required"},
                  {"child add ib0 blue", "'blue' is not a partition key"},
                  {"child del ib0 1 --mtu 9", "'--mtu' was not"},
                  {"fabric mend lab", "'mend' is not show or set"},
                  {"fabric set lab", "a change is needed after 'lab'"},
                  {"show ib0 \x1b[2J", "'\\x1b[2J' was not"}});
}

}  // namespace
}  // namespace ipoib
