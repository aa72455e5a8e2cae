#include "netif/queues/teamwork.h"

#include "netif/rx/receiver.h"

namespace ipoib {
namespace {

// These need tables that only the first queue has.
bool is_link_business(Bytes packet, const IpHeader& ip) {
  return is_neighbour_discovery(packet, ip) || DhcpMessage::may_be_in(packet, ip);
}

bool is_for_first_queue(Bytes frame, const Mac& host) {
  const auto ethernet = EthernetHeader::parse(frame);
  if (!ethernet || ethernet->source != host || ethernet->destination.is_multicast()) return true;
  const Bytes packet = frame.subspan(EthernetHeader::kSize);
  const auto ip = IpHeader::parse(packet, ethernet->type);
  return !ip || is_link_business(packet, *ip);
}

}  // namespace

Teamwork::Teamwork(QueueSeat seat, ControlPlane& control, const Endpoints& endpoints,
                   NeighbourTable& neighbours, Prober& prober)
    : seat_(std::move(seat)),
      control_(control),
      counters_(control.port().counters),
      endpoints_(endpoints),
      neighbours_(neighbours),
      prober_(prober) {
  if (!is_shared()) return;
  control_.port().queue.pass = [this](unsigned to, const auto& cm_peer, const auto& message) {
    send(is_first() ? to - 1 : 0, CmLetter{cm_peer, message});
  };
  if (is_first()) {
    neighbours_.on_sighting = [this](const NeighbourUpdate& sighting) {
      for (size_t hatch = 0; hatch < seat_.hatches.size(); ++hatch) send(hatch, sighting);
    };
  } else {
    prober_.probe_elsewhere = [this](const IpAddress& target) { send(0, ProbeRequest{target}); };
  }
}

bool Teamwork::send(size_t hatch, const Letter& letter) {
  auto& mailbox = is_first() ? seat_.hatches[hatch]->to_further : seat_.hatches[hatch]->to_first;
  Letter* slot = mailbox.vacancy();
  if (slot == nullptr) {
    counters_.add(Count::kQueueLettersLost);
    return false;
  }
  std::construct_at(slot, letter);
  mailbox.push();
  to_wake_ |= 1U << hatch;
  return true;
}

bool Teamwork::read_host(HostPort& host, PacketList& frames) {
  PacketPool& pool = control_.port().datapath.pool();
  if (is_first()) {
    const bool took_any = host.receive(pool, frames, counters_);
    // One hatch a turn, so that a turn stays short.
    for (size_t tried = 0; tried < seat_.hatches.size(); ++tried) {
      if (take_frames(next_hatch_++ % seat_.hatches.size(), frames)) return true;
    }
    return took_any;
  }
  // What the host sent during a restart waits for the new link.
  has_had_carrier_ |= control_.broadcast() != nullptr;
  if (!has_had_carrier_) return false;
  if (!held_.empty()) return hand_over_frames();
  PacketList all;
  const bool took_any = host.receive(pool, all, counters_);
  while (!all.empty()) {
    const bool is_theirs = is_for_first_queue(all.front().bytes(), endpoints_.host().mac);
    (is_theirs ? held_ : frames).push(all.pop());
  }
  hand_over_frames();
  return took_any;
}

bool Teamwork::hand_over_frames() {
  auto& mailbox = seat_.hatches.front()->frames;
  const size_t before = held_.size();
  while (FrameFromHost* slot = held_.empty() ? nullptr : mailbox.vacancy()) {
    const Packet frame = held_.pop();
    slot->offload = frame.meta().offload;
    slot->size = frame.bytes().size();
    store_bytes(slot->bytes, 0, frame.bytes());
    mailbox.push();
    counters_.add(Count::kQueueHandovers);
    to_wake_ = 1;
  }
  return held_.size() != before;
}

bool Teamwork::take_frames(size_t hatch, PacketList& frames) {
  auto& mailbox = seat_.hatches[hatch]->frames;
  size_t count = 0;
  for (; count < kBudget && mailbox.front() != nullptr; ++count) {
    const FrameFromHost& slot = *mailbox.front();
    Packet frame = control_.port().datapath.pool().take(slot.size);
    if (!frame) break;
    store_bytes(frame.bytes(), 0, Bytes(slot.bytes).first(slot.size));
    frame.meta().offload = slot.offload;
    frames.push(std::move(frame));
    mailbox.pop();
    // It may be waiting for the room.
    to_wake_ |= 1U << hatch;
  }
  return count > 0;
}

bool Teamwork::passes_on(const RxPacket& arrival, const std::optional<IpHeader>& ip) {
  if (arrival.connected_peer == nullptr ||
      (ip && !is_link_business(arrival.packet.subspan(kIpoibHeaderSize), *ip))) {
    return false;
  }
  auto& mailbox = seat_.hatches.front()->packets;
  PacketFromPeer* slot = mailbox.vacancy();
  if (slot == nullptr || arrival.packet.size() > kLargestIbMtu) {
    counters_.add(slot == nullptr ? Drop::kRxHandoverFull : Drop::kRxMalformed);
    return true;
  }
  slot->peer = *arrival.connected_peer;
  slot->size = arrival.packet.size();
  store_bytes(slot->packet(), 0, arrival.packet);
  mailbox.push();
  counters_.add(Count::kQueueHandovers);
  to_wake_ = 1;
  return true;
}

bool Teamwork::read_mail(Inbound& inbound, TimePoint now) {
  size_t total = 0;
  const auto read_all = [&total](auto& mailbox, const auto& take) {
    for (size_t count = 0; count < kBudget && mailbox.front() != nullptr; ++count, ++total) {
      take(*mailbox.front());
      mailbox.pop();
    }
  };
  for (Hatch* hatch : seat_.hatches) {
    read_all(is_first() ? hatch->to_first : hatch->to_further,
             [&](const Letter& letter) { read(letter, now); });
    if (!is_first()) continue;
    read_all(hatch->packets, [&](PacketFromPeer& slot) {
      inbound.take_over({.packet = slot.packet(),
                         .endpoint = endpoints_.host().address.id.qpn,
                         .connected_peer = &slot.peer},
                        now);
    });
  }
  // The first queue may have orders that found no room.
  if (!is_first() && total == kBudget) to_wake_ = 1;
  return total > 0;
}

void Teamwork::read(const Letter& letter, TimePoint now) {
  if (const auto* orders = std::get_if<Orders>(&letter)) {
    received_ = *orders;
  } else if (const auto* seen = std::get_if<NeighbourUpdate>(&letter)) {
    neighbours_.learn(*seen, now);
  } else if (const auto* request = std::get_if<ProbeRequest>(&letter)) {
    prober_.probe(request->target, endpoints_.host());
  } else if (const auto& [cm_peer, message] = std::get<CmLetter>(letter); is_first()) {
    send_cm_message(control_.port(), cm_peer, message, now);
  } else {
    control_.connections().take(message, cm_peer, now);
  }
}

void Teamwork::give_orders(const Orders& orders) {
  if (std::exchange(given_, orders) != orders) lacks_orders_ = (1U << seat_.hatches.size()) - 1;
}

void Teamwork::report(Phase phase) {
  if (is_first()) return;
  seat_.hatches.front()->further_phase = phase;
  to_wake_ = 1;
}

bool Teamwork::have_others_reached(Phase phase) const {
  return !is_first() || std::ranges::all_of(seat_.hatches, [phase](const Hatch* hatch) {
    return hatch->further_phase >= phase;
  });
}

void Teamwork::wake_readers() {
  for (size_t index = 0; (to_wake_ | lacks_orders_) >> index != 0; ++index) {
    Hatch& hatch = *seat_.hatches[index];
    const uint32_t bit = 1U << index;
    if ((lacks_orders_ & bit) != 0 && hatch.to_further.vacancy() != nullptr) {
      send(index, *given_);
      lacks_orders_ &= ~bit;
    }
    if ((to_wake_ & bit) != 0) is_first() ? hatch.wake_further() : hatch.wake_first();
  }
  to_wake_ = 0;
}

}  // namespace ipoib
