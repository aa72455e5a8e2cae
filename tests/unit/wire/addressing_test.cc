// Identifiers and their text, the mapping of groups, ARP and neighbour discovery.
#include <gtest/gtest.h>
#include <infiniband/verbs.h>

#include "datapath/wire/arp.h"
#include "datapath/wire/neighbour_discovery.h"
#include "tests/unit/wire/recordings.h"
#include "tests/unit/wire/reference.h"

namespace ipoib::testing {
namespace {

constexpr Mac kMac{{0x02, 0x11, 0x22, 0x33, 0x44, 0x55}};
constexpr Mac kOtherMac{{0x02, 0xaa, 0xbb, 0xcc, 0xdd, 0xee}};
constexpr std::string_view kAddressBytes = "80 123456 fe80000000000000 0001020304050607";

LinkAddress link_address() { return {{Qpn{0x123456}, gid("fe80::1:203:405:607")}, true}; }

TEST(Mgid, MapsGroupsAsLinuxDoes) {
  const auto mapped = [](const char* group, uint16_t pkey, uint8_t scope = 2) {
    return to_string(mgid_for(ip(group), Pkey{pkey}, scope));
  };
  EXPECT_EQ(mapped("255.255.255.255", 0xffff), "ff12:401b:ffff::ffff:ffff");
  EXPECT_EQ(mapped("255.255.255.255", 0x0001), "ff12:401b:8001::ffff:ffff");
  EXPECT_EQ(mapped("224.0.0.1", 0x7fff), "ff12:401b:ffff::1");
  EXPECT_EQ(mapped("224.0.0.2", 0x8000), "ff12:401b:8000::2");
  EXPECT_EQ(mapped("239.255.255.250", 0x8001), "ff12:401b:8001::fff:fffa");
  EXPECT_EQ(mapped("224.0.0.251", 0xffff, 5), "ff15:401b:ffff::fb");
  EXPECT_EQ(mapped("ff02::1:ff00:1895", 0xffff), "ff12:601b:ffff::1:ff00:1895");
  EXPECT_EQ(mapped("ff05::1:3", 0x8001), "ff12:601b:8001::1:3");
  EXPECT_EQ(mapped("ff3e:1:2:3:4:5:6:7", 0xffff), "ff12:601b:ffff:3:4:5:6:7");
}

TEST(Mgid, KnowsTheBroadcastGroupOfAnyPartitionAndScope) {
  EXPECT_TRUE(is_broadcast_mgid(gid("ff12:401b:ffff::ffff:ffff")));
  EXPECT_TRUE(is_broadcast_mgid(gid("ff15:401b:8001::ffff:ffff")));
  EXPECT_FALSE(is_broadcast_mgid(gid("ff12:401b:ffff::fff:ffff")));
  EXPECT_FALSE(is_broadcast_mgid(gid("ff12:601b:ffff::ffff:ffff")));
}

TEST(Ipoib, LinkLocalAddressSetsTheUniversalBit) {
  EXPECT_EQ(to_string(link_local_address(Guid{0x0002c9020024f636})), "fe80::202:c902:24:f636");
  EXPECT_EQ(to_string(link_local_address(Guid{0x0202c90300001895})), "fe80::202:c903:0:1895");
}

TEST(Ipoib, HeaderIsTheTypeAndTwoZeros) {
  Buffer header = hex("ffffffff");
  write_ipoib_header(header, EtherType::kIpv6);
  EXPECT_EQ(header, hex("86dd0000"));
}

TEST(Grh, KeepsEachFieldInItsBits) {
  const Buffer slot =
      joined({hex("6abcdef1 0054 1b 07"), gid("fe80::1").bytes, gid("ff12::2").bytes});
  const Grh grh = Grh::parse(slot);
  EXPECT_EQ(grh.traffic_class, 0xab);
  EXPECT_EQ(grh.flow_label, 0xcdef1U);
  EXPECT_EQ(grh.hop_limit, 7);
  EXPECT_EQ(grh.source, gid("fe80::1"));
  EXPECT_EQ(grh.destination, gid("ff12::2"));
  Buffer written(kGrhSize);
  grh.write(written, 57);
  EXPECT_EQ(written, slot);
}

TEST(LinkAddress, IsFlagsQpnAndGid) {
  EXPECT_EQ(copy_of(link_address().bytes()), hex(kAddressBytes));
  EXPECT_EQ(LinkAddress::parse(hex(kAddressBytes), 0), link_address());
  EXPECT_EQ(to_string(link_address()),
            "80:12:34:56:fe:80:00:00:00:00:00:00:00:01:02:03:04:05:06:07");
  EXPECT_EQ(to_string(link_address().id), "fe80::1:203:405:607 QPN 0x123456");

  const LinkAddress other_flags = LinkAddress::parse(patched(hex(kAddressBytes), 0, "7f"), 0);
  EXPECT_FALSE(other_flags.accepts_rc);
  EXPECT_EQ(other_flags.id, link_address().id);
}

TEST(LinkAddress, SpecialQueuePairsAndGroupsAreNoInterface) {
  const auto is_interface = [](uint32_t qpn, const char* port) {
    return LinkAddress{{Qpn{qpn}, gid(port)}}.names_an_interface();
  };
  EXPECT_TRUE(is_interface(2, "fe80::1"));
  for (const uint32_t qpn : {0, 1, 0xffffff}) EXPECT_FALSE(is_interface(qpn, "fe80::1")) << qpn;
  EXPECT_FALSE(is_interface(2, "ff12::1"));
  EXPECT_FALSE(is_interface(2, "::"));
}

TEST(Identifiers, ParsesGuids) {
  for (const char* text : {"0x0002c90300001895", "0X2C90300001895", "0002c90300001895",
                           "0002:c903:0000:1895", "00:02:c9:03:00:00:18:95"}) {
    EXPECT_EQ(parse_guid(text), Guid{0x0002c90300001895}) << text;
  }
  for (const char* text : {"", "0x", "0", "0000:0000:0000:0000", "-1", "+1", " 1", "1 ", "0x0x1",
                           "g", "10002c90300001895", "2:c903:0:1895", ":0002c90300001895",
                           "0002:c903:0000:1895:", "000:2c903:0000:1895", "0002::c90300001895"}) {
    EXPECT_FALSE(parse_guid(text)) << text;
  }
  EXPECT_EQ(to_string(Guid{0x1895}), "0x0000000000001895");
}

TEST(Identifiers, H6_ParsesPartitionKeysAsFullMembers) {
  for (const char* text : {"0x8001", "0x1", "1", "32769"}) {
    EXPECT_EQ(parse_pkey(text), Pkey{0x8001}) << text;
  }
  for (const char* text : {"", "0x", "0", "0x8000", "0x10001", "65537", "-1", "ffff", "1x"}) {
    EXPECT_FALSE(parse_pkey(text)) << text;
  }
  EXPECT_EQ(to_string(Pkey{1}), "0x0001");
}

TEST(Identifiers, TwoLimitedMembersMayNotCommunicate) {
  EXPECT_TRUE(may_communicate(Pkey{0x8001}, Pkey{0x0001}));
  EXPECT_TRUE(may_communicate(Pkey{0x0001}, Pkey{0x8001}));
  EXPECT_FALSE(may_communicate(Pkey{0x0001}, Pkey{0x0001}));
  EXPECT_FALSE(may_communicate(Pkey{0x8001}, Pkey{0x8002}));
  EXPECT_FALSE(may_communicate(Pkey{0x8000}, Pkey{0x8000}));
}

TEST(Identifiers, ClassifiesLids) {
  for (unsigned lid = 0; lid <= 0xffff; ++lid) {
    ASSERT_EQ(is_unicast(Lid{static_cast<uint16_t>(lid)}), lid >= 1 && lid <= 49151) << lid;
    ASSERT_EQ(is_multicast(Lid{static_cast<uint16_t>(lid)}), lid >= 49152 && lid <= 65534) << lid;
  }
}

TEST(Identifiers, CodesAgreeWithLibibverbs) {
  EXPECT_EQ(decode_mtu(IBV_MTU_256), 256U);
  EXPECT_EQ(decode_mtu(IBV_MTU_4096), 4096U);
  // enum opa_mtu in Linux's ib_verbs.h.
  EXPECT_EQ(decode_mtu(6), 8192U);
  EXPECT_EQ(decode_mtu(7), 10240U);
  for (const unsigned code : {0, 8, 63}) EXPECT_EQ(decode_mtu(code), 0U);

  // The library gives signalling rates, which are up to 6.25% above the nominal ones.
  for (unsigned code = IBV_RATE_2_5_GBPS; code <= IBV_RATE_600_GBPS; ++code) {
    const double ratio = ibv_rate_to_mbps(static_cast<ibv_rate>(code)) / (1000 * decode_rate(code));
    EXPECT_TRUE(ratio >= 1 && ratio <= 1.0625) << code;
  }
  for (const unsigned code : {0, 1, 25, 63}) EXPECT_EQ(decode_rate(code), 0);
}

TEST(IpAddress, ParsesAddressesAndPrefixes) {
  for (const char* text : {"192.0.2.1/24", "0.0.0.0/0", "2001:db8::1/128"}) {
    EXPECT_EQ(to_string(IpPrefix::parse(text).value()), text);
  }
  EXPECT_EQ(IpPrefix::parse("192.0.2.1").value().length, 32U);
  EXPECT_EQ(IpPrefix::parse("::1").value().length, 128U);
  for (const char* text : {"", "/8", "192.0.2/24", "192.0.2.1/", "192.0.2.1/33", "192.0.2.1/-1",
                           "192.0.2.1/8/8", "::1/129", "::1/4294967297", "localhost"}) {
    EXPECT_FALSE(IpPrefix::parse(text)) << text;
  }
  EXPECT_FALSE(IpAddress::parse(std::string("192.0.2.1\0x", 11)));
  EXPECT_NE(ip("0.0.0.0"), ip("::"));
}

TEST(Ethernet, MapsGroupsAndFramesHeaders) {
  EXPECT_EQ(to_string(multicast_mac(ip("239.255.1.2"))), "01:00:5e:7f:01:02");
  // The example of RFC 4291 2.7.1.
  const IpAddress group = solicited_node_group(ip("4037::1:800:200e:8c6c"));
  EXPECT_EQ(group, ip("ff02::1:ff0e:8c6c"));
  EXPECT_EQ(to_string(multicast_mac(group)), "33:33:ff:0e:8c:6c");

  const Buffer frame = hex("02aabbccddee 021122334455 0806");
  const EthernetHeader header = EthernetHeader::parse(frame).value();
  EXPECT_EQ(header.destination, kOtherMac);
  EXPECT_EQ(header.source, kMac);
  EXPECT_EQ(header.type, EtherType::kArp);
  Buffer written(frame.size());
  header.write(written);
  EXPECT_EQ(written, frame);
  for (size_t size = 0; size < frame.size(); ++size) {
    EXPECT_FALSE(EthernetHeader::parse(first_bytes(frame, size))) << size;
  }
}

Buffer kernel_arp() {
  return copy_of(Bytes(hex(recorded::kArpRequest)).subspan(kGrhSize + kIpoibHeaderSize));
}

Buffer ethernet_arp() {
  return hex("0001 0800 06 04 0002 021122334455 c0000201 02aabbccddee c0000202");
}

template <typename Message>
Buffer written(const Message& message) {
  Buffer bytes = noise(Message::kSize);
  message.write(bytes);
  return bytes;
}

TEST(Arp, ReadsAndWritesTheKernelsRequest) {
  const IpoibArp arp = IpoibArp::parse(kernel_arp()).value();
  EXPECT_EQ(arp.operation, ArpOperation::kRequest);
  EXPECT_EQ(arp.sender, (LinkAddress{{Qpn{0x12}, gid("fe80::ff:fe00:1")}, true}));
  EXPECT_EQ(arp.sender_ip, ip("192.0.2.1"));
  EXPECT_EQ(arp.target, LinkAddress{});
  EXPECT_EQ(arp.target_ip, ip("192.0.2.2"));
  EXPECT_EQ(written(arp), kernel_arp());
}

TEST(Arp, PutsAReplysTargetAtByte32) {
  const Buffer reply = patched(patched(kernel_arp(), 6, "0002"), 32, kAddressBytes);
  const IpoibArp arp = IpoibArp::parse(reply).value();
  EXPECT_EQ(arp.operation, ArpOperation::kReply);
  EXPECT_EQ(arp.target, link_address());
  EXPECT_EQ(written(arp), reply);
}

TEST(Arp, ReadsAndWritesEthernetsFormAndIgnoresPadding) {
  const EthernetArp arp = EthernetArp::parse(joined({ethernet_arp(), noise(18)})).value();
  EXPECT_EQ(arp.sender, kMac);
  EXPECT_EQ(arp.sender_ip, ip("192.0.2.1"));
  EXPECT_EQ(arp.target, kOtherMac);
  EXPECT_EQ(arp.target_ip, ip("192.0.2.2"));
  EXPECT_EQ(written(arp), ethernet_arp());
}

template <typename Message>
void expect_damage_is_refused(const Buffer& good) {
  for (size_t size = 0; size < good.size(); ++size) {
    EXPECT_FALSE(Message::parse(first_bytes(good, size))) << size;
  }
  for (size_t at = 0; at < 8; ++at) EXPECT_FALSE(Message::parse(patched(good, at, "03"))) << at;
}

TEST(Arp, RefusesTruncationBadFieldsAndTheOtherForm) {
  expect_damage_is_refused<IpoibArp>(kernel_arp());
  expect_damage_is_refused<EthernetArp>(ethernet_arp());
  EXPECT_FALSE(EthernetArp::parse(kernel_arp()));
  EXPECT_FALSE(IpoibArp::parse(joined({ethernet_arp(), noise(40)})));
}

IpHeader header_of(Bytes packet) { return IpHeader::parse(packet, EtherType::kIpv6).value(); }

template <typename Hardware>
std::optional<NdMessage<Hardware>> parse_nd(const Buffer& packet) {
  return NdMessage<Hardware>::parse(packet, header_of(packet));
}

template <typename Hardware>
Buffer rewritten(const Buffer& packet, const NdAddresses<Hardware>& addresses) {
  Buffer out = noise(packet.size() + kNdGrowth);
  return first_bytes(out, rewrite_nd(out, packet, header_of(packet), addresses));
}

Buffer ipoib_option(uint8_t type) { return joined({Buffer{type, 3, 0, 0}, hex(kAddressBytes)}); }
Buffer ethernet_option(uint8_t type) { return joined({Buffer{type, 1}, kMac.bytes}); }
Buffer solicitation() { return joined({hex("87000000 00000000"), ip("2001:db8::7").bytes()}); }

TEST(NeighbourDiscovery, TranslatesEveryMessageBothWaysAndKeepsOtherOptions) {
  struct Case {
    NdType type;
    Buffer message;
    uint8_t option;
    IpAddress target;
  };
  const IpAddress target = ip("2001:db8::7");
  const Buffer mtu_option = hex("05 01 0000 000007fc");
  for (const Case& each : std::vector<Case>{
           {NdType::kRouterSolicitation, hex("85000000 00000000"), 1, {}},
           {NdType::kRouterAdvertisement, hex("86000000 40c00708 00000001 00000002"), 1, {}},
           {NdType::kNeighbourSolicitation, solicitation(), 1, target},
           {NdType::kNeighbourAdvertisement, patched(solicitation(), 0, "88000000 60"), 2, target},
           {NdType::kRedirect, joined({patched(solicitation(), 0, "89"), noise(16)}), 2, target}}) {
    SCOPED_TRACE(int{raw(each.type)});
    const Buffer ipoib =
        icmpv6_packet(joined({each.message, ipoib_option(each.option), mtu_option}));
    const Buffer ethernet =
        icmpv6_packet(joined({each.message, ethernet_option(each.option), mtu_option}));
    const auto from_ipoib = parse_nd<LinkAddress>(ipoib).value();
    const auto from_ethernet = parse_nd<Mac>(ethernet).value();

    EXPECT_EQ(from_ipoib.type, each.type);
    EXPECT_EQ(from_ipoib.target_ip, each.target);
    EXPECT_EQ(each.option == 1 ? from_ipoib.addresses.source : from_ipoib.addresses.target,
              link_address());
    EXPECT_EQ(rewritten(ipoib, from_ethernet.addresses), ethernet);
    EXPECT_EQ(rewritten(ethernet, from_ipoib.addresses), ipoib);
    EXPECT_FALSE(parse_nd<Mac>(ipoib));
    EXPECT_FALSE(parse_nd<LinkAddress>(ethernet));
  }
}

TEST(NeighbourDiscovery, GrowsByNoMoreThanPromised) {
  const Buffer bare = icmpv6_packet(solicitation());
  EXPECT_FALSE(parse_nd<Mac>(bare).value().addresses.source);
  EXPECT_EQ(rewritten<LinkAddress>(bare, {link_address(), link_address()}),
            icmpv6_packet(joined({solicitation(), ipoib_option(1), ipoib_option(2)})));
}

TEST(NeighbourDiscovery, KeepsOnlyTheFirstOfRepeatedOptions) {
  const Buffer once = joined({solicitation(), ethernet_option(1)});
  const Buffer twice = icmpv6_packet(joined({once, hex("0101"), kOtherMac.bytes}));
  EXPECT_EQ(rewritten(twice, parse_nd<Mac>(twice).value().addresses), icmpv6_packet(once));
}

TEST(NeighbourDiscovery, RefusesTruncationAndBadFields) {
  const Buffer message = joined({solicitation(), ipoib_option(1)});
  for (size_t size = 4; size <= message.size(); ++size) {
    EXPECT_EQ(parse_nd<LinkAddress>(icmpv6_packet(first_bytes(message, size))).has_value(),
              size == solicitation().size() || size == message.size())
        << size;
  }
  for (size_t size = 0; size < 4; ++size) {
    EXPECT_FALSE(parse_nd<LinkAddress>(ipv6_packet(58, first_bytes(message, size)))) << size;
  }
  EXPECT_FALSE(parse_nd<LinkAddress>(patched(icmpv6_packet(message), 7, "fe"))) << "hop limit";
  EXPECT_FALSE(parse_nd<LinkAddress>(patched(icmpv6_packet(message), 63, "08"))) << "checksum";
  const std::vector<std::pair<size_t, const char*>> faults = {
      {0, "84"}, {0, "8a"}, {1, "01"}, {24, "0100"}, {24, "0e00"}, {24, "0e04"}, {24, "0102"}};
  for (const auto& [at, bytes] : faults) {
    EXPECT_FALSE(parse_nd<LinkAddress>(icmpv6_packet(patched(message, at, bytes)))) << at << bytes;
  }
}

// Takes the checksum out of a packet whose checksum is right.
Buffer verified(const Buffer& packet) {
  EXPECT_EQ(plain_transport_sum(packet, 40, 58), 0xffff);
  return patched(packet, 42, "0000");
}

TEST(NeighbourDiscovery, WritesSolicitationsAndAnnouncements) {
  const Buffer start = hex("60000000 0020 3a ff");
  const IpAddress target = ip("2001:db8::7");
  Buffer out = noise(kEthernetNdSize);
  write_solicitation(out, ip("fe80::1"), kMac, target);
  EXPECT_EQ(verified(out), joined({start, ip("fe80::1").bytes(), ip("ff02::1:ff00:7").bytes(),
                                   solicitation(), ethernet_option(1)}));
  for (const bool is_router : {false, true}) {
    write_unsolicited_advertisement(out, target, kMac, is_router);
    EXPECT_EQ(verified(out), joined({start, target.bytes(), ip("ff02::1").bytes(),
                                     hex(is_router ? "88000000 a0000000" : "88000000 20000000"),
                                     target.bytes(), ethernet_option(2)}));
  }
}

}  // namespace
}  // namespace ipoib::testing
