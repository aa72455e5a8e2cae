#include "tools/ipoibd/dpdk_module.h"

#include <dlfcn.h>

#include <filesystem>

#include "datapath/base/error.h"

namespace ipoib {
namespace {

namespace fs = std::filesystem;

fs::path find_module() {
  const fs::path programs = fs::read_symlink("/proc/self/exe").parent_path();
  fs::path installed = (programs / IPOIB_MODULES / dpdk::Module::kFile).lexically_normal();
  if (fs::exists(installed)) return installed;
  if (fs::path built = programs / dpdk::Module::kFile; fs::exists(built)) return built;
  throw Error(
      fmt::format("--front dpdk needs {}, which is missing; install ipoibd's DPDK module, or "
                  "build again with libdpdk-dev installed",
                  printable(installed.string())));
}

const dpdk::Module& load_module() {
  const fs::path path = find_module();
  // Never closed, since DPDK's threads run until the process ends.
  void* library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw Error(
        fmt::format("cannot load the DPDK module: {}; install it and DPDK's libraries again",
                    printable(::dlerror())));
  }
  const auto* module = static_cast<const dpdk::Module*>(::dlsym(library, dpdk::Module::kSymbol));
  if (module == nullptr || std::string_view(module->version) != IPOIB_VERSION) {
    throw Error(fmt::format("{} is not the module of ipoibd {}; install the two together",
                            printable(path.string()), IPOIB_VERSION));
  }
  return *module;
}

}  // namespace

std::unique_ptr<Front> open_dpdk_front(const dpdk::EthdevConfig& config) {
  return load_module().open(
      config, [](log::Level level, std::string_view line) { log::write(level, line); });
}

}  // namespace ipoib
