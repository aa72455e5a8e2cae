#include "cm/handshake.h"

namespace ipoib {
namespace {

constexpr uint32_t kReceiveSize = kIpoibHeaderSize + kConnectedMtu;

// 268 ms an attempt. A peer on the UD transport may well be Linux, which will never answer, and
// large packets wait meanwhile, so it gets fewer attempts.
constexpr uint8_t kResponseTimeout = 16;
constexpr uint8_t kQp1Retries = 11;
constexpr uint8_t kDatagramRetries = 3;

// Linux asks for no retries of either kind, but a daemon can be descheduled. Seven means "without
// end" after an RNR NAK, and on Soft-RoCE after a timeout too.
constexpr uint8_t kTransportRetries = 6;
constexpr uint8_t kRnrRetries = 6;
constexpr uint8_t kRnrRetriesWithoutEnd = 7;

// How long a sender waits when our ring is empty. One of ours can try again without end, since its
// watchdog gives up and its other connections go on meanwhile. A receiver empties a ring of short
// messages in well under a millisecond, and would stand idle for the rest of a longer wait.
constexpr uint8_t kBriefRnrTimer = 4;  // 0.04 ms
// Linux has one send ring for all its peers, which a stopped daemon must not hold. So its six waits
// have to outlast a pause of ours, and are cut short while we are merely behind. They then still
// outlast the 100 ms period of a CPU quota.
constexpr uint8_t kLongRnrTimer = 27;  // 122.88 ms
constexpr uint8_t kBusyRnrTimer = 22;  // 20.48 ms

// A connection stands still this long after a lost packet. OpenSM's default lifetime would make
// that 2 s. An early resend costs only a duplicate, which the peer's adapter discards.
constexpr uint8_t kShortestAckTimeout = 14;  // 67 ms
constexpr uint8_t kLongestAckTimeout = 17;   // 537 ms

ConnectedSettings settings_between(const LocalPort& port, const CmMessage& request,
                                   const CmMessage& ours, const CmMessage& theirs) {
  return {.port = port.info.number,
          .pkey_index = port.pkey.index,
          .mtu = request.mtu,
          .remote_qpn = theirs.qpn,
          .send_psn = theirs.starting_psn,
          .receive_psn = ours.starting_psn,
          .ack_timeout = request.path.ack_timeout,
          .retries = request.retries,
          .rnr_retries = theirs.rnr_retries,
          .rnr_timer = theirs.can_wait ? kBriefRnrTimer : kLongRnrTimer,
          .busy_rnr_timer = theirs.can_wait ? uint8_t{0} : kBusyRnrTimer};
}

CmMessage make_offer(CmKind kind, const LocalPort& port, const LocalEnd& local) {
  return {.kind = kind,
          .transaction = local.id,
          .local_id = local.id,
          .receive_size = kReceiveSize,
          .qpn = local.qpn,
          .starting_psn = local.receive_psn,
          .adapter = port.info.adapter,
          .rnr_retries = kRnrRetries,
          .has_srq = local.has_srq};
}

}  // namespace

CmMessage make_request(const LocalPort& port, const LocalEnd& local, Qpn remote_endpoint,
                       const PathRecord& record, CmTransport transport) {
  CmMessage request = make_offer(CmKind::kRequest, port, local);
  request.service_id = service_id_for(remote_endpoint);
  request.retries = kTransportRetries;
  request.can_wait = true;
  request.cm_retries = transport == CmTransport::kDatagram ? kDatagramRetries : kQp1Retries;
  request.timeout = kResponseTimeout;
  request.pkey = port.pkey.pkey;
  request.mtu = std::min(record.mtu.code, port.info.mtu);
  // A round trip is twice the packet lifetime, which is one more in the exponent.
  const auto round_trip = static_cast<uint8_t>(record.packet_life.code + 1);
  const bool is_local = !is_routed(record);
  const auto own_lid =
      static_cast<Lid>(raw(port.info.lid) | path_bits(record.source_lid, port.info.lmc));
  // Our own transport is for peers that share the broadcast group, so it can always name them.
  const bool names_lids = is_local || transport == CmTransport::kDatagram;
  request.path = {.local_lid = names_lids ? own_lid : kPermissiveLid,
                  .remote_lid = names_lids ? record.destination_lid : kPermissiveLid,
                  .local_gid = port.info.gid,
                  .remote_gid = record.destination,
                  .flow_label = record.flow_label,
                  .rate = record.rate.code,
                  .traffic_class = record.traffic_class,
                  .hop_limit = record.hop_limit,
                  .service_level = record.service_level,
                  .subnet_local = is_local,
                  .ack_timeout = std::clamp(round_trip, kShortestAckTimeout, kLongestAckTimeout)};
  return request;
}

CmMessage make_reply(const LocalPort& port, const LocalEnd& local, const CmMessage& request) {
  CmMessage reply = make_offer(CmKind::kReply, port, local);
  reply.transaction = request.transaction;
  reply.remote_id = request.local_id;
  reply.wants_fences = local.has_many_queues;
  if (request.can_wait) reply.rnr_retries = kRnrRetriesWithoutEnd;
  return reply;
}

CmMessage make_answer(CmKind kind, const CmMessage& message) {
  return {.kind = kind,
          .transaction = message.transaction,
          .local_id = message.remote_id,
          .remote_id = message.local_id,
          .receive_size = kReceiveSize,
          .subject = message.kind == CmKind::kReply ? CmSubject::kReply : CmSubject::kRequest};
}

Qpn qpn_asked_for(const CmMessage& request) {
  return Qpn{static_cast<uint32_t>(request.service_id & raw(kMulticastQpn))};
}

std::optional<RejectReason> validate_request(const CmMessage& request, const AddressVector& back,
                                             const LocalPort& port) {
  if (request.service_id != service_id_for(qpn_asked_for(request)) ||
      !may_communicate(request.pkey, port.pkey.pkey)) {
    return RejectReason::kInvalidServiceId;
  }
  if (request.transport != 0) return RejectReason::kInvalidTransport;
  if (request.path.remote_gid != port.info.gid) return RejectReason::kInvalidGid;
  if (!is_unicast(back.lid)) return RejectReason::kInvalidLid;
  if (decode_mtu(request.mtu) == 0 || request.mtu > port.info.mtu) return RejectReason::kInvalidMtu;
  if (!LinkAddress{{request.ud_qpn, request.path.local_gid}}.names_an_interface()) {
    return RejectReason::kConsumer;
  }
  return std::nullopt;
}

ConnectedSettings active_settings(const LocalPort& port, const AddressVector& path,
                                  const CmMessage& request, const CmMessage& reply) {
  ConnectedSettings settings = settings_between(port, request, request, reply);
  settings.path = path;
  return settings;
}

ConnectedSettings passive_settings(const LocalPort& port, const AddressVector& path,
                                   const CmMessage& request, const CmMessage& reply) {
  ConnectedSettings settings = settings_between(port, request, reply, request);
  settings.path = path;
  return settings;
}

size_t mtu_offered_by(const CmMessage& message) {
  if (message.receive_size < kIpoibHeaderSize + kSmallestIpv4Mtu) return 0;
  return std::min(message.receive_size, kReceiveSize) - kIpoibHeaderSize;
}

}  // namespace ipoib
