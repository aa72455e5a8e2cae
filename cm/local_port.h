// The port that a link acts for, and what the rest of the link hears of the fabric.
#pragma once

#include "datapath/counters.h"
#include "datapath/hca/adapter.h"
#include "datapath/hca/management_port.h"

namespace ipoib {

struct LocalPort {
  PortInfo info{};
  // The index is that of the context which holds this copy.
  PkeyEntry pkey{};
};

// How far a path or a group has come.
enum class Reachability { kResolving, kReady, kFailed };

// The link's UD queue pair is to receive a group, or to stop.
struct Attachment {
  Gid mgid{};
  Lid mlid{};
  // Tells the outcome of this request from that of an earlier one.
  uint32_t serial = 0;
};

struct AttachmentOutcome {
  Attachment request{};
  // Each is 0 or an errno. The second is from giving the queue pair its keys.
  int error = 0;
  int start_error = 0;
};

// The control plane owns no queue pair. It asks through this, and never waits for the result.
class FabricObserver : public NonMovable {
 public:
  // The port is active and in the partition.
  virtual void port_opened(const LocalPort& port) = 0;
  // All connections are void. If the link is still enabled, no DREQ could leave until it opens.
  virtual void port_closed(bool is_enabled) = 0;
  // The path to that port, or the group with that MGID.
  virtual void destination_changed(const Gid& gid) = 0;
  virtual void set_qkey(uint32_t qkey) = 0;
  // GroupTable::finish_attachment() is told the outcome.
  virtual void attach(const Attachment& attachment) = 0;
  virtual void detach(const Attachment& attachment) = 0;
};

// What the parts of the control plane share.
struct FabricContext {
  ManagementPort& management;
  FabricObserver& observer;
  Counters& counters;
  LocalPort port{};
};

}  // namespace ipoib
