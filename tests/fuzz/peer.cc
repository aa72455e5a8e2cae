#include "tests/fuzz/peer.h"

#include "datapath/wire/arp.h"
#include "datapath/wire/neighbour_discovery.h"

namespace ipoib::fuzz {
namespace {

using soft::FrameHeader;
using soft::Opcode;

constexpr Guid kGuid{0x5757};
constexpr uint32_t kConnectionId = 0x77;
const Gid kBroadcastGroup = mgid_for(kIpv4Broadcast, kDefaultPkey);

uint32_t packets_in(size_t size, size_t mtu) {
  return static_cast<uint32_t>(std::max<size_t>(1, (size + mtu - 1) / mtu));
}

void check_packet(EtherType type, Bytes packet) {
  if (type == EtherType::kArp) {
    return require(IpoibArp::parse(packet).has_value(), "ARP leaves in InfiniBand's form");
  }
  const auto header = IpHeader::parse(packet, type);
  require(header && header->length == packet.size(), "only whole IP packets leave");
  require(
      !is_neighbour_discovery(packet, *header) || NdMessage<LinkAddress>::parse(packet, *header),
      "neighbour discovery leaves in InfiniBand's form");
}

}  // namespace

Buffer with_ipoib_header(EtherType type, Bytes payload) {
  Buffer header(kIpoibHeaderSize);
  write_ipoib_header(header, type);
  return testing::joined({header, payload});
}

Peer::Peer(sim::World& world, const sim::Node& target)
    : link_(target.interface()),
      medium_(world.fabric().attach(kGuid)),
      gid_(Gid::of_port(kGuid)),
      lid_(medium_->subnet().lid(medium_->seat().port)) {
  const MemberRecord* group = link_.control().broadcast();
  require(group != nullptr, "the link joins the broadcast group with no timer");
  qkey_ = group->qkey;
  medium_->subnet().join(medium_->seat().port, *group);
  medium_->subnet()[medium_->seat().port].cm_seat = raw(medium_->seat().index) + 1U;
}

FrameHeader Peer::header(Opcode opcode) const {
  const PortInfo& port = link_.control().port().info;
  return {.opcode = opcode,
          .pkey = kDefaultPkey,
          .source_lid = lid_,
          .destination_lid = port.lid,
          .source_qpn = address().id.qpn,
          .destination_qpn = link_.address().id.qpn,
          .qkey_or_psn = qkey_,
          .source_gid = gid_,
          .destination_gid = port.gid};
}

FrameHeader Peer::broadcast_header() const {
  FrameHeader broadcast = header(Opcode::kDatagram);
  broadcast.destination_lid = soft::mlid_of(kBroadcastGroup);
  broadcast.destination_qpn = kMulticastQpn;
  broadcast.has_grh = 1;
  broadcast.destination_gid = kBroadcastGroup;
  return broadcast;
}

std::optional<FrameHeader> Peer::connected_header() const {
  if (!acceptance_) return std::nullopt;
  FrameHeader connected = header(Opcode::kSend);
  connected.source_qpn = request().qpn;
  connected.destination_qpn = acceptance_->qpn;
  connected.qkey_or_psn = next_psn_;
  return connected;
}

CmMessage Peer::request() const {
  const PortInfo& port = link_.control().port().info;
  return {.kind = CmKind::kRequest,
          .local_id = kConnectionId,
          .ud_qpn = address().id.qpn,
          .receive_size = kIpoibHeaderSize + kConnectedMtu,
          .qpn = qpn(2),
          .service_id = service_id_for(link_.address().id.qpn),
          .cm_retries = 2,
          .pkey = kDefaultPkey,
          .mtu = soft::kPortMtu,
          .path = {.local_lid = lid_,
                   .remote_lid = port.lid,
                   .local_gid = gid_,
                   .remote_gid = port.gid},
          .timeout = 16};
}

CmMessage Peer::answer(CmKind kind) const {
  return {.kind = kind,
          .transaction = last_heard_.transaction,
          .local_id = last_heard_.remote_id != 0 ? last_heard_.remote_id : kConnectionId + 1,
          .remote_id = last_heard_.local_id,
          .ud_qpn = address().id.qpn,
          .receive_size = 9000,
          .qpn = kind == CmKind::kReply ? qpn(3) : last_heard_.qpn,
          .rnr_retries = 2};
}

void Peer::send(const FrameHeader& header, Bytes payload) {
  const soft::SeatIndex to = soft::seat_of(link_.address().id.qpn).value();
  const soft::Reservation reservation = medium_->reserve(to, sizeof header + payload.size());
  if (reservation.passage != soft::Passage::kOpen) return;
  std::memcpy(reservation.room.data(), &header, sizeof header);
  store_bytes(reservation.room, sizeof header, payload);
  medium_->commit(to);
  medium_->flush();
}

void Peer::send_connected(Bytes packet) {
  const auto connected = connected_header();
  if (!connected) return;
  send(*connected, packet);
  next_psn_ += packets_in(packet.size(), kLargestIbMtu);
}

void Peer::send_cm(Bytes mad, bool as_datagram) {
  if (!as_datagram) return send(header(Opcode::kManagement), mad);
  send(header(Opcode::kDatagram), with_ipoib_header(EtherType::kConnectionManagement, mad));
}

void Peer::announce(const IpAddress& ip) {
  Buffer message(IpoibArp::kSize);
  IpoibArp{.sender = address(), .sender_ip = ip, .target_ip = ip}.write(message);
  send(broadcast_header(), with_ipoib_header(EtherType::kArp, message));
}

bool Peer::listen() {
  bool has_heard = false;
  for (Bytes frame; !(frame = medium_->peek()).empty(); has_heard = true) {
    soft::FrameReader reader;
    const std::span<const Bytes> messages = reader.read(frame);
    require(!messages.empty(), "each frame makes sense");
    for (size_t index = 0; index < messages.size(); ++index) {
      take_frame(soft::header_of_message(reader.header(), index), messages[index]);
    }
    medium_->consume();
  }
  medium_->flush();
  return has_heard;
}

void Peer::take_frame(const FrameHeader& heard, Bytes payload) {
  if (heard.opcode == Opcode::kManagement) return take_cm(payload, false);
  if (heard.opcode != Opcode::kDatagram && heard.opcode != Opcode::kSend) return;
  require(payload.size() > kIpoibHeaderSize && load16(payload, 2) == 0,
          "each packet has an IPoIB header");
  const EtherType type{load16(payload, 0)};
  const Bytes packet = payload.subspan(kIpoibHeaderSize);
  if (type == EtherType::kConnectionManagement) return take_cm(packet, true);
  check_packet(type, packet);

  if (heard.opcode != Opcode::kSend) return;
  last_send = heard;
  if (!acknowledges) return;
  FrameHeader acknowledgement = header(Opcode::kAck);
  acknowledgement.source_qpn = heard.destination_qpn;
  acknowledgement.destination_qpn = heard.source_qpn;
  acknowledgement.qkey_or_psn = heard.qkey_or_psn + packets_in(payload.size(), inbound_mtu_);
  send(acknowledgement, {});
}

void Peer::take_cm(Bytes mad, bool as_datagram) {
  const auto message = CmMessage::parse(mad);
  require(message.has_value(), "the link sends only sound CM messages");
  last_heard_ = *message;
  if (message->kind == CmKind::kReply && (!acceptance_ || acceptance_->qpn != message->qpn)) {
    acceptance_ = message;
    next_psn_ = message->starting_psn;
  }
  if (message->kind != CmKind::kRequest) return;
  inbound_mtu_ = decode_mtu(message->mtu);
  require(inbound_mtu_ != 0, "a REQ names a real MTU");
  if (answers_requests) send_cm(answer(CmKind::kReply).encode(), as_datagram);
}

}  // namespace ipoib::fuzz
