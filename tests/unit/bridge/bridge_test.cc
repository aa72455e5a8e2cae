// DHCP, IGMP and MLD, against bytes written out from the RFCs.
#include <gtest/gtest.h>

#include "datapath/wire/membership.h"
#include "netif/host/synthetic_macs.h"
#include "netif/neighbour/dhcp_translator.h"
#include "tests/unit/wire/reference.h"

namespace ipoib::testing {
namespace {

constexpr Mac kClient{{0x52, 0x54, 0, 0x12, 0x34, 0x56}};
const std::string kOurId = "3d0f ff 00123456 0003 0001 525400123456";
const std::string kMellanoxId = "3d14 ff 00000000 0002 000002c9 00 0002c90300a1b2c3";

struct Dhcp {
  bool is_request = true;
  std::string hardware = "0106";
  std::string flags = "0000";
  std::string ciaddr = "00000000";
  std::string giaddr = "00000000";
  std::string chaddr = "525400123456";
  std::string options = "350101 ff";
  std::string xid = "11223344";

  Buffer packet() const {
    Buffer udp = joined(
        {hex(is_request ? "0044 0043" : "0043 0044", 8),
         hex((is_request ? "01" : "02") + hardware + "00" + xid + "0000" + flags + ciaddr, 24),
         hex(giaddr), hex(chaddr, 16 + 64 + 128), hex("63825363" + options)});
    store16(udp, 4, udp.size());
    Buffer whole = ipv4_packet(17, udp);
    store16(whole, 26, 0xffffU - plain_transport_sum(whole, 20, 17));
    return whole;
  }
};

class DhcpTranslation : public ::testing::Test {
 protected:
  Buffer pass(Buffer packet, bool to_fabric) {
    const IpHeader header = IpHeader::parse(packet, EtherType::kIpv4).value();
    packet.resize(packet.size() + DhcpMessage::kGrowth);
    auto message = DhcpMessage::parse(packet, header);
    const bool is_edited = message && (to_fabric ? translator.to_fabric(*message, source, next_hop)
                                                 : translator.to_host(*message, is_from_router));
    return first_bytes(packet, is_edited ? message->seal() : header.length);
  }
  Buffer to_fabric(const Dhcp& message) { return pass(message.packet(), true); }
  Buffer to_host(const Dhcp& message) { return pass(message.packet(), false); }

  static Dhcp on_fabric(Dhcp message) {
    message.hardware = "2000";
    message.chaddr = "";
    return message;
  }

