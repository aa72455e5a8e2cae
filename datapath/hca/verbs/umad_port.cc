#include "datapath/hca/verbs/umad_port.h"

#include <fmt/format.h>
#include <infiniband/umad.h>
#include <infiniband/umad_sa.h>
#include <infiniband/umad_types.h>
#include <netlink/attr.h>
#include <rdma/rdma_netlink.h>
#include <unistd.h>

#include <cerrno>

#include "datapath/base/error.h"
#include "datapath/hca/verbs/failed_calls.h"
#include "datapath/hca/verbs/owned.h"
#include "datapath/os/netlink.h"

namespace ipoib::verbs {
namespace {

constexpr int kCmClassVersion = 2;
constexpr int kGeneralServicesQpn = 1;
constexpr int kReplyWaitMs = 4000;
constexpr size_t kTransactionAt = offsetof(umad_hdr, tid);
// Omni-Path's may be this long. One that does not fit the buffer stays at the head of the queue.
constexpr size_t kLongestMad = 2048;

// The kernel's header, and then the datagram.
class Envelope {
 public:
  void* get() { return words_.data(); }
  MutableBytes mad() { return {static_cast<uint8_t*>(umad_get_mad(get())), kMadSize}; }

 private:
  std::array<uint64_t, (sizeof(ib_user_mad) + kLongestMad) / sizeof(uint64_t)> words_{};
};

bool has_umad() { return ::access("/sys/class/infiniband_mad/abi_version", F_OK) == 0; }

// Asking after a kind of character device has the kernel load its module. libibverbs and librdmacm
// do that for theirs, and libibumad does not.
void ask_for_umad() {
  const Owned<nl_sock, nl_socket_free> socket(nl_socket_alloc());
  const Owned<nl_msg, nlmsg_free> request(
      nlmsg_alloc_simple(RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET_CHARDEV), 0));
  if (socket && request && nl_connect(socket.get(), NETLINK_RDMA) == 0 &&
      nla_put_string(request.get(), RDMA_NLDEV_ATTR_CHARDEV_TYPE, "umad") == 0) {
    netlink_query(socket.get(), request.get(), [](nlmsghdr& /*answer*/) {});
  }
}

int open_port(const std::string& device, uint8_t port) {
  const std::string action = fmt::format("reach the subnet manager through {}/{}", device, port);
  if (!has_umad()) ask_for_umad();
  // Checked first, because libibumad would print a warning of its own.
  if (!has_umad() && ::access(("/sys/class/infiniband/" + device).c_str(), F_OK) == 0) {
    throw Error(
        fmt::format("cannot {}: the kernel offers no umad device; run 'modprobe ib_umad'", action));
  }
  const int descriptor = umad_open_port(device.c_str(), port);
  if (descriptor >= 0) return descriptor;
  // It gives EIO for whatever open(2) said.
  throw_system_error(descriptor == -EIO ? errno : -descriptor, action,
                     "run as root, or let this user read and write /dev/infiniband/umad*");
}

}  // namespace

UmadPort::UmadPort(const std::string& device, uint8_t port) : port_(open_port(device, port)) {
  sa_agent_ = umad_register(port_, UMAD_CLASS_SUBN_ADM, UMAD_SA_CLASS_VERSION, 0, nullptr);
  if (sa_agent_ >= 0) return;
  umad_close_port(port_);
  throw_system_error(-sa_agent_, fmt::format("register as an SA client on {}/{}", device, port));
}

UmadPort::~UmadPort() { umad_close_port(port_); }

bool UmadPort::claim_cm() {
  std::array<long, 16 / sizeof(long)> methods{1L << UMAD_METHOD_SEND};
  if (cm_agent_ < 0) {
    cm_agent_ = umad_register(port_, UMAD_CLASS_CM, kCmClassVersion, 0, methods.data());
  }
  if (cm_agent_ < 0) count_reported_failure();
  return cm_agent_ >= 0;
}

void UmadPort::send(MadPacket packet) {
  const bool is_cm = packet.mad[offsetof(umad_hdr, mgmt_class)] == UMAD_CLASS_CM;
  if (is_cm && cm_agent_ < 0) return;
  if (!is_cm) {
    const uint32_t number = ++attempts_made_;
    attempts_[number % attempts_.size()] = {number, load64(packet.mad, kTransactionAt)};
    store64(packet.mad, kTransactionAt, number);
  }
  Envelope envelope;
  store_bytes(envelope.mad(), 0, packet.mad);
  umad_set_addr(envelope.get(), raw(packet.peer), kGeneralServicesQpn, packet.service_level,
                static_cast<int>(UMAD_QKEY));
  umad_set_pkey(envelope.get(), packet.pkey_index);
  ib_mad_addr_t& to = *umad_get_mad_addr(envelope.get());
  to.path_bits = packet.path_bits;
  if (packet.grh) {
    to.grh_present = 1;
    store_bytes(to.gid, 0, packet.grh->destination.bytes);
    to.flow_label = htobe32(packet.grh->flow_label);
    to.traffic_class = packet.grh->traffic_class;
    to.hop_limit = packet.grh->hop_limit;
  }
  const int agent = is_cm ? cm_agent_ : sa_agent_;
  // It gives EIO for whatever write(2) said.
  if (umad_send(port_, agent, envelope.get(), kMadSize, is_cm ? 0 : kReplyWaitMs, 0) != 0)
    count_failure("umad_send", errno);
}

std::optional<MadPacket> UmadPort::receive() {
  Envelope envelope;
  int size = kLongestMad;
  const int agent = umad_recv(port_, envelope.get(), &size, 0);
  if (agent < 0 && agent != -EAGAIN) count_failure("umad_recv", -agent);
  // With a status, it is a request of ours that nobody answered.
  if (agent < 0 || umad_status(envelope.get()) != 0) return std::nullopt;

  const ib_mad_addr_t& from = *umad_get_mad_addr(envelope.get());
  MadPacket packet{.mad = load_array<kMadSize>(envelope.mad(), 0),
                   .size = std::min(static_cast<size_t>(size), kMadSize),
                   .peer = Lid{be16toh(from.lid)},
                   .service_level = from.sl,
                   .pkey_index = from.pkey_index,
                   .path_bits = from.path_bits};
  if (from.grh_present != 0) {
    packet.grh = Grh{.source = {load_array<16>(from.gid, 0)},
                     .destination = {},
                     .flow_label = be32toh(from.flow_label),
                     .traffic_class = from.traffic_class,
                     .hop_limit = from.hop_limit};
  }
  if (agent != sa_agent_) return packet;
  const auto number = static_cast<uint32_t>(load64(packet.mad, kTransactionAt));
  const Attempt& attempt = attempts_[number % attempts_.size()];
  if (attempt.number != number) return std::nullopt;
  store64(packet.mad, kTransactionAt, attempt.transaction);
  return packet;
}

}  // namespace ipoib::verbs
