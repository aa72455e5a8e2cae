#include <csignal>
#include <cstdio>

#include "tests/sim/simulation.h"
#include "tools/command_line.h"

namespace ipoib::sim {
namespace {

// Made ready beforehand, since a signal handler may not format.
std::array<char, 100> last_words;

extern "C" void name_the_seed(int signal) {
  std::ignore = ::write(STDERR_FILENO, last_words.data(), std::strlen(last_words.data()));
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

int run(int count, const char* const* arguments) {
  CLI::App app("Runs the engine through faults drawn from a seed, on virtual time.", "simulate");
  Run run;
  uint64_t seeds = 1;
  size_t hosts = 0;
  app.add_option("--seed", run.seed, "The first seed (default 0)");
  app.add_option("--seeds", seeds, "How many seeds to run (default 1)");
  app.add_option("--hosts", hosts, "Default: the seed decides")
      ->check(CLI::Range(kFewestHosts, kMostHosts));
  app.add_flag("--trace", run.is_traced, "Print each step, and the links' logs");
  if (!parse_command_line(app, count, arguments)) return 0;
  if (hosts != 0) run.hosts = hosts;
  for (const int signal : {SIGABRT, SIGSEGV}) std::signal(signal, name_the_seed);

  uint64_t failures = 0;
  uint64_t messages = 0;
  for (uint64_t done = 0; done < seeds; ++done, ++run.seed) {
    *fmt::format_to_n(last_words.data(), last_words.size() - 1, "seed {} crashed\n", run.seed).out =
        '\0';
    const Outcome outcome = simulate(run);
    messages += outcome.messages;
    if (outcome.failure.empty()) continue;
    ++failures;
    fmt::print("{}\n", outcome.failure);
    std::fflush(stdout);
  }
  fmt::print("{} seeds, {} messages, {} failed\n", seeds, messages, failures);
  return failures == 0 ? 0 : 2;
}

}  // namespace
}  // namespace ipoib::sim

int main(int count, char** arguments) {
  try {
    return ipoib::sim::run(count, arguments);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "simulate: %s\n", error.what());
    return 1;
  }
}
