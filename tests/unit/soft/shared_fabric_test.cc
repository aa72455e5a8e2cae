// The shared-memory fabric with real files and real processes.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <bit>
#include <csignal>
#include <deque>
#include <functional>
#include <set>

#include "datapath/base/error.h"
#include "datapath/base/log.h"
#include "datapath/hca/soft/shm/lane.h"
#include "tests/unit/soft/scratch_fabric.h"
#include "tests/unit/soft/station.h"

namespace ipoib::testing {
namespace {

namespace fs = std::filesystem;
using soft::Passage;
using soft::SeatIndex;

// Runs `body` in a process of its own. A child shares the locks of every medium that is open when
// it is forked, so they last as long as it does.
class Child {
 public:
  explicit Child(const std::function<bool()>& body) : id_(::fork()) {
    IPOIB_CHECK(id_ >= 0);
    if (id_ != 0) return;
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
      ::_exit(body() ? 0 : 1);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "child: %s\n", error.what());
      ::_exit(2);
    }
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { kill(); }

  bool succeeds() { return wait(0) == 0; }
  void wait_until_stopped() { wait(WUNTRACED); }
  void stop() {
    signal(SIGSTOP);
    wait_until_stopped();
  }
  void resume() const { signal(SIGCONT); }
  void kill() {
    signal(SIGKILL);
    wait(0);
  }

 private:
  void signal(int number) const {
    if (id_ != 0) ::kill(id_, number);
  }
  int wait(int options) {
    int status = -1;
    if (id_ != 0 && ::waitpid(id_, &status, options) == id_ && !WIFSTOPPED(status)) id_ = 0;
    return status;
  }

  pid_t id_;
};

class DescriptorLimit : public NonMovable {
 public:
  explicit DescriptorLimit(rlim_t count) {
    IPOIB_CHECK(::getrlimit(RLIMIT_NOFILE, &before_) == 0);
    const rlimit wanted{count, before_.rlim_max};
    is_set_ = ::setrlimit(RLIMIT_NOFILE, &wanted) == 0;
  }
  ~DescriptorLimit() override { ::setrlimit(RLIMIT_NOFILE, &before_); }
  bool is_set() const { return is_set_; }

