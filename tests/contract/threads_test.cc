// A port whose adapters run on threads of their own, apart from its management port.
#include <atomic>
#include <thread>

#include "datapath/os/clock.h"
#include "datapath/os/event_fd.h"
#include "tests/contract/contract.h"

namespace ipoib::contract {
namespace {

// Every thread sleeps this long unless it is woken, so a lost wake-up fails the test.
constexpr Duration kTimeLimit = 30s;

// Readable for good once its event is signalled.
class Wakeup final : public EventSource {
 public:
  void advance(TimePoint /*now*/) override {}
  std::optional<AdapterEvent> next_event() override { return std::nullopt; }
  TimePoint prepare_to_sleep() override { return kNever; }
  int descriptor() const override { return event.descriptor(); }
  void clear_descriptor() override {}

  EventFd event;
};

class AdapterThreads {
 public:
  explicit AdapterThreads(const Port& port) {
    for (const auto& adapter : port.adapters) {
      threads_.emplace_back([this, &adapter] {
        while (!is_stopping_) {
          adapter->advance(clock_now());
          sleep_on({adapter.get(), &stop_}, clock_now() + kTimeLimit);
        }
      });
    }
  }
  ~AdapterThreads() {
    is_stopping_ = true;
    stop_.event.signal();
  }

 private:
  std::atomic<bool> is_stopping_ = false;
  Wakeup stop_;
  std::vector<std::jthread> threads_;
};

std::optional<MadPacket> await_mad(ManagementPort& management) {
  for (const TimePoint limit = clock_now() + kTimeLimit; clock_now() < limit;) {
    management.advance(clock_now());
    if (const auto packet = management.receive_mad()) return packet;
    sleep_on({&management}, limit);
  }
  return std::nullopt;
}

TEST_P(Contract, EveryAdapterCanUseAPathThatTheManagementPortGave) {
  const Port port = GetParam().open(0, 3);
  std::optional<MadPacket> answer;
  {
    const AdapterThreads threads(port);
    const SaMessage query = path_query(a.port.gid, b.port.gid, kDefaultPkey, 0);
    port.management->send_mad(mad_to(vector_to_sa(a.port), query.encode(), a.port));
    answer = await_mad(*port.management);
  }
  const SaMessage reply = SaMessage::parse(answer.value().bytes()).value();
  ASSERT_EQ(reply.status, SaStatus::kSuccess);
  const auto& record = std::get<PathRecord>(reply.record);
  for (const auto& adapter : port.adapters) {
    EXPECT_TRUE(adapter->create_address_handle(vector_for(record, a.port)));
  }
}

TEST_P(Contract, AnAdapterWakesItsThreadWhenItCanMakeAHandle) {
  const AddressVector vector = a.vector_to(b);
  const TimePoint limit = clock_now() + kTimeLimit;
  while (!a.adapter->create_address_handle(vector) && clock_now() < limit) {
    sleep_on({a.adapter.get()}, limit);
  }
  EXPECT_LT(clock_now(), limit);
}

TEST_P(Contract, CmDatagramsPassWhileTheAdaptersRunOnOtherThreads) {
  SKIP_WITHOUT(Ability::kCmDatagrams);
  const std::array ports{GetParam().open(0, 2), GetParam().open(1, 2)};
  const std::array vectors{b.vector_to(a), a.vector_to(b)};
  for (const Port& port : ports) ASSERT_TRUE(port.management->claim_connection_management());
  const std::array threads{AdapterThreads(ports[0]), AdapterThreads(ports[1])};
  for (uint32_t id = 0; id < 500; ++id) {
    const size_t to = id % 2;
    const CmMessage message{.kind = CmKind::kReadyToUse, .transaction = id, .local_id = id};
    ports[1 - to].management->send_mad(
        mad_to(vectors[to], message.encode(), (to == 0 ? b : a).port));
    const MadPacket packet = await_mad(*ports[to].management).value();
    ASSERT_EQ(CmMessage::parse(packet.bytes()).value().local_id, id);
  }
}

}  // namespace
}  // namespace ipoib::contract
