// The rings between threads.
#include <gtest/gtest.h>
#include <poll.h>

#include <thread>

#include "datapath/base/hash.h"
#include "datapath/os/event_fd.h"
#include "netif/message/message_ring.h"

namespace ipoib {
namespace {

struct Small {
  uint32_t number;
};
struct Large {
  uint64_t number;
  std::array<uint8_t, 300> filler;
};
using TestRing = MessageRing<Small, Large>;

size_t payload_size(uint64_t number) {
  return number % 97 == 0 ? 65600 : hash_combine(1, number) % 200;
}

bool is_woken(const EventFd& wake) {
  pollfd event{wake.descriptor(), POLLIN, 0};
  const bool is_signalled = ::poll(&event, 1, 20'000) == 1;
  wake.clear();
  return is_signalled;
}

TEST(MessageRing, WhatFindsItFullIsRefusedOrWaitsAndKeepsItsOrder) {
  unsigned producer_wakes = 0;
  unsigned consumer_wakes = 0;
  TestRing ring([&] { ++producer_wakes; }, [&] { ++consumer_wakes; });
  uint32_t sent = 0;
  while (ring.try_send(Small{sent})) ++sent;
  ring.send(Large{sent++, {}});
  EXPECT_EQ(ring.backlog(), 1U);
  EXPECT_FALSE(ring.flush());
  EXPECT_EQ(consumer_wakes, 1U);

  uint32_t received = 0;
  const auto check = [&](const auto& message, Bytes /*payload*/) {
    return message.number == received++;
  };
  EXPECT_TRUE(ring.receive(check));
  EXPECT_EQ(received, TestRing::kBudget);
  EXPECT_EQ(producer_wakes, 1U);
  EXPECT_FALSE(ring.try_send(Small{0})) << "it would pass the backlog";
  EXPECT_TRUE(ring.flush());
  while (ring.receive(check)) {
  }
  EXPECT_EQ(received, sent);
  EXPECT_TRUE(ring.empty());
}

TEST(MessageRing, AMessageThatItsHandlerDeclinesComesAgain) {
  TestRing ring([] {}, [] {});
  ring.send(Small{7});
  EXPECT_FALSE(ring.receive([](const auto& /*message*/, Bytes /*payload*/) { return false; }));
  EXPECT_TRUE(
      ring.receive([](const auto& message, Bytes /*payload*/) { return message.number == 7; }));
}

// Each side sleeps until it is woken, so a lost wake-up ends the test.
TEST(MessageRing, TwoThreadsLoseNoMessageAndNoWakeUp) {
  constexpr uint32_t kMessages = 100'000;
  const std::array<EventFd, 2> wakes;
  TestRing ring([&] { wakes[0].signal(); }, [&] { wakes[1].signal(); });
  const std::jthread producer([&] {
    for (uint32_t number = 0; number < kMessages;) {
      const std::vector<uint8_t> payload(payload_size(number), static_cast<uint8_t>(number));
      const bool is_sent = number % 2 == 0 ? ring.try_send(Small{number}, payload)
                                           : ring.try_send(Large{number, {}}, payload);
      if (is_sent) ++number;
      if (!is_sent || number % 50 == 0) ring.flush();
      if (!is_sent && !is_woken(wakes[0])) return;
    }
  });
  uint32_t received = 0;
  size_t damaged = 0;
  const auto check = [&](const auto& message, Bytes payload) {
    const auto intact =
        static_cast<size_t>(std::ranges::count(payload, static_cast<uint8_t>(received)));
    if (message.number != received || intact != payload_size(received)) ++damaged;
    ++received;
    return true;
  };
  while (received < kMessages && (ring.receive(check) || is_woken(wakes[1]))) {
  }
  EXPECT_EQ(received, kMessages);
  EXPECT_EQ(damaged, 0U);
}

}  // namespace
}  // namespace ipoib
