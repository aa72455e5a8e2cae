#include "netif/tx/flow_queues.h"

namespace ipoib {

Flow* FlowQueues::find(Backlog& backlog, const PacketMeta& meta) {
  if (meta.is_arp_or_nd) return backlog.arp_and_nd.is_empty() ? nullptr : &backlog.arp_and_nd;
  if (backlog.longest != nullptr && backlog.longest != &backlog.arp_and_nd &&
      backlog.longest->hash == meta.flow) {
    return backlog.longest;
  }
  if (!backlog.flows.has_members()) return nullptr;
  const auto found = flows_.find({&backlog, meta.flow});
  return found != flows_.end() ? &found->second : nullptr;
}

Flow& FlowQueues::add(Backlog& backlog, uint32_t hash) {
  Flow& flow = flows_[{&backlog, hash}];
  flow.hash = hash;
  backlog.flows.add(flow);
  return flow;
}

Flow& FlowQueues::push(Backlog& backlog, Flow* flow, Packet packet) {
  const PacketMeta& meta = packet.meta();
  if (flow == nullptr) flow = meta.is_arp_or_nd ? &backlog.arp_and_nd : &add(backlog, meta.flow);
  ++backlog.packets;
  if (packet.is_large()) ++backlog.large_packets;
  backlog.bytes += packet.bytes().size();
  flow->cost += cost_of(packet);
  flow->packets.push(std::move(packet));
  if (backlog.longest == nullptr || flow->cost > backlog.longest->cost) backlog.longest = flow;
  return *flow;
}

Packet FlowQueues::pop(Backlog& backlog, Flow& flow) {
  Packet packet = flow.packets.pop();
  --backlog.packets;
  if (packet.is_large()) --backlog.large_packets;
  backlog.bytes -= packet.bytes().size();
  flow.cost -= cost_of(packet);
  if (flow.is_empty() && backlog.longest == &flow) backlog.longest = nullptr;
  return packet;
}

void FlowQueues::note_passed(Backlog& backlog, Flow* flow, const Packet& packet) {
  if (flow == nullptr && !packet.meta().is_arp_or_nd && flows_.size() < kMaxEmptyFlows)
    flow = &add(backlog, packet.meta().flow);
  if (flow != nullptr) flow->passed += cost_of(packet);
}

Flow* FlowQueues::current(Backlog& backlog) {
  return backlog.flows.current([&](const Flow& flow) { forget(backlog, flow); });
}

void FlowQueues::end_visit(Backlog& backlog, Flow& flow) {
  if (!flow.is_empty() || flows_.size() <= kMaxEmptyFlows) return;
  backlog.flows.remove_current();
  forget(backlog, flow);
}

}  // namespace ipoib
