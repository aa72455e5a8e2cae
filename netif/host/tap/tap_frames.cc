#include "netif/host/tap/tap_frames.h"

#include <linux/if_tun.h>
#include <sys/ioctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "datapath/base/error.h"
#include "netif/offload/gro.h"
#include "netif/offload/virtio_header.h"

namespace ipoib {

void offer_offloads(int descriptor) {
  constexpr unsigned kOffloads = TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6 | TUN_F_TSO_ECN;
  // TUN_F_USO4 and TUN_F_USO6, which Linux has since 6.2.
  constexpr unsigned kUdpSegmentation = 0x20 | 0x40;
  if (::ioctl(descriptor, TUNSETOFFLOAD, kOffloads | kUdpSegmentation) != 0 &&
      ::ioctl(descriptor, TUNSETOFFLOAD, kOffloads) != 0) {
    throw_system_error(errno, "set up the interface");
  }
}

TapFrames::Outcome TapFrames::read(int descriptor, const Packet& frame) const {
  VirtioHeader header;
  // It lands in the headroom, since readv() costs a short frame a sixth more than read().
  static_assert(sizeof header <= PacketPool::kHeadroom);
  uint8_t* const start = frame.bytes().data() - sizeof header;
  const ssize_t result = ::read(descriptor, start, sizeof header + frame.bytes().size());
  // The kernel discards a frame that it has no header for, and says so with EINVAL.
  if (result < 0) return errno == EINVAL ? Outcome::kMalformed : Outcome::kEmpty;

  std::memcpy(&header, start, sizeof header);
  const size_t size = static_cast<size_t>(result) - sizeof header;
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
  parts[count++] = {&header, sizeof header};
  for (const Bytes piece : frame.pieces) {
    parts[count++] = {const_cast<uint8_t*>(piece.data()), piece.size()};
  }
  return ::writev(descriptor, parts.data(), count) >= 0;
}

}  // namespace ipoib