  DhcpTranslator translator;
  Mac source = kClient;
  Mac next_hop = kBroadcastMac;
  bool is_from_router = false;
};

TEST_F(DhcpTranslation, H7_AClientGetsAnIdentifierThatItsReplyLoses) {
  EXPECT_EQ(to_fabric({}), on_fabric({.flags = "8000", .options = kOurId + "350101 ff"}).packet());
  EXPECT_EQ(
      to_host(
          on_fabric({.is_request = false, .flags = "8000", .options = "350102" + kOurId + "ff"})),
      (Dhcp{.is_request = false, .options = "350102" + std::string(34, '0') + "ff"}.packet()));
}

TEST_F(DhcpTranslation, AClientKeepsItsOwnIdentifier) {
  const std::string options = "350101 3d03 006162 ff";
  EXPECT_EQ(to_fabric({.options = options}),
            on_fabric({.flags = "8000", .options = options}).packet());
  EXPECT_EQ(to_host(on_fabric({.is_request = false, .options = options})),
            (Dhcp{.is_request = false, .options = options}.packet()));
}

TEST_F(DhcpTranslation, ARenewalDoesNotAskForBroadcastAndPaddingMakesRoom) {
  EXPECT_EQ(
      to_fabric({.flags = "8000", .ciaddr = "c0000201", .options = "ff" + std::string(40, '0')}),
      on_fabric({.ciaddr = "c0000201", .options = kOurId + "ff 000000"}).packet());
}

TEST_F(DhcpTranslation, ClientsWithOneTransactionAreToldApartByTheirIdentifiers) {
  to_fabric({});
  to_fabric({.chaddr = "525400999999"});
  const Buffer reply = to_host(on_fabric({.is_request = false, .options = kOurId + "ff"}));
  EXPECT_EQ(Mac::parse(reply, 56), kClient);
}

TEST_F(DhcpTranslation, H7_AServerSeesAFixedMacAndItsReplyIsBroadcast) {
  const std::string options = "350101" + kMellanoxId + "ff";
  const Buffer request = to_host(on_fabric({.options = options}));
  // Leases are stored under it, so it must never change.
  const std::string mac = "0a8f3fb4502f";
  EXPECT_EQ(request, (Dhcp{.flags = "8000", .chaddr = mac, .options = options}.packet()));

  next_hop = Mac::parse(hex(mac), 0);
  const Buffer reply = to_fabric({.is_request = false, .flags = "8000", .chaddr = mac});
  EXPECT_EQ(next_hop, kBroadcastMac);
  EXPECT_EQ(load32(reply, ipv4::kDestinationAt), 0xffffffffU);
  EXPECT_EQ(plain_sum(Bytes(reply).first(20)), 0xffff);
  EXPECT_EQ(plain_transport_sum(reply, 20, 17), 0xffff);
  EXPECT_TRUE(std::ranges::equal(Bytes(reply).subspan(28),
                                 Bytes(on_fabric({.is_request = false}).packet()).subspan(28)));
}

TEST_F(DhcpTranslation, AServerSeesTheRealMacWhereTheIdentifierHoldsIt) {
  for (const std::string& id : {kOurId, std::string("3d07 01 525400123456")}) {
    EXPECT_EQ(Mac::parse(to_host(on_fabric({.options = id + "ff"})), 56), kClient);
  }
}

TEST_F(DhcpTranslation, WhatIsNotOursOrNotSoundPassesUnchanged) {
  for (const Dhcp& message : {Dhcp{.giaddr = "c0000263"}, Dhcp{.options = "3509 01"},
                              Dhcp{.options = "35"}, Dhcp{.is_request = false}, on_fabric({})}) {
    EXPECT_EQ(to_fabric(message), message.packet());
  }
  for (const Dhcp& message : {Dhcp{}, on_fabric({}), on_fabric({.is_request = false})}) {
    EXPECT_EQ(to_host(message), message.packet());
  }
  const Buffer damaged = patched(Dhcp{}.packet(), 100, "01");
  EXPECT_EQ(pass(damaged, true), damaged);
}

TEST_F(DhcpTranslation, ARenewalThatOurHostOnlyRoutesCrossesAsItWasSent) {
  const Dhcp renewal{.ciaddr = "c6336409"};
  const Dhcp reply{.is_request = false, .ciaddr = "c6336409"};
  source = {{2, 0, 0, 0, 0, 1}};
  next_hop = {{6, 0, 0, 0, 0, 2}};
  EXPECT_EQ(to_fabric(renewal), renewal.packet());
  EXPECT_EQ(to_host(reply), reply.packet());
  const Buffer with_no_checksum = patched(renewal.packet(), 26, "0000");
  EXPECT_EQ(pass(with_no_checksum, true), with_no_checksum);
}

TEST_F(DhcpTranslation, SoDoesOneThatAPeerRoutesToOurServer) {
  const Dhcp renewal = on_fabric({.ciaddr = "c6336409", .options = kMellanoxId + "ff"});
  const Dhcp reply = on_fabric({.is_request = false, .ciaddr = "c6336409"});
  is_from_router = true;
  EXPECT_EQ(to_host(renewal), renewal.packet());
  EXPECT_EQ(to_fabric(reply), reply.packet());
}

TEST_F(DhcpTranslation, AClientThatBeganOnTheLinkRenewsInTheFormThatItBeganIn) {
  source = {{2, 0, 0, 0, 0, 1}};
  EXPECT_EQ(to_fabric({})[29], DhcpHardware::kInfiniBand);
  next_hop = {{6, 0, 0, 0, 0, 2}};
  EXPECT_EQ(to_fabric({.ciaddr = "c0000209", .xid = "00000002"})[29], DhcpHardware::kInfiniBand);

  const std::string options = kMellanoxId + "ff";
  to_host(on_fabric({.options = options}));
  is_from_router = true;
  EXPECT_EQ(to_host(on_fabric({.ciaddr = "c0000208", .options = options, .xid = "00000003"}))[29],
            DhcpHardware::kEthernet);
}

TEST_F(DhcpTranslation, AFloodForgetsOnlyTheOldestOfItsOwnSide) {
  const Dhcp reply = on_fabric({.is_request = false});
  const auto flood = [&](bool is_from_host, size_t count) {
    for (size_t number = 0; number < count; ++number) {
      const Dhcp request{.options = kOurId + "ff", .xid = std::to_string(70000000 + number)};
      is_from_host ? to_fabric(request) : to_host(on_fabric(request));
    }
  };
  to_fabric({});
  flood(false, DhcpTranslator::kMaxExchanges + 1);
  flood(true, DhcpTranslator::kMaxExchanges - 1);
  EXPECT_NE(to_host(reply), reply.packet());
  to_fabric({.xid = "00000001"});
  EXPECT_EQ(to_host(reply), reply.packet());
}

using Changes = std::vector<MembershipChange>;

Changes changes_in(const Buffer& packet) {
  return parse_membership_report(
      packet,
      IpHeader::parse(packet, is_ipv6(packet) ? EtherType::kIpv6 : EtherType::kIpv4).value());
}

Buffer igmp(std::string_view text) {
  Buffer message = hex(text);
  store16(message, 2, 0xffffU - plain_sum(message));
  return ipv4_packet(2, message);
}

TEST(Membership, EveryVersionIsRead) {
  const IpAddress four = ip("239.1.2.3");
  EXPECT_EQ(changes_in(igmp("1200 0000 ef010203")), (Changes{{four, true}}));
  EXPECT_EQ(changes_in(igmp("1600 0000 ef010203")), (Changes{{four, true}}));
  EXPECT_EQ(changes_in(igmp("1700 0000 ef010203")), (Changes{{four, false}}));
  EXPECT_EQ(changes_in(igmp("2200 0000 0000 0005  0400 0000 ef010203  0300 0000 ef010203"
                            "0501 0001 ef010203 c0000201 aaaaaaaa  0600 0001 ef010203 c0000201"
                            "0700 0000 ef010203")),
            (Changes{{four, true}, {four, false}, {four, true}, {four, false}}));

  const std::string six = "ff05" + std::string(26, '0') + "03";
  EXPECT_EQ(changes_in(icmpv6_packet(hex("8300 0000 0000 0000" + six))),
            (Changes{{ip("ff05::3"), true}}));
  EXPECT_EQ(changes_in(icmpv6_packet(hex("8400 0000 0000 0000" + six))),
            (Changes{{ip("ff05::3"), false}}));
  EXPECT_EQ(changes_in(icmpv6_packet(hex("8f00 0000 0000 0001 0200 0000" + six))),
            (Changes{{ip("ff05::3"), true}}));
}

TEST(Membership, WhatIsNotASoundReportSaysNothing) {
  for (const Buffer& packet : {igmp("1100 0000 ef010203"), igmp("1600 0000 c0000201"),
                               igmp("1600 0000"), patched(igmp("1600 0000 ef010203"), 27, "04"),
                               igmp("2200 0000 0000 ffff 0400 0001 ef010203"),
                               icmpv6_packet(hex("8300 0000 0000 0000 ff05")),
                               icmpv6_packet(hex("8300 0000 0000 0000 ff01", 24))}) {
    EXPECT_EQ(changes_in(packet), Changes{});
  }
}

TEST(Membership, QueriesAreAsTheRfcsHaveThem) {
  Buffer room(kLargestQuery, 0xee);
  const Buffer four = first_bytes(room, write_membership_query(room, IpAddress{}));
  EXPECT_EQ(four, hex("4600 0024 0000 0000 0102 44d3 00000000 e0000001 94040000"
                      "110a ec78 00000000 027d 0000"));
  const Buffer six = first_bytes(room, write_membership_query(room, ip("ff05::3")));
  EXPECT_EQ(patched(six, 50, "0000"),
            joined({hex("60000000 0024 00 01"), ip("fe80::ffff:ffff:ffff:ffff").bytes(),
                    ip("ff05::3").bytes(), hex("3a00 0502 0000 0100 8200 0000 03e8 0000"),
                    ip("ff05::3").bytes(), hex("027d 0000")}));
  EXPECT_EQ(plain_transport_sum(six, 48, 58), 0xffff);
}

}  // namespace
}  // namespace ipoib::testing
