// Confines the process that parses packets, in two steps. With a TAP, a helper keeps the
// privileges that the daemon gives up. With DPDK there is no helper, and only capabilities go.
#pragma once

#include "datapath/hca/soft/shm/fabric_directory.h"
#include "tools/ipoibd/helper_process.h"

namespace ipoib {

class Privileges {
 public:
  // Starts the helper, and gives up capabilities and the host's files. Call it before any thread
  // starts, since both belong to a thread, and before an adapter is opened, since uverbs refuses a
  // process whose credentials have changed. It must outlive the adapters, the front and the log.
  Privileges(const CommandLine& command_line, const Options& options,
             const NetworkNamespace& place);

  // Filters the system calls of every thread. Call it once the adapters and the front are open and
  // the control socket listens, and before the first packet is read.
  void seal();

  // Only with a TAP.
  const helper::Channels& tap_helper() const { return helper_->tap(); }
  const Broker& broker() const { return helper_ ? helper_->broker() : *own_broker_; }
  // namespace_label(), from when the daemon could still read it.
  const std::string& home_label() const { return home_label_; }

 private:
  void restrict_files(const Options& options, const NetworkNamespace& place);

  std::string home_label_;
  bool has_real_adapter_;
  bool has_restricted_files_ = false;
  std::optional<HelperProcess> helper_;
  std::optional<Broker> own_broker_;
  // Access is to this very directory, so a seat keeps it in being until the adapter has its own.
  std::optional<soft::FabricDirectory> fabric_;
};

}  // namespace ipoib
