// Requests to the subnet administrator, with retries. Every request ends, in a reply or in a
// timeout. Its users have one request an entry, so their tables bound this one.
#pragma once

#include <functional>
#include <map>

#include "cm/address_vectors.h"
#include "cm/local_port.h"

namespace ipoib {

class SaClient {
 public:
  // Later requests wait their turn, so that a busy SA is not buried.
  static constexpr size_t kWindow = 64;
  // The waits are 0.25, 0.5, 1 and 2 s.
  static constexpr unsigned kAttempts = 4;
  static constexpr Duration kFirstWait = 250ms;

  // Given nothing if the SA never answered. It may start and drop queries.
  using Handler = std::function<void(const std::optional<SaMessage>& reply, TimePoint now)>;

  // Dropping it cancels the request.
  class Query {
   public:
    Query() = default;
    bool is_pending() const { return client_ && client_->requests_.contains(number()); }

   private:
    friend class SaClient;
    struct Cancel {
      uint64_t number;
      void operator()(SaClient* client) const { client->forget(number); }
    };
    Query(SaClient* client, uint64_t number) : client_(client, Cancel{number}) {}
    uint64_t number() const { return client_.get_deleter().number; }

    std::unique_ptr<SaClient, Cancel> client_{nullptr, Cancel{0}};
  };

  SaClient(FabricContext& fabric, uint64_t seed);

  // If `is_due` is false before any attempt, the request ends as though unanswered.
  [[nodiscard]] Query ask(const SaMessage& request, Handler handler,
                          std::function<bool()> is_due = {});
  // Sends what is in flight again at once, to a subnet manager that has just appeared.
  void hurry();

  void receive(const MadPacket& packet, TimePoint now);
  void poll(TimePoint now);
  TimePoint next_deadline() const { return timer_.deadline(); }

 private:
  struct Request {
    SaMessage message;
    Handler handler;
    std::function<bool()> is_due;
    unsigned attempts = 0;
    TimePoint deadline = kAtOnce;
  };

  void forget(uint64_t number);
  void transmit(Request& request, TimePoint now);
  void finish(uint64_t number, const std::optional<SaMessage>& reply, TimePoint now);

  FabricContext& fabric_;
  // In order of asking. The first kWindow are in flight.
  std::map<uint64_t, Request> requests_;
  uint64_t next_number_;
  Timer timer_;
};

}  // namespace ipoib
