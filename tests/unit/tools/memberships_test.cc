#include "netif/host/tap/memberships.h"

#include <gtest/gtest.h>

#include <bit>
#include <sstream>

namespace ipoib {
namespace {

template <typename Parser>
std::string groups_in(Parser parse, const std::string& text, int interface_index) {
  std::istringstream stream(text);
  std::string groups;
  for (const IpAddress& group : parse(stream, interface_index)) groups += to_string(group) + ' ';
  return groups;
}

// The kernel prints an address as a number in the machine's own byte order.
std::string igmp_line(const char* little_endian, const char* big_endian) {
  return std::string("\t\t\t\t") +
         (std::endian::native == std::endian::little ? little_endian : big_endian) +
         "     1 0:00000000\t\t0\n";
}

TEST(ParseIgmp, TakesTheGroupsOfOneInterface) {
  const std::string text =
      "Idx\tDevice    : Count Querier\tGroup    Users Timer\tReporter\n"
      "1\tlo        :     1      V3\n" +
      igmp_line("010000E0", "E0000001") + "12\tfifteen-letters:     2      V3\n" +
      igmp_line("030201EF", "EF010203") + igmp_line("010000E0", "E0000001") +
      "2\t12        :     1      V2\n" + igmp_line("FB0000E0", "E00000FB");
  EXPECT_EQ(groups_in(parse_igmp, text, 1), "224.0.0.1 ");
  EXPECT_EQ(groups_in(parse_igmp, text, 12), "239.1.2.3 224.0.0.1 ");
  EXPECT_EQ(groups_in(parse_igmp, text, 2), "224.0.0.251 ");
  EXPECT_EQ(groups_in(parse_igmp, text, 3), "");
}

TEST(ParseIgmp, SkipsWhatIsNotAGroup) {
  const std::string text = igmp_line("090000E0", "E0000009") + "2\tib0       :     1      V3\n" +
                           igmp_line("010200C0", "C0000201") +
                           "\t\n\tE0\n\tE00000E0E0\n\tE0zz00E0\n" +
                           igmp_line("010000E0", "E0000001");
  EXPECT_EQ(groups_in(parse_igmp, text, 2), "224.0.0.1 ");
  EXPECT_EQ(groups_in(parse_igmp, "", 2), "");
}

TEST(ParseIgmp6, TakesTheGroupsOfOneInterfaceThatLeaveTheHost) {
  const std::string text =
      "1    lo              ff020000000000000000000000000001     1 0000000C 0\n"
      "12   fifteen-letters ff0500000000000000000000abcd1234     1 00000004 0\n"
      "12   fifteen-letters ff0200000000000000000001ff000002     1 00000004 0\n"
      "12   fifteen-letters ff010000000000000000000000000001     1 00000008 0\n"
      "12   fifteen-letters ff110000000000000000000000000005     1 00000008 0\n";
  EXPECT_EQ(groups_in(parse_igmp6, text, 1), "ff02::1 ");
  EXPECT_EQ(groups_in(parse_igmp6, text, 12), "ff05::abcd:1234 ff02::1:ff00:2 ");
  EXPECT_EQ(groups_in(parse_igmp6, text, 2), "");
}

TEST(ParseIgmp6, SkipsWhatIsNotAGroup) {
  const std::string text =
      "\n2\n2 ib0\n2 ib0 ff02\n2 ib0 ff02000000000000\n"
      "2 ib0 ff02000000000000000000000000000100\n"
      "2 ib0 ff0200000000000000000000000000zz\n"
      "2 ib0 20020db8000000000000000000000001\n"
      "2 ib0 ff020000000000000000000000000002";
  EXPECT_EQ(groups_in(parse_igmp6, text, 2), "ff02::2 ");
}

// The host is in 224.0.0.1, ff02::2 and ff05::2, and an LLDP agent listens too.
Memberships with_further_macs(const std::string& lines) {
  std::istringstream text(
      "1    lo              1     0     01005e000009\n"
      "2    ib0             1     0     01005e000001\n"
      "2    ib0             2     0     333300000002\n"
      "2    ib0             1     1     0180c200000e\n"
      "2    ib0             1     0     01005e0000\n\n2\n" +
      lines);
  return add_upper_devices({kAllHosts, *IpAddress::parse("ff02::2"), *IpAddress::parse("ff05::2")},
                           parse_dev_mcast(text, 2));
}

TEST(UpperDevices, ThereIsNoneWhileTheHostsGroupsExplainEveryMac) {
  const Memberships memberships = with_further_macs("");
  EXPECT_FALSE(memberships.has_upper_listeners);
  EXPECT_EQ(memberships.groups.size(), 3U);
}

TEST(UpperDevices, AnotherMacOrAnotherUserOfOneShowsOne) {
  for (const char* line : {"2 ib0 2 0 01005e000001", "2 ib0 1 0 01005e020b47"}) {
    const Memberships memberships = with_further_macs(line);
    EXPECT_TRUE(memberships.has_upper_listeners) << line;
    EXPECT_EQ(memberships.groups.size(), 3U) << line;
  }
}

TEST(UpperDevices, TheirLinkLocalGroupsAreReadOffTheMacs) {
  const auto groups = with_further_macs("2 ib0 1 0 3333ff000010\n2 ib0 1 0 01005e0000c8").groups;
  ASSERT_EQ(groups.size(), 5U);
  EXPECT_EQ(to_string(groups[3]), "224.0.0.200");
  EXPECT_EQ(to_string(groups[4]), "ff02::1:ff00:10");
}

}  // namespace
}  // namespace ipoib
