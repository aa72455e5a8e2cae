// The machine's RDMA ports, through rdma-core: how to list them, and how to open one.
#pragma once

#include <vector>

#include "datapath/hca/port.h"

namespace ipoib::verbs {

// In ibstat's words.
struct PortDescription {
  std::string device;
  uint8_t number = 0;
  std::string state;
  std::string physical_state;
  std::string link_layer;
  // Gbit/s.
  double rate = 0;
  Lid lid{};
  uint8_t lmc = 0;
  Lid sm_lid{};
  Guid guid{};
  size_t mtu = 0;

  bool is_active() const { return state == "Active"; }
  // It has a link, and stays so until a subnet manager sets it up.
  bool awaits_sm() const { return state == "Initializing" || state == "Armed"; }
  bool is_roce() const { return link_layer == "Ethernet"; }
  std::string name() const { return device + "/" + std::to_string(number); }
};

// Empty on a machine with no adapter. Throws if there are adapters and none can be used.
std::vector<PortDescription> list_ports();

struct Options {
  // DEVICE, DEVICE/PORT or a port's GUID. Empty for the first active port, which is an InfiniBand
  // one if the machine has any.
  std::string port{};
  // InfiniBand only: listen for connections on QP1.
  bool own_cm = false;
  // RoCE only.
  std::optional<unsigned> gid_index{};
  std::optional<IpAddress> roce_group{};
  std::optional<unsigned> traffic_class{};
  std::optional<unsigned> service_level{};
  // Behave as an adapter with no shared receive queues.
  bool avoid_srq = false;
  // What the link will pin, for the message about a limit that is too low.
  size_t pinned_bytes = 0;
};

// The InfiniBand ports, if there are any.
std::vector<PortDescription> default_candidates(std::vector<PortDescription> ports);
// The port that `wanted` names, as Options::port does.
PortDescription choose_port(const std::vector<PortDescription>& ports, std::string_view wanted);

// With one adapter for each queue.
Port open_port(const Options& options, size_t queues);

}  // namespace ipoib::verbs
