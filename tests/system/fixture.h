// A test with a lab. It fails if a daemon does not stop cleanly, and prints their logs if it fails.
#pragma once

#include <fmt/format.h>
#include <gtest/gtest.h>
#include <sys/utsname.h>

#include <cstring>

#include "tests/system/lab/lab.h"
#include "tests/system/lab/sockets.h"

namespace ipoib::lab {

class SystemTest : public testing::Test {
 protected:
  void TearDown() override {
    if (HasFailure()) std::fputs(lab.describe().c_str(), stdout);
    EXPECT_EQ(lab.stop_daemons(), Words{});
  }

  Lab lab;
  Host& a = lab.add_host();
  Host& b = lab.add_host();
};

// Its parameter is the mode.
class ModeTest : public SystemTest, public testing::WithParamInterface<std::string> {
 public:
  static auto modes() { return testing::Values("datagram", "connected"); }
  static std::string name(const testing::TestParamInfo<std::string>& mode) { return mode.param; }

 protected:
  static bool is_connected() { return GetParam() == "connected"; }
  static size_t mtu() { return is_connected() ? 65520 : 2044; }
  static std::string mode_option() { return " --mode " + GetParam(); }

  Interface& start(const Host& host, const std::string& options = "") {
    return lab.start(host, options + mode_option());
  }
};

// A failure as users must see it: that status, and one line that holds `words`.
inline testing::AssertionResult refused(const Result& result, int status, std::string_view words) {
  if (result.status == status && result.out.empty() && result.err.starts_with("ipoib") &&
      result.err.find('\n') == result.err.size() - 1 && contains(result.err, words)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "status " << result.status << ", output '" << result.out
                                     << "', errors '" << result.err << "'";
}

inline bool kernel_is_at_least(const char* release) {
  utsname system{};
  ::uname(&system);
  return ::strverscmp(system.release, release) >= 0;
}

inline bool carries_tcp(const Host& from, const Host& to, const std::string& address,
                        size_t size = size_t{1} << 20U) {
  const std::string data = pattern(size);
  return transfer(from.name(), to.name(), address, data) == data;
}

inline std::string link_local_of(const Host& host, const std::string& interface = "ib0") {
  Words words;
  eventually([&] {
    words = split(host.ip("-6 -brief address show scope link -tentative dev " + interface));
    return words.size() > 2;
  });
  return words.at(2).substr(0, words[2].find('/'));
}

}  // namespace ipoib::lab
