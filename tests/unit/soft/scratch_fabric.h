// A shared-memory fabric that no other test or process uses.
#pragma once

#include <poll.h>
#include <unistd.h>

#include <filesystem>
#include <random>

#include "datapath/hca/soft/shm/fabric_directory.h"
#include "datapath/hca/soft/shm/shared_medium.h"

namespace ipoib::testing {

class ScratchFabric : public NonMovable {
 public:
  ~ScratchFabric() override {
    std::error_code ignored;
    std::filesystem::remove_all(path(), ignored);
  }

  std::unique_ptr<soft::Medium> attach(Guid guid) const {
    return soft::open_shared_medium(name_, guid);
  }
  const std::string& name() const { return name_; }
  std::filesystem::path path() const { return soft::fabric_path(name_); }

  static bool is_readable(int descriptor, int wait_ms = 0) {
    pollfd entry{.fd = descriptor, .events = POLLIN, .revents = 0};
    return ::poll(&entry, 1, wait_ms) == 1;
  }

 private:
  // Containers can share /dev/shm and repeat process IDs.
  std::string name_ =
      "test-" + std::to_string(::getpid()) + "-" + std::to_string(std::random_device()());
};

}  // namespace ipoib::testing