 private:
  rlimit before_{};
  bool is_set_;
};

// No timer rescues a sleeper, so false means that a wake-up was lost.
bool sleep_until_rung(soft::Medium& medium) {
  medium.flush();
  if (medium.prepare_to_wait(true) && !ScratchFabric::is_readable(medium.descriptor(), 20000)) {
    return false;
  }
  medium.clear_descriptor();
  return true;
}

std::optional<uint32_t> wait_for_frame(soft::Medium& medium) {
  while (medium.peek().empty()) {
    if (!sleep_until_rung(medium)) return std::nullopt;
  }
  const uint32_t number = number_of(medium.peek());
  medium.consume();
  medium.flush();
  return number;
}

// Takes nothing while it waits, so the frames that come must wait too.
bool send_when_there_is_room(soft::Medium& medium, SeatIndex to, uint32_t number, size_t size) {
  Passage passage = Passage::kFull;
  while ((passage = send(medium, to, number, size)) == Passage::kFull) {
    if (!sleep_until_rung(medium)) return false;
  }
  return passage == Passage::kOpen;
}

std::string error_from(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

class SharedFabric : public ::testing::Test {
 protected:
  static constexpr SeatIndex kFirstSeat{0};
  static constexpr SeatIndex kSecondSeat{1};

  // A process at port 2 that sends numbered frames to the first seat for as long as it can.
  std::function<bool()> streamer() {
    return [this] {
      const auto medium = fabric_.attach(Guid{2});
      medium->claim_cm();
      medium->hold(7);
      for (uint32_t number = 0;; ++number) {
        if (!send_when_there_is_room(*medium, kFirstSeat, number, 8 + number * 7919 % 65536))
          return false;
      }
    };
  }

  std::string refusal() {
    return error_from([this] { fabric_.attach(Guid{9}); });
  }
  bool refusal_says(std::string_view words) { return refusal().find(words) != std::string::npos; }

  void overwrite(const std::string& name, size_t offset, Bytes bytes) {
    const FileDescriptor file(::open((fabric_.path() / name).c_str(), O_WRONLY | O_CLOEXEC));
    ASSERT_EQ(::pwrite(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)),
              std::ssize(bytes));
  }

  // The fabric's directory, and any draft of it.
  size_t directories() const {
    return std::ranges::count_if(
        fs::directory_iterator(fabric_.path().parent_path()),
        [this](const fs::directory_entry& entry) {
          return entry.path().string().starts_with(fabric_.path().string());
        });
  }

  ScratchFabric fabric_;
};

TEST_F(SharedFabric, ThreeHundredPortsExchangeUnicastAndABroadcast) {
  constexpr uint32_t kPorts = 300;
  // A port takes four descriptors, and one for each peer.
  const DescriptorLimit limit(4000);
  ASSERT_TRUE(limit.is_set()) << "this test needs a hard limit of 4000 open files";
  const Gid group = mgid_for(kIpv4Broadcast, kDefaultPkey);
  std::deque<Station> stations;
  std::set<Lid> lids;
  for (uint64_t guid = 1; guid <= kPorts; ++guid) {
    stations.emplace_back(fabric_.attach(Guid{guid})).join(group);
    lids.insert(stations.back().lid());
  }
  EXPECT_EQ(lids.size(), kPorts);

  for (uint32_t index = 0; index < kPorts; ++index)
    stations[index].send(stations[(index + 1) % kPorts], index);
  for (uint32_t index = 0; index < kPorts; ++index) {
    ASSERT_EQ(stations[(index + 1) % kPorts].turn(), Numbers{index});
  }
  stations[0].send(group, 1000, 2048);
  for (uint32_t index = 0; index < kPorts; ++index) {
    ASSERT_EQ(stations[index].turn(), Numbers{1000});
  }
  // More peers ring at once than one reading of the doorbell takes.
  ASSERT_EQ(stations[0].adapter->prepare_to_sleep(), kNever);
  for (uint32_t index = 0; index < kPorts; ++index) stations[index].send(stations[0], index);
  Numbers answers;
  for (int turn = 0; turn < 10; ++turn)
    std::ranges::copy(stations[0].turn(), std::back_inserter(answers));
  EXPECT_EQ(std::set(answers.begin(), answers.end()).size(), answers.size());
  // They overrun its ring.
  EXPECT_EQ(answers.size() + stations[0].medium.discards().counts[raw(soft::Discard::kNoBuffer)],
            kPorts);
}

TEST_F(SharedFabric, TwoProcessesWakeEachOtherForEveryFrame) {
  constexpr uint32_t kRounds = 50000;
  const auto medium = fabric_.attach(Guid{1});
  Child child([this] {
    const auto own = fabric_.attach(Guid{2});
    for (uint32_t number = 0; number < kRounds; ++number) {
      send(*own, kFirstSeat, number);
      if (wait_for_frame(*own) != number) return false;
    }
    return true;
  });
  for (uint32_t number = 0; number < kRounds; ++number) {
    ASSERT_EQ(wait_for_frame(*medium), number);
    send(*medium, kSecondSeat, number);
  }
  EXPECT_TRUE(child.succeeds());
}

TEST_F(SharedFabric, ASenderIsWokenEachTimeItsLaneHasRoom) {
  const auto medium = fabric_.attach(Guid{1});
  const Child child(streamer());
  for (uint32_t number = 0; number < 20000; ++number) ASSERT_EQ(wait_for_frame(*medium), number);
}

TEST_F(SharedFabric, AStoppedPeerHoldsUpNobodyAndLosesNothing) {
  const auto medium = fabric_.attach(Guid{1});
  Child child(streamer());
  uint32_t expected = 0;
  for (uint32_t round = 0; round < 30; ++round) {
    for (uint32_t count = 0; count <= round; ++count)
      ASSERT_EQ(wait_for_frame(*medium), expected++);
    child.stop();
    for (const uint32_t number : take_all(*medium)) ASSERT_EQ(number, expected++);

    // It even shares the stopped process's port.
    const auto newcomer = fabric_.attach(Guid{2});
    EXPECT_FALSE(newcomer->claim_cm());
    send(*newcomer, kFirstSeat, round);
    ASSERT_EQ(take_all(*medium), Numbers{round});
    child.resume();
  }
  child.stop();
  fill_lane(*medium, kSecondSeat);
  EXPECT_EQ(put(*medium, kSecondSeat, 0), Passage::kFull) << "it is not taken for dead";
}

TEST_F(SharedFabric, AKilledPeerLeavesWholeFramesAndGivesUpAllThatItHeld) {
  const auto medium = fabric_.attach(Guid{1});
  for (uint32_t round = 0; round < 30; ++round) {
    Child child(streamer());
    uint32_t expected = 0;
    while (expected <= 3 * round) ASSERT_EQ(wait_for_frame(*medium), expected++);
    child.kill();
    for (const uint32_t number : take_all(*medium)) ASSERT_EQ(number, expected++);
    EXPECT_FALSE(medium->is_in_use(medium->subnet().find_port(Guid{2}).value()));
    fill_lane(*medium, kSecondSeat);
    EXPECT_EQ(put(*medium, kSecondSeat, 0), Passage::kNobodyThere);

    const auto heir = fabric_.attach(Guid{2});
    ASSERT_EQ(heir->seat().index, kSecondSeat);
    EXPECT_TRUE(heir->claim_cm());
    EXPECT_TRUE(heir->release(7));
    send(*medium, kSecondSeat, round);
    ASSERT_EQ(take_all(*heir), Numbers{round});
  }
}

// Its peer is a process that has read one frame, and has then been stopped.
class StoppedReader : public SharedFabric {
 protected:
  void SetUp() override {
    ASSERT_EQ(wait_for_frame(*medium_), 0U);
    send(*medium_, kSecondSeat, 0);
    child_.wait_until_stopped();
  }

