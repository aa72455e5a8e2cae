#include "tests/fuzz/target.h"

#include <fstream>

#include "datapath/base/log.h"

namespace ipoib::fuzz {
namespace {

constexpr std::array<uint8_t, 3> kMarker{0xf5, 0x7e, 0xb9};
constexpr size_t kMostSteps = 48;

Script decode(Bytes input) {
  Script script;
  while (!input.empty() && script.size() < kMostSteps) {
    const auto marker = std::ranges::search(input, kMarker);
    const Bytes step(input.begin(), marker.begin());
    if (step.size() >= 2) script.push_back({step[0], step[1], testing::copy_of(step.subspan(2))});
    input = Bytes(marker.end(), input.end());
  }
  return script;
}

void write_seeds(const std::string& directory) {
  size_t number = 0;
  for (const Script& script : seeds()) {
    std::ofstream file(fmt::format("{}/seed-{}", directory, number++), std::ios::binary);
    for (const Step& step : script) {
      const Buffer bytes =
          testing::joined({std::array{step.action, step.options}, step.bytes, kMarker});
      file << std::string(bytes.begin(), bytes.end());
    }
    require(file.flush().good(), "the directory for the seeds can be written");
  }
}

}  // namespace
}  // namespace ipoib::fuzz

// libFuzzer leaves arguments that start with two dashes to us.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  // Log lines quote what peers say, so they are formatted too.
  ipoib::log::set_sink([](ipoib::log::Level, std::string_view) {}, ipoib::log::Level::kDebug);
  constexpr std::string_view kOption = "--write-seeds=";
  for (const std::string_view argument : std::span(*arguments, *count)) {
    if (argument.starts_with(kOption)) {
      ipoib::fuzz::write_seeds(std::string(argument.substr(kOption.size())));
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  ipoib::fuzz::play(ipoib::fuzz::decode({data, size}));
  return 0;
}
