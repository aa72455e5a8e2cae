#include "netif/rx/mtu_guard.h"

#include "datapath/wire/icmp.h"
#include "netif/host/delivery.h"
#include "netif/offload/gso.h"

namespace ipoib {

bool MtuGuard::deliver_in_pieces(Bytes frame, const IpHeader& ip, size_t mtu) {
  const Bytes packet = frame.subspan(EthernetHeader::kSize);
  const bool is_to_group = Mac::parse(frame, 0).is_multicast();
  const auto plan = plan_segments(packet, ip, {}, mtu, is_to_group, spare_fragment_id_++);
  if (!plan) return false;

  std::array<uint8_t, EthernetHeader::kSize + SegmentPlan::kLargestHeader> room;
  const MutableBytes headers = MutableBytes(room).first(EthernetHeader::kSize + plan->header_size);
  store_bytes(headers, 0, frame.first(EthernetHeader::kSize));
  const size_t count = plan->segment_count(packet.size());
  for (size_t index = 0; index < count; ++index) {
    const std::array<Bytes, 2> pieces{
        headers, build_segment(headers.subspan(EthernetHeader::kSize), packet, *plan, index)};
    const HostFrame piece{.pieces = pieces};
    deliver_to_host(host_, {&piece, 1}, port_.counters);
  }
  port_.counters.add(Count::kRxCut);
  port_.counters.add(Count::kRxGenerated, count - 1);
  return true;
}

void MtuGuard::tell_sender(Bytes frame, const IpHeader& ip, const EthernetHeader& way_back,
                           size_t mtu, TimePoint now) {
  if (now >= period_ends_at_) {
    period_ends_at_ = now + kPeriod;
    errors_left_ = kErrorsPerPeriod;
  }
  if (errors_left_ == 0) return;
  Packet error = port_.datapath.pool().take(EthernetHeader::kSize + kLargestIcmpError);
  if (!error) return;
  const size_t size =
      write_too_big(error.bytes().subspan(EthernetHeader::kSize),
                    frame.subspan(EthernetHeader::kSize), ip, port_.info.gid.guid(), mtu);
  if (size == 0) return;
  error.resize(EthernetHeader::kSize + size);
  way_back.write(error.bytes());
  if (!transmitter_.originate(std::move(error), now)) return;
  --errors_left_;
  port_.counters.add(Count::kRxTooBigErrors);
}

}  // namespace ipoib
