// The share of the daemon's time that unprivileged clients get.
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "tools/control/server.h"

namespace ipoib::control {
namespace {

constexpr uid_t kNobody = 65534;

class ReadersShare : public ::testing::Test {
 protected:
  void SetUp() override {
    if (::geteuid() != 0) GTEST_SKIP() << "only root can connect as another user";
    ASSERT_NE(::mkdtemp(directory.data()), nullptr);
    std::filesystem::permissions(directory, std::filesystem::perms(0755));
    ::setenv("IPOIB_RUNTIME_DIR", directory.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
    server.follow(place);
  }
  void TearDown() override {
    server.stop_listening();
    std::filesystem::remove_all(directory);
    ::unsetenv("IPOIB_RUNTIME_DIR");  // NOLINT(concurrency-mt-unsafe)
  }

  void ask(uid_t user, const std::string& command) {
    const sockaddr_un address = socket_address(0, place);
    const int client = clients.emplace_back(::socket(AF_UNIX, SOCK_STREAM, 0)).get();
    ASSERT_EQ(::seteuid(user), 0);
    const int result =
        ::connect(client, reinterpret_cast<const sockaddr*>(&address), sizeof address);
    ASSERT_EQ(::seteuid(0), 0);
    ASSERT_EQ(result, 0);
    ASSERT_GT(::write(client, (command + '\n').c_str(), command.size() + 1), 0);
    // One turn accepts it, and the next reads it.
    server.poll(clock_now());
    server.poll(clock_now());
  }

  std::string directory = "/tmp/ipoib-test-XXXXXX";
  InterfacePlace place = [] {
    InterfacePlace named;
    named.name = "ib0";
    return named;
  }();
  std::vector<std::string> answered;
  Server server{[this](std::string_view command, bool /*may_change*/) {
    // Three times the part of one second that readers may use at once.
    if (command == "slow") std::this_thread::sleep_for(3 * 1000ms / Server::kReadersShare);
    answered.emplace_back(command);
    return Answer("{}");
  }};
  std::vector<FileDescriptor> clients;
};

TEST_F(ReadersShare, OnceItIsSpentRootGoesFirstAndReadersFollowInOrder) {
  ask(kNobody, "slow");
  ask(kNobody, "second");
  ask(kNobody, "third");
  ask(0, "root");
  EXPECT_EQ(answered, (std::vector<std::string>{"slow", "root"}));

  std::this_thread::sleep_until(server.next_deadline());
  for (const TimePoint limit = clock_now() + 5s; answered.size() < 4 && clock_now() < limit;) {
    server.poll(clock_now());
  }
  EXPECT_EQ(answered, (std::vector<std::string>{"slow", "root", "second", "third"}));
}

TEST_F(ReadersShare, RootsRequestsDoNotSpendIt) {
  ask(0, "slow");
  ask(kNobody, "reader");
  EXPECT_EQ(answered, (std::vector<std::string>{"slow", "reader"}));
}

}  // namespace
}  // namespace ipoib::control
