#include "tests/system/lab/stranger.h"

#include "datapath/base/error.h"
#include "datapath/hca/soft/shm/shared_medium.h"
#include "datapath/hca/soft/soft_port.h"
#include "datapath/hca/transitions.h"
#include "tests/system/lab/process.h"

namespace ipoib::lab {
namespace {

constexpr Guid kGuid{0x02000001'00000001};
// That of a soft fabric's broadcast groups.
constexpr uint32_t kQkey = 0x0b1b;

}  // namespace

Stranger::Stranger(const std::string& fabric)
    : port_(soft::open_port(soft::open_shared_medium(fabric, kGuid))),
      adapter_(*port_.adapters.front()),
      buffer_(kLargestIbMtu),
      region_(adapter_.register_memory(buffer_)),
      completions_(adapter_.create_completion_queue(2)),
      queue_pair_(adapter_.create_queue_pair({.send_cq = completions_.get(),
                                              .receive_cq = completions_.get(),
                                              .send_depth = 1,
                                              .receive_depth = 1})) {
  const DatagramSettings settings{.port = port_.management->query_port().number, .qkey = kQkey};
  if (const int error = start_queue_pair(*queue_pair_, settings)) {
    throw_system_error(error, "start a queue pair");
  }
}

void Stranger::send(Lid lid, Qpn qpn, Bytes packet) {
  store_bytes(buffer_, 0, packet);
  const auto handle = adapter_.create_address_handle({.lid = lid});
  ibv_sge entry{reinterpret_cast<uintptr_t>(buffer_.data()), static_cast<uint32_t>(packet.size()),
                region_->lkey()};
  ibv_send_wr request{};
  request.sg_list = &entry;
  request.num_sge = packet.empty() ? 0 : 1;
  request.opcode = IBV_WR_SEND;
  request.send_flags = IBV_SEND_SIGNALED;
  request.wr.ud = {handle->get(), raw(qpn), kQkey};
  ibv_send_wr* refused = nullptr;
  if (const int error = queue_pair_->post_send(&request, &refused)) {
    throw_system_error(error, "post a send");
  }

  ibv_wc completion{};
  const bool has_completed = eventually([&] {
    adapter_.advance(std::chrono::steady_clock::now());
    return completions_->poll({&completion, 1}) == 1;
  });
  if (!has_completed || completion.status != IBV_WC_SUCCESS) throw Error("the send failed");
}

void Stranger::send_mad(Lid lid, Bytes mad) {
  MadPacket packet{.size = mad.size(), .peer = lid};
  store_bytes(packet.mad, 0, mad);
  port_.management->send_mad(packet);
  adapter_.advance(std::chrono::steady_clock::now());
}

}  // namespace ipoib::lab
