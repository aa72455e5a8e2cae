#include "tests/rigs/profiles/mlx5_memory.h"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>

#include "tests/rigs/profiles/family.h"
#include "tests/rigs/profiles/journal.h"

namespace ipoib::profile {
namespace {

constexpr size_t kPage = 4096;
constexpr size_t kCompletion = 64;  // get_cqe_size
constexpr size_t kSegment = 16;
constexpr size_t kSendBlock = 64;
// Before a send's data (_sq_overhead). RC has room to bind a memory window.
constexpr size_t kUdOverhead = 64;
constexpr size_t kRcOverhead = 192;
// A context's doorbell records share pages, a cache line each (__add_page, mlx5_ib_db_map_user).
constexpr size_t kDoorbell = 64;

struct Pinned {
  const ibv_context* context;
  size_t bytes;
  size_t doorbell;
};

std::mutex mutex;
std::map<const void*, Pinned> objects;

size_t align(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

void note_total() {
  size_t total = 0;
  std::map<const ibv_context*, size_t> doorbells;
  for (const auto& [object, pinned] : objects) {
    total += pinned.bytes;
    doorbells[pinned.context] += pinned.doorbell;
  }
  for (const auto& [context, bytes] : doorbells) total += align(bytes, kPage);
  note("pinned bytes=%zu", total);
}

template <typename Object>
void add(const Object& object, size_t bytes, size_t doorbell = kDoorbell) {
  if (!family_of(*object.context).has_mlx5_rings) return;
  const std::scoped_lock lock(mutex);
  objects[&object] = {object.context, align(bytes, kPage), doorbell};
  note_total();
}

}  // namespace

// ib_umem_get
void pin(const ibv_mr& region) {
  add(region, reinterpret_cast<uintptr_t>(region.addr) % kPage + region.length, 0);
}

// create_cq
void pin(const ibv_cq& cq, int depth) {
  add(cq, std::bit_ceil(static_cast<size_t>(depth) + 1) * kCompletion);
}

// mlx5_alloc_srq_buf
void pin(const ibv_srq& srq, const ibv_srq_attr& asked) {
  const size_t doubled = 2 * size_t{asked.max_wr} + 1;
  const bool fits = doubled <= static_cast<size_t>(family_of(*srq.context).max_srq_wr);
  add(srq, std::bit_ceil(fits ? doubled : asked.max_wr + 1) *
               std::bit_ceil((1 + asked.max_sge) * kSegment));
}

// mlx5_calc_send_wqe, mlx5_calc_sq_size, mlx5_calc_rq_size
void pin(const ibv_qp& qp, const ibv_qp_cap& asked) {
  const size_t data =
      std::max(asked.max_send_sge * kSegment, align(4 + asked.max_inline_data, kSegment));
  const size_t send =
      align((qp.qp_type == IBV_QPT_UD ? kUdOverhead : kRcOverhead) + data, kSendBlock);
  const size_t receives = qp.srq != nullptr ? 0 : std::bit_ceil(asked.max_recv_wr);
  add(qp, std::bit_ceil(asked.max_send_wr * send) +
              receives * std::bit_ceil(asked.max_recv_sge * kSegment));
}

void unpin(const void* object) {
  const std::scoped_lock lock(mutex);
  if (objects.erase(object) != 0) note_total();
}

}  // namespace ipoib::profile