  // As a daemon does, it wakes only at its deadlines.
  void sleep_for(Duration time) {
    const TimePoint end = now_ + time;
    while (now_ < end) {
      medium_->maintain(now_);
      ASSERT_TRUE(medium_->prepare_to_wait(true));
      ASSERT_GT(medium_->maintenance_deadline(), now_);
      now_ = std::min(medium_->maintenance_deadline(), end);
    }
  }

  void send_three() {
    for (const uint32_t number : {1U, 2U, 3U}) send(*medium_, kSecondSeat, number);
  }

  static uint64_t unrouted(soft::Medium& medium) {
    return medium.discards().counts[raw(soft::Discard::kNoRoute)];
  }

  TimePoint now_{1s};
  std::unique_ptr<soft::Medium> medium_ = fabric_.attach(Guid{1});
  Child child_{[this] {
    const auto medium = fabric_.attach(Guid{2});
    send(*medium, kFirstSeat, 0);
    return wait_for_frame(*medium) == 0U && ::raise(SIGSTOP) == 0;
  }};
};

TEST_F(StoppedReader, WhatIsSentAfterItIsKilledIsCountedWithinASecond) {
  child_.kill();
  sleep_for(1s);
  EXPECT_EQ(medium_->maintenance_deadline(), kNever) << "all was read";
  send_three();
  sleep_for(1s);
  EXPECT_EQ(unrouted(*medium_), 3U);
  EXPECT_EQ(medium_->maintenance_deadline(), kNever);
  EXPECT_EQ(put(*medium_, kSecondSeat, 0), Passage::kNobodyThere);

  const auto heir = fabric_.attach(Guid{2});
  send(*medium_, kSecondSeat, 4);
  EXPECT_EQ(take_all(*heir), Numbers{4});
  EXPECT_EQ(unrouted(*medium_), 3U) << "each counts once";
}

TEST_F(StoppedReader, AFullLaneIsCountedOnlyOnceItIsKilled) {
  const uint32_t sent = fill_lane(*medium_, kSecondSeat);
  sleep_for(5s);
  EXPECT_EQ(unrouted(*medium_), 0U);
  child_.kill();
  sleep_for(1s);
  EXPECT_EQ(unrouted(*medium_), sent);
}

TEST_F(StoppedReader, ItsRingsCountOnlyWhileItLives) {
  constexpr soft::RingTerms kTerms{1, 1};
  overwrite(soft::FabricDirectory::lanes_file(kSecondSeat), sizeof(uint64_t),
            std::bit_cast<std::array<uint8_t, sizeof kTerms>>(kTerms));
  EXPECT_EQ(medium_->ring_of(kSecondSeat, soft::kDatagramRings), kTerms);
  child_.kill();
  EXPECT_EQ(medium_->ring_of(kSecondSeat, soft::kDatagramRings), soft::RingTerms{});
}

TEST_F(StoppedReader, ASenderThatLeavesJustAfterItIsKilledCountsWhatItSent) {
  const auto witness = fabric_.attach(Guid{3});
  child_.kill();
  send_three();
  medium_.reset();
  EXPECT_EQ(unrouted(*witness), 3U);
}

class LaneMemory : public SharedFabric {
 protected:
  size_t held() const {
    struct stat status{};
    const fs::path file = fabric_.path() / soft::FabricDirectory::lanes_file(kFirstSeat);
    IPOIB_CHECK(::stat(file.c_str(), &status) == 0);
    return static_cast<size_t>(status.st_blocks) * 512;
  }

