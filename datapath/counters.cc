#include "datapath/counters.h"

#include <algorithm>
#include <numeric>

namespace ipoib {

std::string_view name_of(Count count) {
  switch (count) {
    case Count::kTxPackets: return "tx_packets";
    case Count::kTxBytes: return "tx_bytes";
    case Count::kTxRcPackets: return "tx_rc_packets";
    case Count::kTxRcBytes: return "tx_rc_bytes";
    case Count::kTxHostFrames: return "tx_host_frames";
    case Count::kTxGenerated: return "tx_generated";
    case Count::kTxLocal: return "tx_local";
    case Count::kTxZeroCopy: return "tx_zero_copy";
    case Count::kTxSegmented: return "tx_segmented";
    case Count::kTxFragmented: return "tx_fragmented";
    case Count::kTxTooBigErrors: return "tx_too_big_errors";
    case Count::kTxMarked: return "tx_marked";
    case Count::kTxSteered: return "tx_queue_steered_flows";
    case Count::kTxQueueFrames: return "tx_queue_frames";
    case Count::kTxQueueDelay: return "tx_queue_delay_us";
    case Count::kTxQueueDelayOver1ms: return "tx_queue_delay_over_1ms";
    case Count::kTxQueueDelayOver10ms: return "tx_queue_delay_over_10ms";
    case Count::kTxQueueDelayOver100ms: return "tx_queue_delay_over_100ms";
    case Count::kTxPosted: return "tx_posted";
    case Count::kTxCompleted: return "tx_completed";
    case Count::kTxDoorbells: return "tx_doorbells";
    case Count::kTxQueueStops: return "tx_queue_stops";
    case Count::kTxQueueWakes: return "tx_queue_wakes";
    case Count::kTxQueueResets: return "tx_queue_resets";
    case Count::kTxWatchdogTimeouts: return "tx_watchdog_timeouts";
    case Count::kRxPackets: return "rx_packets";
    case Count::kRxBytes: return "rx_bytes";
    case Count::kRxRcPackets: return "rx_rc_packets";
    case Count::kRxRcBytes: return "rx_rc_bytes";
    case Count::kRxMulticast: return "rx_multicast";
    case Count::kRxOwnEchoes: return "rx_own_echoes";
    case Count::kRxCmMessages: return "rx_cm_messages";
    case Count::kRxFiltered: return "rx_filtered";
    case Count::kRxHostFrames: return "rx_host_frames";
    case Count::kRxCoalesced: return "rx_coalesced";
    case Count::kRxSpread: return "rx_spread";
    case Count::kRxGenerated: return "rx_generated";
    case Count::kRxCut: return "rx_cut";
    case Count::kRxTooBigErrors: return "rx_too_big_errors";
    case Count::kRxPostFailures: return "rx_post_failures";
    case Count::kRxClientAbsent: return "rx_client_absent";
    case Count::kRxClientFull: return "rx_client_full";
    case Count::kClientChanges: return "client_changes";
    case Count::kStaleCompletions: return "stale_completions";
    case Count::kFailedAdapterCalls: return "failed_adapter_calls";
    case Count::kSaRequests: return "sa_requests";
    case Count::kSaRetries: return "sa_retries";
    case Count::kSaTimeouts: return "sa_timeouts";
    case Count::kPathFailures: return "path_failures";
    case Count::kJoinFailures: return "join_failures";
    case Count::kSendOnlyJoinFailures: return "send_only_join_failures";
    case Count::kGroupsRefused: return "groups_refused";
    case Count::kNeighboursEvicted: return "neighbours_evicted";
    case Count::kGuestsAdmitted: return "guests_admitted";
    case Count::kGuestsEvicted: return "guests_evicted";
    case Count::kConnectionsOpened: return "connections_opened";
    case Count::kConnectionsAccepted: return "connections_accepted";
    case Count::kConnectionsRefused: return "connections_refused";
    case Count::kConnectionsFailed: return "connections_failed";
    case Count::kConnectionsExpired: return "connections_expired";
    case Count::kQueueHandovers: return "queue_handovers";
    case Count::kQueueMessagesLost: return "queue_letters_lost";
    case Count::kCarrierChanges: return "carrier_changes";
    case Count::kSleeps: return "sleeps";
    case Count::kEnd: break;
  }
  return {};
}

std::string_view name_of(Drop drop) {
  switch (drop) {
    case Drop::kTxMalformed: return "tx_drop_malformed";
    case Drop::kTxOffload: return "tx_drop_offload";
    case Drop::kTxNotIp: return "tx_drop_not_ip";
    case Drop::kTxVlan: return "tx_drop_vlan";
    case Drop::kTxLooped: return "tx_drop_looped";
    case Drop::kTxTooManyGuests: return "tx_drop_too_many_guests";
    case Drop::kTxNoCarrier: return "tx_drop_no_carrier";
    case Drop::kTxUnknownNeighbour: return "tx_drop_unknown_neighbour";
    case Drop::kTxOvertaken: return "tx_drop_overtaken";
    case Drop::kTxNoPath: return "tx_drop_no_path";
    case Drop::kTxNoGroup: return "tx_drop_no_group";
    case Drop::kTxTooBig: return "tx_drop_too_big";
    case Drop::kTxNeighbourQueueFull: return "tx_drop_neighbour_queue_full";
    case Drop::kTxPeerStalled: return "tx_drop_peer_stalled";
    case Drop::kTxStandingQueue: return "tx_drop_standing_queue";
    case Drop::kTxConnectionLost: return "tx_drop_connection_lost";
    case Drop::kTxTableFull: return "tx_drop_table_full";
    case Drop::kTxNoBuffer: return "tx_drop_no_buffer";
    case Drop::kTxHandoverFull: return "tx_drop_handover_full";
    case Drop::kTxPostFailed: return "tx_drop_post_failed";
    case Drop::kTxCompletionError: return "tx_drop_completion_error";
    case Drop::kTxFlushed: return "tx_drop_flushed";
    case Drop::kRxMalformed: return "rx_drop_malformed";
    case Drop::kRxBadChecksum: return "rx_drop_bad_checksum";
    case Drop::kRxUnknownType: return "rx_drop_unknown_type";
    case Drop::kRxNoCarrier: return "rx_drop_no_carrier";
    case Drop::kRxUnknownQueuePair: return "rx_drop_unknown_queue_pair";
    case Drop::kRxMacCollision: return "rx_drop_mac_collision";
    case Drop::kRxTooBig: return "rx_drop_too_big";
    case Drop::kRxCompletionError: return "rx_drop_completion_error";
    case Drop::kRxHandoverFull: return "rx_drop_handover_full";
    case Drop::kRxHostRefused: return "rx_drop_host_refused";
    case Drop::kMadMalformed: return "mad_drop_malformed";
    case Drop::kMadUnexpected: return "mad_drop_unexpected";
    case Drop::kEnd: break;
  }
  return {};
}

Counters& Counters::operator+=(const Counters& other) {
  std::ranges::transform(counts_, other.counts_, counts_.begin(), std::plus());
  std::ranges::transform(drops_, other.drops_, drops_.begin(), std::plus());
  return *this;
}

uint64_t Counters::total_drops() const {
  return std::accumulate(drops_.begin(), drops_.end(), uint64_t{0});
}

std::vector<std::pair<std::string_view, uint64_t>> Counters::list() const {
  std::vector<std::pair<std::string_view, uint64_t>> all;
  all.reserve(counts_.size() + drops_.size());
  for (size_t index = 0; index < counts_.size(); ++index) {
    all.emplace_back(name_of(static_cast<Count>(index)), counts_[index]);
  }
  for (size_t index = 0; index < drops_.size(); ++index) {
    all.emplace_back(name_of(static_cast<Drop>(index)), drops_[index]);
  }
  return all;
}

}  // namespace ipoib
