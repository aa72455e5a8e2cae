// A port with a bare UD queue pair and no driver, which sends a link whatever a test likes.
#pragma once

#include "datapath/hca/transitions.h"
#include "datapath/wire/arp.h"
#include "tests/sim/world.h"

namespace ipoib::sim {

class Stranger {
 public:
  Stranger(World& world, const Node& target)
      : world_(world),
        port_(soft::open_port(world.fabric().attach(Guid{0x5757}))),
        adapter_(*port_.adapters.front()),
        region_(adapter_.register_memory(buffer_)),
        cq_(adapter_.create_completion_queue(2)),
        qp_(adapter_.create_queue_pair(
            {.send_cq = cq_.get(), .receive_cq = cq_.get(), .send_depth = 1, .receive_depth = 1})),
        target_(target.interface().control().port().info),
        target_qpn_(target.interface().address().id.qpn),
        handle_(adapter_.create_address_handle({.lid = target_.lid})) {
    const DatagramSettings settings{.port = 1,
                                    .qkey = target.interface().control().broadcast()->qkey};
    require(start_queue_pair(*qp_, settings) == 0, "the stranger starts");
  }

  LinkAddress address() const { return {{qp_->number(), port_.management->query_port().gid}}; }

  // The packet is on the wire when this returns, and the link has yet to run.
  void send_raw(Bytes packet) {
    store_bytes(buffer_, 0, packet);
    ibv_sge entry{reinterpret_cast<uintptr_t>(buffer_.data()), static_cast<uint32_t>(packet.size()),
                  region_->lkey()};
    ibv_send_wr request{};
    request.sg_list = &entry;
    request.num_sge = 1;
    request.opcode = IBV_WR_SEND;
    request.send_flags = IBV_SEND_SIGNALED;
    request.wr.ud = {handle_->get(), raw(target_qpn_), kControlledQkey};
    ibv_send_wr* refused = nullptr;
    ibv_wc completion{};
    require(qp_->post_send(&request, &refused) == 0 && cq_->poll({&completion, 1}) == 1,
            "the stranger's send leaves at once");
  }

  void send(EtherType type, Bytes payload) {
    std::vector<uint8_t> packet(kIpoibHeaderSize + payload.size());
    write_ipoib_header(packet, type);
    store_bytes(packet, kIpoibHeaderSize, payload);
    send_raw(packet);
  }

  // A gratuitous ARP request.
  void announce(const IpAddress& ip, const LinkAddress& as) {
    std::array<uint8_t, IpoibArp::kSize> message{};
    IpoibArp{.sender = as, .sender_ip = ip, .target_ip = ip}.write(message);
    send(EtherType::kArp, message);
  }

  // A sound REQ, from a queue pair that does not exist.
  CmMessage request(uint32_t id) const {
    const PortInfo own = port_.management->query_port();
    return {.kind = CmKind::kRequest,
            .local_id = id,
            .ud_qpn = qp_->number(),
            .receive_size = kIpoibHeaderSize + kConnectedMtu,
            .qpn = Qpn{id + 2},
            .service_id = service_id_for(target_qpn_),
            .cm_retries = 15,
            .pkey = kDefaultPkey,
            .mtu = own.mtu,
            .path = {.local_lid = own.lid,
                     .remote_lid = target_.lid,
                     .local_gid = own.gid,
                     .remote_gid = target_.gid},
            .timeout = 20};
  }

  void send_on_qp1(const CmMessage& message) {
    port_.management->send_mad({.mad = message.encode(), .peer = target_.lid});
    adapter_.advance(world_.now());
  }

 private:
  World& world_;
  std::array<uint8_t, kLargestIbMtu> buffer_{};
  Port port_;
  Adapter& adapter_;
  std::unique_ptr<MemoryRegion> region_;
  std::unique_ptr<CompletionQueue> cq_;
  std::unique_ptr<QueuePair> qp_;
  PortInfo target_;
  Qpn target_qpn_;
  std::unique_ptr<AddressHandle> handle_;
};

}  // namespace ipoib::sim
