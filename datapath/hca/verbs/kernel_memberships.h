// Joins groups through the kernel, so that it counts us among their users and does not leave them.
//
// librdmacm can join any MGID with an ID that is bound to one of the kernel's IPoIB interfaces,
// while the kernel is in that partition's broadcast group. It attaches no queue pair. The
// memberships outlast the interface, and end with our process.
#pragma once

#include <map>

#include "datapath/hca/verbs/cm_channel.h"
#include "datapath/wire/identifiers.h"

namespace ipoib::verbs {

// The owner's thread makes the calls. The worker must be stopped before this is destroyed.
class KernelMemberships : public NonMovable {
 public:
  struct Terms {
    bool is_send_only = false;
    uint32_t qkey = 0;

    bool operator==(const Terms&) const = default;
  };

  // Runs on the owner's thread when the kernel has joined a group, or is in it no longer.
  using Report = std::function<void(const Gid& mgid, bool is_joined)>;

  KernelMemberships(Poller& poller, ThreadWorker& worker, Report report)
      : poller_(poller), worker_(worker), report_(std::move(report)) {}

  // Through the interface with that index. It may come to nothing, with no report.
  void join(const Gid& mgid, const Terms& terms, int interface);
  void leave(const Gid& mgid);

 private:
  struct Membership {
    Terms terms{};
    bool is_joined = false;
  };
  using Memberships = std::map<Gid, Membership>;

  // These run on the worker.
  void start(const Gid& mgid, const Terms& terms, int interface);
  bool prepare_id(uint32_t qkey, int interface);
  void end(const Gid& mgid);
  void end_all();
  Task handle(const rdma_cm_event& event);
  void report(const Gid& mgid, bool is_joined);

  Poller& poller_;
  ThreadWorker& worker_;
  Report report_;
  std::unique_ptr<CmChannel> channel_;

  // The worker's.
  Memberships memberships_;
  CmId id_;
  // Zero until the kernel has given the ID one, which it then keeps.
  uint32_t id_qkey_ = 0;
};

}  // namespace ipoib::verbs
