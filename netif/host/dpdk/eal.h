// DPDK's environment, as the daemon needs it. A process has one, and its threads run until the
// process ends.
#pragma once

#include <string>

#include "datapath/base/error.h"

namespace ipoib::dpdk {

class Eal {
 public:
  // `arguments` are the user's. Where they are silent, it uses no huge pages, no PCI device and no
  // shared files, and leaves the thread on the CPUs that it has. It sets the process's umask,
  // so that what DPDK makes is private.
  explicit Eal(const std::string& arguments);
  Eal(const Eal&) = delete;
  Eal& operator=(const Eal&) = delete;
  ~Eal();

  // Until this call, DPDK's complaints are kept for throw_dpdk_error(). After it they are logged.
  static void start_logging();
};

// So that the next error is not blamed on them.
void forget_complaints();

// Throws "cannot ACTION: REASON; REMEDY". DPDK's return values say little, so the reason is what
// it has complained of, if anything.
[[noreturn]] void throw_dpdk_error(int error_number, std::string_view action,
                                   std::string_view remedy, ExitCode blame = ExitCode::kOperation);

}  // namespace ipoib::dpdk