  // Returns how often its deadline woke the sender.
  unsigned sleep_for(Duration time) {
    unsigned wakes = 0;
    for (const TimePoint end = now_ + time;; ++wakes) {
      sender_->maintain(now_);
      while (!sender_->prepare_to_wait(true)) {
      }
      now_ = std::min(sender_->maintenance_deadline(), end);
      if (now_ == end) return wakes;
    }
  }

  void SetUp() override {
    send(*sender_, kSecondSeat, 0);
    ASSERT_EQ(take_all(*receiver_), Numbers{0});
    ASSERT_EQ(sleep_for(1h), 0U) << "a lane of one page sets no timer";
    least_ = held();
    sent_ = fill_lane(*sender_, kSecondSeat);
    ASSERT_GT(held(), soft::kLaneCapacity);
  }

  TimePoint now_{1s};
  std::unique_ptr<soft::Medium> sender_ = fabric_.attach(Guid{1});
  std::unique_ptr<soft::Medium> receiver_ = fabric_.attach(Guid{2});
  size_t least_ = 0;
  uint32_t sent_ = 0;
};

TEST_F(LaneMemory, GoesBackWithinTenIdleSecondsAndThenNothingWakesTheSender) {
  for (int round = 0; round < 2; ++round) {
    ASSERT_EQ(take_all(*receiver_), counting_to(sent_));
    EXPECT_LE(sleep_for(10s + 1ns), 2U);
    EXPECT_EQ(held(), least_);
    EXPECT_EQ(sleep_for(24h), 0U);
    sent_ = fill_lane(*sender_, kSecondSeat);
  }
}

TEST_F(LaneMemory, StaysWhileItHoldsUnreadFrames) {
  sleep_for(1min);
  EXPECT_EQ(take_all(*receiver_), counting_to(sent_));
}

TEST_F(LaneMemory, ShrinksToWhatLightTrafficNeeds) {
  take_all(*receiver_);
  for (uint32_t second = 0; second < 12; ++second) {
    send(*sender_, kSecondSeat, second, 100);
    ASSERT_EQ(take_all(*receiver_), Numbers{second});
    sleep_for(1s);
  }
  EXPECT_EQ(held(), least_);
}

TEST_F(LaneMemory, GoesBackAtOnceWhenTheReceiverLeaves) {
  receiver_.reset();
  sender_->maintain(now_);
  EXPECT_EQ(held(), least_);
}

TEST_F(SharedFabric, AFabricWhoseProcessesWereAllKilledIsTakenOverAndRemoved) {
  Child child([this] {
    const auto medium = fabric_.attach(Guid{1});
    const auto second = fabric_.attach(Guid{2});
    return ::raise(SIGKILL) == 0;
  });
  ASSERT_FALSE(child.succeeds());
  ASSERT_EQ(directories(), 1U);
  fabric_.attach(Guid{3});
  EXPECT_EQ(directories(), 0U);
}

TEST_F(SharedFabric, GarbageInAPeersFilesHarmsNoOtherLane) {
  const auto medium = fabric_.attach(Guid{1});
  const auto broken = fabric_.attach(Guid{2});
  const auto sound = fabric_.attach(Guid{3});
  send(*broken, kFirstSeat, 0);
  take_all(*medium);
  Random random(5);
  std::array<uint64_t, 512> words{};
  for (uint32_t round = 0; round < 2000; ++round) {
    for (uint64_t& word : words) word = random.next() >> random.next() % 64;
    words[0] = medium->seat().incarnation;
    const Bytes garbage(reinterpret_cast<const uint8_t*>(words.data()), sizeof words);
    overwrite(soft::FabricDirectory::lanes_file(kSecondSeat), soft::kLaneFileSpan, garbage);
    const FileDescriptor doorbell(
        ::open((fabric_.path() / "0.bell").c_str(), O_WRONLY | O_CLOEXEC));
    ASSERT_EQ(::write(doorbell.get(), garbage.data() + 8, 16), 16);

    send(*medium, kSecondSeat, round, 1000);
    send(*sound, kFirstSeat, round);
    medium->clear_descriptor();
    unsigned arrivals = 0;
    for (Bytes frame; !(frame = medium->peek()).empty(); medium->consume()) {
      arrivals += frame.size() == 8 && number_of(frame) == round ? 1 : 0;
    }
    ASSERT_EQ(arrivals, 1U);
    medium->flush();
    ASSERT_TRUE(medium->prepare_to_wait(true));
  }
}

TEST_F(SharedFabric, APeerThatRangWhileWeHadNoDescriptorIsHeardLater) {
  const auto medium = fabric_.attach(Guid{1});
  const auto peer = fabric_.attach(Guid{2});
  send(*peer, kFirstSeat, 1);
  {
    const DescriptorLimit none(0);
    ASSERT_EQ(take_all(*medium), Numbers{});
    EXPECT_TRUE(medium->prepare_to_wait(true));
  }
  EXPECT_FALSE(medium->prepare_to_wait(true));
  EXPECT_EQ(take_all(*medium), Numbers{1});
}

TEST_F(SharedFabric, ALackOfDescriptorsIsCountedReportedAndRetriedOnATimer) {
  Station alice(fabric_.attach(Guid{1}));
  Station bob(fabric_.attach(Guid{2}));
  const soft::FabricVisit visit(fabric_.name());
  const auto reported = [&] {
    return visit.health().shortages[0].error(alice.medium.seat().incarnation);
  };
  size_t warnings = 0;
  log::set_sink([&](log::Level, std::string_view) { ++warnings; }, log::Level::kWarning);
  bob.send(alice, 1);
  // UBSan opens a pipe when it first meets each class, so it meets them all before the limit.
  bob.send(bob, 0);
  bob.turn();
  EXPECT_EQ(describe_errno(EMFILE), "Too many open files");

  TimePoint now{};
  {
    const DescriptorLimit none(0);
    for (int second = 0; second < 15; ++second) {
      alice.send(bob, 0);
      alice.turn(now += 1s);
    }
    EXPECT_EQ(alice.adapter->prepare_to_sleep(), now + 100ms);
  }
  EXPECT_EQ(reported(), EMFILE);
  EXPECT_EQ(alice.turn(now + 100ms), Numbers{1});
  EXPECT_EQ(reported(), 0);
  EXPECT_EQ(alice.adapter->prepare_to_sleep(), kNever);
  EXPECT_EQ(visit.health().discards.counts[raw(soft::Discard::kShortage)], 15U);
  EXPECT_EQ(warnings, 2U);
  log::set_sink({}, log::Level::kInfo);
}

TEST_F(SharedFabric, FilesArePrivateWhateverTheUmaskAndGoWithTheirPorts) {
  const mode_t previous = ::umask(0);
  auto first = fabric_.attach(Guid{1});
  auto second = fabric_.attach(Guid{2});
  ::umask(previous);
  const auto names = [this] {
    std::set<std::string> found;
    for (const fs::directory_entry& entry : fs::directory_iterator(fabric_.path())) {
      EXPECT_EQ(entry.status().permissions(), fs::perms{0600}) << entry.path();
      found.insert(entry.path().filename());
    }
    return found;
  };
  EXPECT_EQ(fs::status(fabric_.path()).permissions(), fs::perms{0700});
  EXPECT_EQ(names(),
            (std::set<std::string>{"subnet", "health", "0.bell", "0.lanes", "1.bell", "1.lanes"}));
  first.reset();
  EXPECT_EQ(names(), (std::set<std::string>{"subnet", "health", "1.bell", "1.lanes"}));
  second.reset();
  EXPECT_EQ(directories(), 0U);
}

TEST_F(SharedFabric, RefusesADirectoryThatOthersCanEnterOrALink) {
  fs::create_directory(fabric_.path());
  fs::permissions(fabric_.path(), fs::perms{0750});
  EXPECT_TRUE(refusal_says("is not private to this user")) << refusal();
  EXPECT_TRUE(fs::is_empty(fabric_.path()));

  fs::remove(fabric_.path());
  const ScratchFabric other;
  const auto medium = other.attach(Guid{1});
  fs::create_directory_symlink(other.path(), fabric_.path());
  EXPECT_TRUE(refusal_says("remove it, or choose another fabric name")) << refusal();
}

TEST_F(SharedFabric, RefusesAnotherLayoutInUseAndReplacesOneThatIsNot) {
  Child child([this] {
    const auto medium = fabric_.attach(Guid{1});
    return ::raise(SIGSTOP) == 0;
  });
  child.wait_until_stopped();
  overwrite("subnet", 0, std::array<uint8_t, 1>{0x7f});
  EXPECT_TRUE(refusal_says("in use by another version of this program; stop its daemons"))
      << refusal();
  EXPECT_TRUE(fs::exists(fabric_.path() / "0.lanes"));
  child.kill();
  EXPECT_EQ(refusal(), "no error");
  EXPECT_EQ(directories(), 0U);
}

TEST_F(SharedFabric, RefusesBadNamesAndAZeroGuid) {
  for (const std::string& name :
       std::vector<std::string>{"", "a/b", "a b", "a+b", std::string(65, 'a')}) {
    EXPECT_EQ(error_from([&] { soft::open_shared_medium(name, Guid{1}); }),
              "'" + name +
                  "' cannot name a soft fabric; use 1 to 64 letters, digits, dots, dashes and "
                  "underscores");
  }
  EXPECT_EQ(error_from([this] { fabric_.attach(Guid{0}); }), "a port's GUID cannot be zero");
  EXPECT_EQ(directories(), 0U);
}

TEST_F(SharedFabric, RunningOutOfDescriptorsAtAnyStepLeavesNothingBehind) {
  // UBSan opens a pipe when it first meets each class, so it meets them all before the limit.
  ASSERT_EQ(refusal(), "no error");
  ASSERT_EQ(error_from([] { throw_system_error(EMFILE, "go on"); }),
            "cannot go on: Too many open files; raise the limit on open files");

  const int lowest_free = FileDescriptor(::dup(STDERR_FILENO)).get();
  std::string error;
  for (int spare = 0; error != "no error"; ++spare) {
    ASSERT_LT(spare, 20);
    {
      const DescriptorLimit limit(lowest_free + spare);
      error = refusal();
    }
    EXPECT_TRUE(error == "no error" || error.find("Too many open files") != std::string::npos)
        << error;
    EXPECT_EQ(directories(), 0U) << spare << ": " << error;
  }
}

TEST_F(SharedFabric, ProcessesThatStartTogetherMeetOnOneFabric) {
  constexpr uint64_t kChildren = 8;
  for (int round = 0; round < 20; ++round) {
    std::deque<Child> children;
    for (uint64_t guid = 1; guid <= kChildren; ++guid) {
      children.emplace_back([this, guid] {
        ::raise(SIGSTOP);
        // Each greets those who came before it, and answers those who come after.
        const auto medium = fabric_.attach(Guid{guid});
        const uint16_t own = raw(medium->seat().index);
        std::set<uint32_t> heard = {own};
        for (uint16_t seat = 0; seat < kChildren; ++seat) send(*medium, SeatIndex{seat}, own);
        while (heard.size() < kChildren) {
          const uint32_t seat = wait_for_frame(*medium).value();
          if (heard.insert(seat).second) send(*medium, SeatIndex{static_cast<uint16_t>(seat)}, own);
        }
        return ::raise(SIGSTOP) == 0;
      });
    }
    for (int stage = 0; stage < 2; ++stage) {
      for (Child& child : children) child.wait_until_stopped();
      for (const Child& child : children) child.resume();
    }
    for (Child& child : children) ASSERT_TRUE(child.succeeds());
    ASSERT_EQ(directories(), 0U);
  }
}

TEST_F(SharedFabric, ArrivalsRacingWithTheLastDepartureNeverSplitIt) {
  std::deque<Child> children;
  for (uint64_t guid = 1; guid <= 4; ++guid) {
    children.emplace_back([this, guid] {
      for (uint32_t round = 0; round < 300; ++round) {
        const auto first = fabric_.attach(Guid{guid});
        const auto second = fabric_.attach(Guid{guid + 100});
        send(*first, second->seat().index, round);
        if (take_all(*second) != Numbers{round}) return false;
      }
      return true;
    });
  }
  for (Child& child : children) EXPECT_TRUE(child.succeeds());
  EXPECT_EQ(directories(), 0U);
}

}  // namespace
}  // namespace ipoib::testing
