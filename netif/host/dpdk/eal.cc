#include "netif/host/dpdk/eal.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_log.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <iterator>
#include <mutex>
#include <sstream>

#include "datapath/base/log.h"
#include "datapath/base/time.h"
#include "netif/host/dpdk/secrets.h"

namespace ipoib::dpdk {
namespace {

using Words = std::vector<std::string>;

// The first say what went wrong, and the rest who passed that on.
constexpr size_t kMaxComplaints = 2;
constexpr Duration kRepeatPause = 10s;

// Any of DPDK's threads may write here, even while the process ends, so it is never destroyed.
struct Transcript {
  enum class Phase { kStarting, kRunning, kEnded };

  void add(std::string_view text, bool is_complaint) {
    const std::scoped_lock lock(mutex);
    text = text.substr(0, text.find_last_not_of(".\n ") + 1);
    if (text.empty() || phase == Phase::kEnded) return;
    const std::string line = printable_without_secrets(text);
    if (is_complaint && phase == Phase::kRunning) return warn(line);
    log::debug("DPDK: {}", line);
    if (is_complaint && complaints.size() < kMaxComplaints) complaints.push_back(line);
  }

  // DPDK complains of each client that is refused, and any user can cause that.
  void warn(const std::string& line) {
    const TimePoint now = std::chrono::steady_clock::now();
    if (line == last_warning && now < repeat_at) return;
    last_warning = line;
    repeat_at = now + kRepeatPause;
    log::warning("DPDK: {}", line);
  }

  void enter(Phase next) {
    const std::scoped_lock lock(mutex);
    phase = next;
  }

  Words take_complaints() {
    const std::scoped_lock lock(mutex);
    return std::exchange(complaints, {});
  }

  std::mutex mutex;
  Phase phase = Phase::kStarting;
  Words complaints;
  std::string last_warning;
  TimePoint repeat_at{};
};

Transcript& transcript() {
  static auto* const only = new Transcript;
  return *only;
}

enum class Channel { kLog, kErrors, kOutput };

template <Channel From>
FILE* open_stream() {
  const auto write = [](void* /*cookie*/, const char* text, size_t size) noexcept {
    if (From != Channel::kOutput) {
      transcript().add({text, size},
                       From == Channel::kErrors || rte_log_cur_msg_loglevel() <= int{RTE_LOG_ERR});
    }
    return static_cast<ssize_t>(size);
  };
  FILE* stream = ::fopencookie(nullptr, "w", {nullptr, write, nullptr, nullptr});
  if (stream == nullptr) throw_system_error(errno, "take DPDK's log");
  ::setlinebuf(stream);
  return stream;
}

// The EAL prints pages of usage when it dislikes an argument, and getopt prints why.
class StreamDiversion {
 public:
  StreamDiversion()
      : output_(std::exchange(stdout, open_stream<Channel::kOutput>())),
        errors_(std::exchange(stderr, open_stream<Channel::kErrors>())) {}
  StreamDiversion(const StreamDiversion&) = delete;
  StreamDiversion& operator=(const StreamDiversion&) = delete;
  ~StreamDiversion() {
    std::fclose(std::exchange(stdout, output_));
    std::fclose(std::exchange(stderr, errors_));
  }

 private:
  FILE* output_;
  FILE* errors_;
};

// One lcore, on all of the thread's CPUs. By default the EAL would pin the thread to the first,
// and start another on each of the rest.
std::string unpinned_lcore() {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
    throw_system_error(errno, "find our CPUs", "name one in --eal with -l");
  }
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  return fmt::format("--lcores=0@({})", fmt::join(cpus, ","));
}

// DPDK keeps its shared state and its own sockets under this directory, whoever has made it.
void require_private_runtime_directory() {
  const char* base = ::secure_getenv("RUNTIME_DIRECTORY");
  if (base == nullptr) base = ::getuid() == 0 ? "/var/run" : ::secure_getenv("XDG_RUNTIME_DIR");
  const std::string path = fmt::format("{}/dpdk", base != nullptr ? base : "/tmp");
  constexpr std::string_view kRemedy = "set RUNTIME_DIRECTORY to a directory of your own";
  struct stat status{};
  if ((::mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) ||
      ::lstat(path.c_str(), &status) != 0) {
    const int error = errno;
    throw_system_error(error, "create " + printable(path), kRemedy);
  }
  if (status.st_uid != ::geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    throw Error(
        fmt::format("other users can write DPDK's directory {}; {}", printable(path), kRemedy));
  }
}

Words with_defaults(const Words& given) {
  const auto mentions = [&](std::initializer_list<std::string_view> options) {
    return std::ranges::any_of(given, [&](const std::string& word) {
      return std::ranges::any_of(options, [&](auto option) { return word.starts_with(option); });
    });
  };
  // The EAL would end the process, with nothing said.
  if (mentions({"-h", "--help"})) {
    throw Error("--eal cannot ask for help; try dpdk-testpmd --help", ExitCode::kUsage);
  }
  Words words = {"ipoibd"};
  if (!mentions({"--huge-", "--in-memory", "--socket-mem", "--single-file-segments"})) {
    words.emplace_back("--no-huge");
    if (!mentions({"-m"})) words.emplace_back("-m128");
  }
  if (!mentions({"-a", "--allow", "-b", "--block"})) words.emplace_back("--no-pci");
  if (!mentions({"--file-prefix"})) words.emplace_back("--no-shconf");
  if (!mentions({"--telemetry"})) words.emplace_back("--no-telemetry");
  if (!mentions({"-l", "-c", "--lcores"})) words.push_back(unpinned_lcore());
  words.insert(words.end(), given.begin(), given.end());
  return words;
}

}  // namespace

Eal::Eal(const std::string& arguments) {
  std::istringstream text(arguments);
  // The EAL keeps pointers into these.
  static Words words;
  words = with_defaults({std::istream_iterator<std::string>(text), {}});
  if (std::ranges::count(words, "--no-shconf") == 0 ||
      std::ranges::count(words, "--no-telemetry") == 0) {
    require_private_runtime_directory();
  }
  // Drivers make sockets and pcap files with every permission that the umask leaves, at any time.
  ::umask(S_IRWXG | S_IRWXO);
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });

  rte_openlog_stream(open_stream<Channel::kLog>());
  const StreamDiversion diversion;
  const int taken = rte_eal_init(static_cast<int>(words.size()), pointers.data());
  if (taken < 0) {
    throw_dpdk_error(rte_errno, "start DPDK", "check --eal",
                     rte_errno == EINVAL ? ExitCode::kUsage : ExitCode::kOperation);
  }
  if (static_cast<size_t>(taken) + 1 < words.size()) {
    throw Error(fmt::format("'{}' in --eal is no option of DPDK's; leave it out",
                            printable_without_secrets(pointers[taken + 1])),
                ExitCode::kUsage);
  }
  forget_complaints();
}

Eal::~Eal() { transcript().enter(Transcript::Phase::kEnded); }

void Eal::start_logging() { transcript().enter(Transcript::Phase::kRunning); }

void forget_complaints() { transcript().take_complaints(); }

void throw_dpdk_error(int error_number, std::string_view action, std::string_view remedy,
                      ExitCode blame) {
  Words reasons = transcript().take_complaints();
  if (reasons.empty()) reasons.emplace_back(rte_strerror(error_number));
  throw Error(fmt::format("cannot {}: {}; {}", action, fmt::join(reasons, ", "), remedy), blame);
}

}  // namespace ipoib::dpdk
