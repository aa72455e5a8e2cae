// Matchers for what a step finds.
#pragma once

#include <gmock/gmock.h>

#include "tools/ipoibctl/doctor/step.h"

namespace ipoib::doctor {

inline void PrintTo(const Finding& finding, std::ostream* out) {
  *out << static_cast<int>(finding.status) << ": " << finding.detail << " | " << finding.remedy;
}

inline testing::Matcher<Finding> finds(Finding::Status status, const std::string& detail,
                                       const std::string& remedy = "") {
  return testing::FieldsAre(status, testing::HasSubstr(detail), testing::HasSubstr(remedy));
}
inline auto passes(const std::string& detail) { return finds(Finding::Status::kOk, detail); }
inline auto skips(const std::string& why) { return finds(Finding::Status::kSkipped, why); }
inline auto fails(const std::string& cause, const std::string& remedy) {
  return finds(Finding::Status::kFailed, cause, remedy);
}

}  // namespace ipoib::doctor
