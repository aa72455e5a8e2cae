// The shared-memory fabric with real files and real processes.
#pragma once

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <functional>

#include "datapath/base/error.h"
#include "tests/unit/soft/scratch_fabric.h"
#include "tests/unit/soft/station.h"

namespace ipoib::testing {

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
inline bool sleep_until_rung(soft::Medium& medium) {
  medium.flush();
  if (medium.prepare_to_wait(true) && !ScratchFabric::is_readable(medium.descriptor(), 20000)) {
    return false;
  }
  medium.clear_descriptor();
  return true;
}

inline std::optional<uint32_t> wait_for_frame(soft::Medium& medium) {
  while (medium.peek().empty()) {
    if (!sleep_until_rung(medium)) return std::nullopt;
  }
  const uint32_t number = number_of(medium.peek());
  medium.consume();
  medium.flush();
  return number;
}

// Takes nothing while it waits, so the frames that come must wait too.
inline bool send_when_there_is_room(soft::Medium& medium, SeatIndex to, uint32_t number,
                                    size_t size) {
  Passage passage = Passage::kFull;
  while ((passage = send(medium, to, number, size)) == Passage::kFull) {
    if (!sleep_until_rung(medium)) return false;
  }
  return passage == Passage::kOpen;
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

  void overwrite(const std::string& name, size_t offset, Bytes bytes) {
    const FileDescriptor file(::open((fabric_.path() / name).c_str(), O_WRONLY | O_CLOEXEC));
    ASSERT_EQ(::pwrite(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)),
              std::ssize(bytes));
  }

  ScratchFabric fabric_;
};

}  // namespace ipoib::testing
