// A test that runs `ipoibctl doctor` on host `a`.
#pragma once

#include "tests/system/bridged.h"

namespace ipoib::lab {

class DoctorTest : public Bridged {
 protected:
  // The last step that it took, which must agree with its exit status.
  static Json verdict(const Result& result) {
    const Json steps = Json::parse(result.out);
    const auto failures = std::ranges::count(
        steps, "failed", [](const Json& step) { return step.at("status").get<std::string>(); });
    EXPECT_EQ(failures, steps.back().at("status") == "failed" ? 1 : 0) << result.out;
    EXPECT_EQ(result.status, failures == 0 ? 0 : 2) << result.err;
    return steps.back();
  }
  Json examine(const std::string& words) const { return verdict(a.ctl("-j doctor " + words)); }

  static testing::AssertionResult fails_at(const Json& last, const std::string& step,
                                           const std::string& detail) {
    if (last.at("status") == "failed" && last.at("step") == step &&
        contains(last.at("detail").get<std::string>(), detail) &&
        !last.at("remedy").get<std::string>().empty()) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << last.dump();
  }

  void mend(const Json& last) const {
    Words line = split(last.at("remedy"));
    if (line.at(0) == "ipoibctl") line[0] = ipoibctl();
    must_run(line, {a.name()});
  }

  bool is_well(const std::string& words) const {
    return eventually([&] { return examine(words).at("status") == "ok"; });
  }

  // `send` is called again and again for as long as the doctor runs.
  Json examine_during(const std::string& words, const std::function<void()>& send) const {
    Process doctor(split(ipoibctl() + " -j doctor " + words), {a.name()});
    eventually([&] {
      send();
      return doctor.has_ended();
    });
    return verdict(doctor.wait());
  }

  // One step's status and detail, from a run in which none may fail.
  std::string found_at(const std::string& step, const std::string& words) const {
    Result result;
    EXPECT_TRUE(eventually([&] { return (result = a.ctl("-j doctor " + words)).status == 0; }))
        << result.out << result.err;
    for (const Json& row : Json::parse(result.out)) {
      if (row.at("step") != step) continue;
      return row.at("status").get<std::string>() + ": " + row.at("detail").get<std::string>();
    }
    return "no such step";
  }
};

}  // namespace ipoib::lab
