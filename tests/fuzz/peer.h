// The far end of a link, with no adapter: it writes the soft fabric's frames itself, so they can
// say anything. It also checks each packet that the link sends it.
#pragma once

#include "datapath/hca/soft/train.h"
#include "tests/fuzz/target.h"
#include "tests/sim/world.h"

namespace ipoib::fuzz {

class Peer {
 public:
  Peer(sim::World& world, const sim::Node& target);

  LinkAddress address() const { return {{qpn(1), gid_}, accepts_rc}; }
  soft::Medium& medium() { return *medium_; }

  // Headers that the link's adapter accepts.
  soft::FrameHeader header(soft::Opcode opcode) const;
  soft::FrameHeader broadcast_header() const;
  // For the next message on the connection that we opened. Nothing until the link has accepted one.
  std::optional<soft::FrameHeader> connected_header() const;

  // Sound messages. The second follows on from the last that the link sent.
  CmMessage request() const;
  CmMessage answer(CmKind kind) const;

  // The link has yet to run when these return.
  void send(const soft::FrameHeader& header, Bytes payload);
  void send_connected(Bytes packet);
  void send_cm(Bytes mad, bool as_datagram);
  void announce(const IpAddress& ip);

  // Takes all that has come, and acknowledges what came by RC. False if nothing had.
  bool listen();

  bool accepts_rc = true;
  bool answers_requests = true;
  bool acknowledges = true;
  // The last message that came by RC.
  soft::FrameHeader last_send{};

 private:
  Qpn qpn(uint32_t number) const { return soft::qpn_at(medium_->seat().index, number); }
  void take_frame(const soft::FrameHeader& heard, Bytes payload);
  void take_cm(Bytes mad, bool as_datagram);

  const Interface& link_;
  std::unique_ptr<soft::Medium> medium_;
  Gid gid_;
  Lid lid_;
  uint32_t qkey_;
  CmMessage last_heard_{};
  std::optional<CmMessage> acceptance_;
  uint32_t next_psn_ = 0;
  size_t inbound_mtu_ = kLargestIbMtu;
};

Buffer with_ipoib_header(EtherType type, Bytes payload);

}  // namespace ipoib::fuzz
