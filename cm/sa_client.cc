#include "cm/sa_client.h"

namespace ipoib {
namespace {

// The kernel takes the high half of a transaction ID for itself.
uint32_t low_half(uint64_t transaction) { return static_cast<uint32_t>(transaction); }

bool answers(const SaMessage& reply, const SaMessage& request) {
  return low_half(reply.transaction) == low_half(request.transaction) &&
         reply.method == request.reply_method() && reply.record.index() == request.record.index();
}

// The status's low byte comes from the MAD layer. It says that the SA is busy, or that nothing
// there takes such requests, as Linux answers once its subnet manager has died. Neither is a
// refusal, so the request is repeated as after silence.
bool is_from_working_sa(SaStatus status) { return (raw(status) & 0xffU) == 0; }

}  // namespace

SaClient::SaClient(FabricContext& fabric, uint64_t seed)
    : fabric_(fabric), next_number_(low_half(Random(seed).next())) {}

SaClient::Query SaClient::ask(const SaMessage& request, Handler handler,
                              std::function<bool()> is_due) {
  const uint64_t number = next_number_++;
  requests_.emplace(number, Request{request, std::move(handler), std::move(is_due)})
      .first->second.message.transaction = low_half(number);
  fabric_.counters.add(Count::kSaRequests);
  timer_.schedule(kAtOnce);
  return {this, number};
}

void SaClient::forget(uint64_t number) {
  if (requests_.erase(number) != 0 && requests_.size() >= kWindow) timer_.schedule(kAtOnce);
}

void SaClient::hurry() {
  for (auto& [number, request] : requests_) {
    request.attempts = 0;
    request.deadline = kAtOnce;
  }
  timer_.schedule(kAtOnce);
}

void SaClient::receive(const MadPacket& packet, TimePoint now) {
  const auto reply = SaMessage::parse(packet.bytes());
  if (!reply) return fabric_.counters.add(Drop::kMadMalformed);
  const auto asked = std::ranges::find_if(
      requests_, [&](const auto& entry) { return answers(*reply, entry.second.message); });
  const PortInfo& port = fabric_.port.info;
  if (asked == requests_.end() ||
      base_lid(packet.peer, port.lmc) != base_lid(port.sm_lid, port.lmc)) {
    return fabric_.counters.add(Drop::kMadUnexpected);
  }
  if (is_from_working_sa(reply->status)) finish(asked->first, reply, now);
}

void SaClient::poll(TimePoint now) {
  if (!timer_.fire(now)) return;
  std::vector<uint64_t> given_up;
  size_t in_flight = 0;
  for (auto& [number, request] : requests_) {
    if (in_flight++ == kWindow) break;
    if (now >= request.deadline &&
        (request.attempts == kAttempts || (request.is_due && !request.is_due()))) {
      if (request.attempts == kAttempts) fabric_.counters.add(Count::kSaTimeouts);
      given_up.push_back(number);
      continue;
    }
    if (now >= request.deadline) transmit(request, now);
    timer_.schedule(request.deadline);
  }
  for (const uint64_t number : given_up) finish(number, std::nullopt, now);
}

// Every attempt has the same transaction ID, so a late reply still counts.
void SaClient::transmit(Request& request, TimePoint now) {
  if (request.attempts > 0) fabric_.counters.add(Count::kSaRetries);
  request.deadline = now + backoff(++request.attempts, kFirstWait, Duration::max());
  const PortInfo& port = fabric_.port.info;
  fabric_.management.send_mad(mad_to(vector_to_sa(port), request.message.encode(), port));
}

void SaClient::finish(uint64_t number, const std::optional<SaMessage>& reply, TimePoint now) {
  const auto found = requests_.find(number);
  if (found == requests_.end()) return;
  const Handler handler = std::move(found->second.handler);
  forget(number);
  handler(reply, now);
}

}  // namespace ipoib
