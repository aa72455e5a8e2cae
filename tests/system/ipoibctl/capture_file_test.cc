// Only the user who runs `ipoibctl capture` can read it, whatever was at its path before.
#include <sys/stat.h>

#include <filesystem>
#include <fstream>

#include "tests/system/fixture.h"

namespace ipoib::lab {
namespace {

namespace fs = std::filesystem;

// By the magic number of pcap with nanoseconds.
bool is_capture(const std::string& bytes) {
  uint32_t magic = 0;
  bytes.copy(reinterpret_cast<char*>(&magic), sizeof magic);
  return magic == 0xa1b23c4d;
}

testing::AssertionResult is_private_capture(const std::string& path) {
  struct stat status{};
  ::lstat(path.c_str(), &status);
  if (status.st_uid == 0 && status.st_mode == (S_IFREG | 0600) && is_capture(read_file(path))) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << fmt::format("user {}, mode {:o}", status.st_uid, status.st_mode);
}

void give_away(const std::string& path) { ASSERT_EQ(::lchown(path.c_str(), kNobody, kNobody), 0); }

class CaptureFile : public SystemTest {
 protected:
  CaptureFile() {
    ::unsetenv("SUDO_UID");
    std::ofstream(other) << "old";
  }

  // `target` may be any words of bash.
  Result capture(const std::string& target, const std::string& variables = "") const {
    const Process traffic(split("ping -q -b -i 0.02 192.0.2.255"), {a.name()});
    return run(
        {"bash", "-c", fmt::format("{} {} capture ib0 -c 1 -w {}", variables, ipoibctl(), target)},
        {a.name()});
  }

  const Interface& interface = lab.start(a);
  const std::string file = lab.scratch() + "/ib0.pcap";
  const std::string other = lab.scratch() + "/other";
};

TEST_F(CaptureFile, AnOldFilesOwnerReadersAndOtherNamesGetNothing) {
  fs::create_hard_link(other, file);
  give_away(file);
  std::ifstream reader(file);
  ASSERT_EQ(capture(file).status, 0);
  EXPECT_TRUE(is_private_capture(file));
  EXPECT_EQ(read_file(other), "old");
  EXPECT_EQ(std::string(std::istreambuf_iterator<char>(reader), {}), "old");
}

TEST_F(CaptureFile, OnlyOurOwnSymbolicLinkIsFollowed) {
  fs::create_symlink("other", file);
  give_away(file);
  EXPECT_TRUE(refused(capture(file), 2, "belongs to user 65534"));
  EXPECT_EQ(read_file(other), "old");

  fs::remove(file);
  fs::create_symlink("other", file);
  ASSERT_EQ(capture(file).status, 0);
  EXPECT_TRUE(fs::is_symlink(file));
  EXPECT_TRUE(is_private_capture(other));

  fs::remove(other);
  fs::create_symlink(file, other);
  EXPECT_TRUE(refused(capture(file), 2, "Too many levels"));
}

TEST_F(CaptureFile, AFifoMustBeOursOrThatOfTheUserBehindSudo) {
  ASSERT_EQ(::mkfifo(file.c_str(), 0600), 0);
  Process reader({"cat", file});
  EXPECT_EQ(capture(file).status, 0);
  EXPECT_TRUE(is_capture(reader.wait().out));

  give_away(file);
  Process stranger({"cat", file}, {"", kNobody});
  ASSERT_TRUE(refused(capture(file), 2, "belongs to user 65534"));
  EXPECT_EQ(capture(file, "SUDO_UID=65534").status, 0);
  EXPECT_TRUE(is_capture(stranger.wait().out));
}

TEST_F(CaptureFile, WhatTheShellHasOpenedIsWrittenTo) {
  for (const char* target : {"/dev/stdout", "/dev/stdout | cat", ">(cat); wait $!"}) {
    EXPECT_TRUE(is_capture(capture(target).out)) << target;
  }
}

}  // namespace
}  // namespace ipoib::lab
