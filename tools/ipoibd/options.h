// What the user asks of a daemon, by its command line and its configuration file.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "datapath/base/log.h"
#include "datapath/dimensions.h"
#include "netif/message/messages.h"
#include "netif/runtime/runner.h"

namespace ipoib {

enum class FrontKind { kTap, kDpdk };

std::string_view name_of(Mode mode);
std::string_view name_of(PollMode mode);
std::string_view name_of(FrontKind front);
std::string_view name_of(log::Level level);

struct Options {
  static constexpr unsigned kMaxQueues = 16;

  std::string name;
  // As verbs::Options::port, or soft:NAME.
  std::string hca;
  Mode mode = Mode::kDatagram;
  bool refuses_connections = false;
  std::optional<Pkey> pkey;
  std::optional<size_t> mtu;
  // The MTU is the parent's, and neither the file nor the command line names one.
  bool inherits_mtu = false;
  std::vector<IpPrefix> addresses;
  std::optional<std::string> netns;
  std::optional<Guid> guid;
  bool own_cm = false;
  bool avoids_srq = false;
  std::optional<unsigned> gid_index;
  std::optional<IpAddress> roce_group;
  std::optional<unsigned> traffic_class;
  std::optional<unsigned> service_level;
  std::optional<uint32_t> send_queue;
  std::optional<uint32_t> receive_queue;
  PollMode poll = PollMode::kAdaptive;
  unsigned queues = 1;
  // One for each queue, or none.
  std::vector<unsigned> cpus;
  FrontKind front = FrontKind::kTap;
  std::string vdev;
  std::string eal;
  std::optional<size_t> guest_mtu;
  bool in_background = false;
  log::Level log_level = log::Level::kInfo;

  // The name after "soft:", if that is the adapter.
  std::optional<std::string> soft_fabric() const;
  DatapathConfig datapath_config() const;
  bool operator==(const Options&) const = default;
};

struct Setting;

struct Assignment {
  const Setting* setting = nullptr;
  std::string value;
  // FILE:LINE, or empty for the command line.
  std::string place{};
  // It was written as mode=connected, after a DPDK device's name.
  bool is_devarg = false;
};

struct CommandLine {
  std::string name;
  std::optional<std::string> config_file;
  bool only_checks = false;
  bool skips_carrier_wait = false;
  bool in_background = false;
  std::vector<Assignment> assignments;
};

// Both throw Error for a bad value, or for values that do not go together.
Options options_from(std::span<const Assignment> assignments);
// Reads the configuration file, and puts the command line over it and a parent's settings under it.
Options load_options(const CommandLine& command_line);
// The same, for a file that has been read.
Options load_options(const CommandLine& command_line, std::string_view config_text);

}  // namespace ipoib
