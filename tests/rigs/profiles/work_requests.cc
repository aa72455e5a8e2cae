// Posting and polling. Beside each call's own name, the fault `send_error` makes a UD send complete
// with an error.
#include <netinet/in.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <span>
#include <vector>

#include "tests/rigs/profiles/family.h"
#include "tests/rigs/profiles/interpose.h"
#include "tests/rigs/profiles/journal.h"

namespace ipoib::profile {
namespace {

constexpr size_t kIpAt = 4;
constexpr int kUndefined = 0xa5;

ibv_context_ops rxe;

uint8_t* bytes_of(const ibv_sge& entry) { return reinterpret_cast<uint8_t*>(entry.addr); }

// RFC 1071. `field` lies inside `bytes`.
void store_checksum(std::span<uint8_t> bytes, size_t field, size_t sum) {
  bytes[field] = bytes[field + 1] = 0;
  for (size_t at = 0; at < bytes.size(); ++at) sum += at % 2 == 0 ? bytes[at] << 8U : bytes[at];
  while (sum > 0xffff) sum = (sum & 0xffffU) + (sum >> 16U);
  bytes[field] = static_cast<uint8_t>(~sum >> 8U);
  bytes[field + 1] = static_cast<uint8_t>(~sum);
}

// For TCP and UDP over IPv4. Unlike an adapter, it writes them into the sender's first buffer.
void compute_checksums(const ibv_send_wr& request) {
  std::vector<uint8_t> packet;
  for (const ibv_sge& entry : std::span(request.sg_list, request.num_sge))
    packet.insert(packet.end(), bytes_of(entry), bytes_of(entry) + entry.length);
  if (packet.size() < kIpAt + 28 || packet[0] != 0x08 || packet[1] != 0) return;
  const std::span ip = std::span(packet).subspan(kIpAt);
  const size_t header_size = std::min<size_t>((ip[0] & 0xfU) * 4, ip.size());
  const std::span segment = ip.subspan(header_size);
  const size_t field = ip[9] == IPPROTO_TCP ? 16 : 6;
  if ((ip[9] != IPPROTO_TCP && ip[9] != IPPROTO_UDP) || segment.size() < field + 2) return;

  size_t pseudo_header = ip[9] + segment.size();
  for (size_t at = 12; at < 20; at += 2) pseudo_header += ip[at] << 8U | ip[at + 1];
  store_checksum(ip.first(header_size), 10, 0);
  store_checksum(segment, field, pseudo_header);
  std::memcpy(bytes_of(request.sg_list[0]), packet.data(), request.sg_list[0].length);
  static std::atomic_flag was_noted;
  if (!was_noted.test_and_set()) note("checksums computed");
}

int post_send(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** refused) {
  *refused = first;
  return attempt("ibv_post_send", [&] {
    if (qp->qp_type != IBV_QPT_UD) return rxe.post_send(qp, first, refused);
    const bool computes = family_of(*qp->context).checksums == Checksums::kComputed;
    for (ibv_send_wr* request = first; request != nullptr; request = request->next) {
      if (computes && (request->send_flags & IBV_SEND_IP_CSUM) != 0) compute_checksums(*request);
    }
    if (take_fault("send_error")) {
      first->send_flags &= ~IBV_SEND_INLINE;
      first->sg_list[0].lkey ^= 0x5500U;
    }
    return rxe.post_send(qp, first, refused);
  });
}

int post_recv(ibv_qp* qp, ibv_recv_wr* first, ibv_recv_wr** refused) {
  *refused = first;
  return attempt("ibv_post_recv", [&] { return rxe.post_recv(qp, first, refused); });
}

int post_srq_recv(ibv_srq* srq, ibv_recv_wr* first, ibv_recv_wr** refused) {
  *refused = first;
  static std::atomic<uint32_t> last_size;
  if (const uint32_t size = first->sg_list[0].length; last_size.exchange(size) != size)
    note("receive size=%u", size);
  const int stale = errno;
  const int error =
      attempt("ibv_post_srq_recv", [&] { return rxe.post_srq_recv(srq, first, refused); });
  errno = stale;
  return error != 0 && family_of(*srq->context).full_srq_gives_minus_one ? -1 : error;
}

// rxe fills in every field. Providers leave most as they were after an error (mlx4_parse_cqe), and
// may leave InfiniBand's so on Ethernet (irdma_process_cqe).
void spoil_undefined_fields(ibv_wc& completion, const Family& family) {
  const ibv_wc given = completion;
  if (given.status != IBV_WC_SUCCESS) {
    std::memset(&completion, kUndefined, sizeof completion);
    completion.wr_id = given.wr_id;
    completion.status = given.status;
    completion.qp_num = given.qp_num;
  } else if (family.is_ethernet()) {
    completion.slid = completion.pkey_index = kUndefined;
    completion.sl = completion.dlid_path_bits = kUndefined;
  }
}

int poll_cq(ibv_cq* cq, int most, ibv_wc* completions) {
  int count = -1;
  attempt("ibv_poll_cq",
          [&] { return (count = rxe.poll_cq(cq, most, completions)) < 0 ? EIO : 0; });
  for (int index = 0; index < count; ++index)
    spoil_undefined_fields(completions[index], family_of(*cq->context));
  return count;
}

int req_notify_cq(ibv_cq* cq, int solicited_only) {
  return attempt("ibv_req_notify_cq", [&] { return rxe.req_notify_cq(cq, solicited_only); });
}

}  // namespace

void interpose_work_requests(ibv_context& context) {
  rxe = context.ops;
  context.ops.post_send = post_send;
  context.ops.post_recv = post_recv;
  context.ops.post_srq_recv = post_srq_recv;
  context.ops.poll_cq = poll_cq;
  context.ops.req_notify_cq = req_notify_cq;
}

}  // namespace ipoib::profile
