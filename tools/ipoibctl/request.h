// ipoibctl's command line.
#pragma once

#include <functional>
#include <vector>

#include "datapath/wire/identifiers.h"
#include "tools/ipoibctl/capture.h"
#include "tools/ipoibctl/selftest/selftest.h"
#include "tools/ipoibctl/watch.h"

namespace ipoib {

struct Request {
  // In full, and with its verb if it has one: "stats", "neigh show", "child add", "help".
  std::string command;
  // The interface, or the fabric. Nothing only where the command can be for every interface.
  std::optional<std::string> name;
  // As it was given: a name, a path or a number.
  std::optional<std::string> netns;
  bool wants_json = false;
  bool wants_all_namespaces = false;
  // For `up` and `child add`, ipoibd's arguments. For `set`, each setting and then its value. For
  // `fabric set`, the change.
  std::vector<std::string> words;
  // For `child`. `netns` is the parent's.
  Pkey pkey{};
  std::optional<std::string> child_netns;
  // For `doctor`.
  std::optional<std::string> peer;
  // The command without its verb, or the one that `help` is about, if any.
  std::string topic;
  // For `help`.
  std::string help;
  selftest::Choice selftest;
  CaptureRequest capture;
  WatchRequest watch;
};

// What a word means can depend on which interfaces there are. The parser asks only when it does.
struct InterfaceLookup {
  using Netns = std::optional<std::string>;

  // Those that have a daemon.
  std::function<std::vector<std::string>(const Netns&)> served;
  // Whether the kernel has one of that name, of any kind.
  std::function<bool(const Netns&, const std::string& name)> exists;
};

// `words` follow the program's name. Nothing if it has printed the version instead. Throws Error
// for bad usage.
std::optional<Request> parse_request(std::vector<std::string> words, const InterfaceLookup& lookup);

}  // namespace ipoib
