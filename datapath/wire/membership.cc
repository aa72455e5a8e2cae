#include "datapath/wire/membership.h"

#include "datapath/wire/checksum.h"
#include "datapath/wire/icmp.h"

namespace ipoib {
namespace {

enum MessageType : uint8_t {
  kIgmpQuery = 0x11,
  kIgmpV1Report = 0x12,
  kIgmpV2Report = 0x16,
  kIgmpLeave = 0x17,
  kIgmpV3Report = 0x22,
  kMldQuery = 130,
  kMldV1Report = 131,
  kMldDone = 132,
  kMldV2Report = 143,
};

enum RecordType : uint8_t { kIsInclude = 1, kIsExclude, kToInclude, kToExclude, kAllow, kBlock };

constexpr size_t kIgmpGroupAt = 4;
constexpr size_t kMldGroupAt = 8;
constexpr size_t kRecordCountAt = 6;
constexpr size_t kFirstRecordAt = 8;
constexpr size_t kRecordHeaderSize = 4;

// The lowest address is elected querier. IGMP has 0.0.0.0 for a switch's queries (RFC 4541 2.1.1).
constexpr IpAddress kMldQuerier =
    IpAddress::v6({0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff});

class ReportReader {
 public:
  ReportReader(Bytes message, bool is_v6) : message_(message), address_size_(is_v6 ? 16 : 4) {}

  void read_group(size_t at, bool has_listener) {
    if (at + address_size_ > message_.size()) return;
    const IpAddress group = address_size_ == 4 ? IpAddress::v4(load_array<4>(message_, at))
                                               : IpAddress::v6(load_array<16>(message_, at));
    const bool reaches_link = !group.is_v6() || (group.bytes()[1] & 0xfU) >= kLinkLocalScope;
    if (group.is_multicast() && reaches_link) changes.push_back({group, has_listener});
  }

  void read_records() {
    size_t at = kFirstRecordAt;
    for (size_t left = load16(message_, kRecordCountAt);
         left > 0 && at + kRecordHeaderSize <= message_.size(); --left) {
      const uint8_t type = message_[at];
      const size_t sources = load16(message_, at + 2);
      const size_t end =
          at + kRecordHeaderSize + (1 + sources) * address_size_ + message_[at + 1] * size_t{4};
      if (end > message_.size()) return;
      if (type >= kIsInclude && type <= kBlock) {
        read_group(at + kRecordHeaderSize,
                   type == kIsExclude || type == kToExclude || (type != kBlock && sources > 0));
      }
      at = end;
    }
  }

  std::vector<MembershipChange> changes;

 private:
  Bytes message_;
  size_t address_size_;
};

// Both kinds of query end alike: the group, the two defaults, and no sources.
void write_query_tail(MutableBytes tail, const IpAddress& group) {
  store_bytes(tail, 0, group.bytes());
  store32(tail, group.bytes().size(),
          kRobustness << 24U | static_cast<unsigned>(kQueryInterval.count()) << 16U);
}

size_t write_igmp_query(MutableBytes packet, const IpAddress& group) {
  constexpr uint32_t kRouterAlert = 0x94040000;
  constexpr size_t kMessageAt = ipv4::kHeaderSize + 4;
  constexpr size_t kMessageSize = 12;
  write_ip_header(packet, {}, group.is_unspecified() ? kAllHosts : group, IpProtocol::kIgmp, 0);
  packet[0] = 0x40 | kMessageAt / 4;
  packet[ipv4::kTtlAt] = 1;
  store32(packet, ipv4::kHeaderSize, kRouterAlert);
  set_ip_length(packet, kMessageAt + kMessageSize);

  const MutableBytes message = packet.subspan(kMessageAt, kMessageSize);
  store32(message, 0, 0);
  message[0] = kIgmpQuery;
  store8(message, 1, kQueryResponseTime / 100ms);
  write_query_tail(message.subspan(kIgmpGroupAt), group);
  store16(message, 2, checksum_from(sum_of(message)));
  return kMessageAt + kMessageSize;
}

size_t write_mld_query(MutableBytes packet, const IpAddress& group) {
  // ICMPv6 comes next; then a router alert for MLD, and padding.
  constexpr uint64_t kHopByHopHeader = 0x3a00'0502'0000'0100;
  constexpr size_t kMessageAt = ipv6::kHeaderSize + 8;
  write_ip_header(packet, kMldQuerier, group.is_unspecified() ? kAllNodes : group,
                  IpProtocol::kHopByHop, kLargestQuery - ipv6::kHeaderSize);
  packet[ipv6::kHopLimitAt] = 1;
  store64(packet, ipv6::kHeaderSize, kHopByHopHeader);

  const MutableBytes message = packet.subspan(kMessageAt);
  store64(message, 0, 0);
  message[0] = kMldQuery;
  store16(message, 4, kQueryResponseTime.count());
  write_query_tail(message.subspan(kMldGroupAt), group);
  seal_icmpv6(packet.first(kLargestQuery), kMessageAt);
  return kLargestQuery;
}

}  // namespace

bool reports_membership(Bytes packet, const IpHeader& header) {
  if (!header.is_v6) return header.carries(IpProtocol::kIgmp);
  const Bytes message = header.transport(packet);
  return header.carries(IpProtocol::kIcmpv6) && !message.empty() &&
         (message[0] == kMldV1Report || message[0] == kMldDone || message[0] == kMldV2Report);
}

std::vector<MembershipChange> parse_membership_report(Bytes packet, const IpHeader& header) {
  const Bytes message = header.transport(packet);
  if (!reports_membership(packet, header) || message.size() < kFirstRecordAt ||
      !(header.is_v6 ? header.transport_checksum_is_valid(packet)
                     : sum_is_valid(sum_of(message)))) {
    return {};
  }
  ReportReader reader(message, header.is_v6);
  const uint8_t type = message[0];
  if (type == (header.is_v6 ? kMldV2Report : kIgmpV3Report)) {
    reader.read_records();
  } else if (header.is_v6) {
    reader.read_group(kMldGroupAt, type == kMldV1Report);
  } else if (type == kIgmpV1Report || type == kIgmpV2Report || type == kIgmpLeave) {
    reader.read_group(kIgmpGroupAt, type != kIgmpLeave);
  }
  return std::move(reader.changes);
}

size_t write_membership_query(MutableBytes packet, const IpAddress& group) {
  return group.is_v6() ? write_mld_query(packet, group) : write_igmp_query(packet, group);
}

}  // namespace ipoib
