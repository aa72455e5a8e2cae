// One step on the way from privileges to a peer's MTU, and what the doctor finds there.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace ipoib::verbs {
struct PortDescription;
}

namespace ipoib::doctor {

struct Finding {
  enum class Status { kOk, kSkipped, kFailed };

  Status status = Status::kOk;
  std::string detail;
  // For a failure.
  std::string remedy{};
};

inline Finding ok(std::string detail) { return {Finding::Status::kOk, std::move(detail)}; }
inline Finding skipped(std::string why) { return {Finding::Status::kSkipped, std::move(why)}; }
inline Finding failed(std::string cause, std::string remedy) {
  return {Finding::Status::kFailed, std::move(cause), std::move(remedy)};
}
// For a message of ours, which is "cause; remedy".
Finding failed_with(std::string_view message, std::string remedy_if_none);

// For a detail that lists things.
inline void add_to_list(std::string& list, const std::string& item) {
  list += (list.empty() ? "" : ", ") + item;
}

struct Step {
  std::string_view name;
  // It may rely on the steps before it, and may throw Error.
  std::function<Finding()> check;
};

using Steps = std::vector<Step>;

// Whether this user could start a daemon on a real adapter.
using PortLister = std::vector<verbs::PortDescription> (*)();
Steps machine_steps(PortLister list_ports);
// Of a running daemon, or with none of one that this process would start.
Finding check_memlock(std::optional<pid_t> daemon);
// A failure, if /dev/shm is full or a daemon on that soft fabric of this user's lacks something.
std::optional<Finding> find_shortage(const std::optional<std::string>& own_fabric);

}  // namespace ipoib::doctor
