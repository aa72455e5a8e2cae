// Management datagrams. The SA's paths are changed to those of the family's own fabric. Beside each
// call's own name, the fault `long_mad` puts one of Omni-Path's long datagrams in the queue.
#include <infiniband/umad.h>
#include <infiniband/umad_sa.h>
#include <infiniband/umad_types.h>

#include <atomic>
#include <cstring>

#include "tests/rigs/profiles/family.h"
#include "tests/rigs/profiles/interpose.h"
#include "tests/rigs/profiles/journal.h"

#define REAL_UMAD(function) REAL_IN("libibumad.so.3", function)

using namespace ipoib::profile;

namespace {

// In a PathRecord (IBA 15.2.5.16).
constexpr size_t kMtuAt = 54;
constexpr size_t kRateAt = 55;
// ib_mad_recv_done
constexpr int kLongMadSize = 2048;
constexpr uint8_t kOpaBaseVersion = 0x80;

void adapt_path(umad_sa_packet& reply) {
  const umad_hdr& header = reply.mad_hdr;
  if (header.mgmt_class != UMAD_CLASS_SUBN_ADM || header.method != UMAD_METHOD_GET_RESP ||
      be16toh(header.attr_id) != UMAD_SA_ATTR_PATH_REC || header.status != 0) {
    return;
  }
  const auto set = [&](size_t at, uint8_t code) {
    if (code != 0) reply.data[at] = umad_sa_set_rate_mtu_or_life(UMAD_SA_SELECTOR_EXACTLY, code);
  };
  set(kMtuAt, default_family().path_mtu);
  set(kRateAt, default_family().path_rate);
}

// It stays at the head of the queue until a read has room for it (copy_recv_mad, ib_umad_read).
int receive(int port, void* umad, int& length, int timeout_ms) {
  static std::atomic<bool> has_long_mad;
  if (take_fault("long_mad")) has_long_mad = true;
  if (!has_long_mad) return REAL_UMAD(umad_recv)(port, umad, &length, timeout_ms);
  if (length < kLongMadSize) return -EINVAL;
  has_long_mad = false;
  length = kLongMadSize;
  std::memset(umad, 0, umad_size() + kLongMadSize);
  static_cast<umad_hdr*>(umad_get_mad(umad))->base_version = kOpaBaseVersion;
  note("long_mad read");
  return 0;
}

}  // namespace

INTERPOSED int umad_send(int portid, int agentid, void* umad, int length, int timeout_ms,
                         int retries) {
  const int error = attempt("umad_send", [&] {
    if (default_family().requires_grh && umad_get_mad_addr(umad)->grh_present == 0) return EINVAL;
    return REAL_UMAD(umad_send)(portid, agentid, umad, length, timeout_ms, retries) == 0 ? 0
                                                                                         : errno;
  });
  return error == 0 ? 0 : -EIO;
}

INTERPOSED int umad_recv(int portid, void* umad, int* length, int timeout_ms) {
  int agent = 0;
  const int error = attempt("umad_recv", [&] {
    agent = receive(portid, umad, *length, timeout_ms);
    return agent >= 0 || agent == -EAGAIN ? 0 : -agent;
  });
  if (error != 0) return -error;
  if (agent >= 0) adapt_path(*static_cast<umad_sa_packet*>(umad_get_mad(umad)));
  return agent;
}
