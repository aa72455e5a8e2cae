// A shared-memory fabric's files: making, opening and removing them, and what can go wrong.
#include <deque>
#include <set>

#include "datapath/base/log.h"
#include "datapath/hca/soft/shm/lane.h"
#include "tests/unit/soft/shared_fabric.h"

namespace ipoib::testing {
namespace {

std::string error_from(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

class FabricFiles : public SharedFabric {
 protected:
  std::string refusal() {
    return error_from([this] { fabric_.attach(Guid{9}); });
  }
  bool refusal_says(std::string_view words) { return refusal().find(words) != std::string::npos; }

  // The fabric's directory, and any draft of it.
  size_t directories() const {
    return std::ranges::count_if(
        fs::directory_iterator(fabric_.path().parent_path()),
        [this](const fs::directory_entry& entry) {
          return entry.path().string().starts_with(fabric_.path().string());
        });
  }
};

TEST_F(FabricFiles, AFabricWhoseProcessesWereAllKilledIsTakenOverAndRemoved) {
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

TEST_F(FabricFiles, GarbageInAPeersFilesHarmsNoOtherLane) {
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

TEST_F(FabricFiles, APeerThatRangWhileWeHadNoDescriptorIsHeardLater) {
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

TEST_F(FabricFiles, ALackOfDescriptorsIsCountedReportedAndRetriedOnATimer) {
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

TEST_F(FabricFiles, FilesArePrivateWhateverTheUmaskAndGoWithTheirPorts) {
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

TEST_F(FabricFiles, RefusesADirectoryThatOthersCanEnterOrALink) {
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

TEST_F(FabricFiles, RefusesAnotherLayoutInUseAndReplacesOneThatIsNot) {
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

TEST_F(FabricFiles, RefusesBadNamesAndAZeroGuid) {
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

TEST_F(FabricFiles, RunningOutOfDescriptorsAtAnyStepLeavesNothingBehind) {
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

TEST_F(FabricFiles, ProcessesThatStartTogetherMeetOnOneFabric) {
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

TEST_F(FabricFiles, ArrivalsRacingWithTheLastDepartureNeverSplitIt) {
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
