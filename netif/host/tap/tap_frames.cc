#include "netif/host/tap/tap_frames.h"

#include <linux/if_tun.h>
#include <sys/ioctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <cstring>

#include "datapath/base/error.h"
#include "netif/offload/gro.h"

namespace ipoib {

void offer_offloads(int descriptor) {
  constexpr unsigned kOffloads = TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6 | TUN_F_TSO_ECN;
  // TUN_F_USO4 and TUN_F_USO6, which Linux has since 6.2.
  constexpr unsigned kUdpSegmentation = 0x20 | 0x40;
  // TUN_F_UDP_TUNNEL_GSO and TUN_F_UDP_TUNNEL_GSO_CSUM, since 6.17.
  constexpr unsigned kTunnels = 0x80 | 0x100;
  const auto offer = [descriptor](unsigned more) {
    return ::ioctl(descriptor, TUNSETOFFLOAD, kOffloads | more) == 0;
  };
  const int long_header = sizeof(VirtioHeader);
  const bool is_set =
      std::endian::native == std::endian::little && offer(kUdpSegmentation | kTunnels)
          ? ::ioctl(descriptor, TUNSETVNETHDRSZ, &long_header) == 0
          : offer(kUdpSegmentation) || offer(0);
  if (!is_set) throw_system_error(errno, "set up the interface");
}

TapFrames::TapFrames(int descriptor) {
  int size = 0;
  if (::ioctl(descriptor, TUNGETVNETHDRSZ, &size) != 0) {
    if (errno == EBADFD) throw Error("the interface was deleted");
    throw_system_error(errno, "examine the interface");
  }
  header_size_ = static_cast<size_t>(size);
  if (header_size_ != VirtioHeader::kShortSize && !has_tunnel_offloads()) {
    throw Error("the interface has a virtio-net header that this release does not know");
  }
}

TapFrames::Outcome TapFrames::read(int descriptor, const Packet& frame) const {
  VirtioHeader header;
  // It lands in the headroom, since readv() costs a short frame a sixth more than read().
  static_assert(sizeof header <= PacketPool::kHeadroom);
  uint8_t* const start = frame.bytes().data() - header_size_;
  const ssize_t result = ::read(descriptor, start, header_size_ + frame.bytes().size());
  // The kernel discards a frame that it has no header for, and says so with EINVAL.
  if (result < 0) return errno == EINVAL ? Outcome::kMalformed : Outcome::kEmpty;

  std::memcpy(&header, start, sizeof header);
  if (!has_tunnel_offloads()) header.outer_udp_at = header.inner_ip_at = 0;
  const size_t size = static_cast<size_t>(result) - header_size_;
  const auto offload = header.offload();
  if (size > frame.bytes().size() || !offload) return Outcome::kMalformed;
  frame.resize(size);
  frame.meta().offload = *offload;
  return Outcome::kFrame;
}

bool TapFrames::write(int descriptor, const HostFrame& frame) const {
  VirtioHeader header = VirtioHeader::describing(frame);
  std::array<iovec, 1 + GroTable::kMaxFrames> parts;
  int count = 0;
  parts[count++] = {&header, header_size_};
  for (const Bytes piece : frame.pieces) {
    parts[count++] = {const_cast<uint8_t*>(piece.data()), piece.size()};
  }
  return ::writev(descriptor, parts.data(), count) >= 0;
}

}  // namespace ipoib
