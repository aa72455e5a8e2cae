#include "tools/ipoibctl/children.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <net/if.h>

#include "datapath/base/error.h"
#include "tools/control/client.h"
#include "tools/ipoibctl/launch.h"
#include "tools/ipoibctl/namespaces.h"
#include "tools/ipoibctl/text.h"
#include "tools/ipoibd/inheritance.h"

namespace ipoib {
namespace {

using control::Client;
using Words = std::vector<std::string>;

[[noreturn]] void refuse(const std::string& message) { throw Error(message, ExitCode::kUsage); }

bool has_option(const Words& words, const std::string& option) {
  return std::ranges::any_of(words, [&](const std::string& word) {
    return word == option || word.starts_with(option + '=');
  });
}

std::string child_name(const std::string& parent, Pkey pkey) {
  std::string name = fmt::format("{}.{:04x}", parent, raw(pkey));
  if (name.size() >= IFNAMSIZ) {
    refuse(fmt::format("the child's name, {}, is over {} characters; give the parent a shorter one",
                       printable(name), IFNAMSIZ - 1));
  }
  return name;
}

// The port is settled, so it goes on the command line. The daemon weighs the rest against the
// child's own settings, since only it reads --config.
void inherit_options(const Json& lineage, Words& words) {
  std::string defaults;
  for (const auto& item : lineage.at("options").items()) {
    const std::string word =
        item.key() + '=' + (item.value().is_string() ? item.value().get<std::string>() : "yes");
    if (item.key() == "--hca" || item.key() == "--guid") {
      words.push_back(word);
    } else {
      defaults += word + ' ';
    }
  }
  ::setenv(kInheritedVariable, defaults.c_str(), 1);
  ::setenv(control::kFamilyVariable, lineage.at("family").get<std::string>().c_str(), 1);
}

// Returns the PID of the parent's daemon.
pid_t inherit_from(const std::string& parent, const std::optional<std::string>& netns,
                   Words& words) {
  const ChosenNamespace there(netns);
  const ucred daemon = Client::connect(parent).daemon();
  if (daemon.uid != ::geteuid()) {
    throw Error(fmt::format("only user {0} may add a child to {1}; try sudo -u '#{0}'", daemon.uid,
                            printable(parent)));
  }
  inherit_options(ask(parent, "lineage"), words);
  return daemon.pid;
}

// Nothing if it is this one, or if the process is out of sight.
std::optional<NetworkNamespace> other_namespace_of(pid_t process) {
  FileDescriptor file(
      ::open(fmt::format("/proc/{}/ns/net", process).c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return std::nullopt;
  NetworkNamespace home(std::move(file));
  if (home.inode() == NetworkNamespace::current().inode()) return std::nullopt;
  return home;
}

}  // namespace

// The child's daemon runs where the parent's does, if it can be told where its interface goes. The
// adapter is there, and a daemon that ran in a pod would keep the pod's namespace from ending.
void add_child(const Request& request) {
  Words words = {child_name(*request.name, request.pkey), "--pkey", to_string(request.pkey)};
  for (const std::string option : {"--hca", "--guid", "--pkey"}) {
    if (!has_option(request.words, option)) continue;
    refuse(fmt::format("a child's port and partition are settled already; leave out {}", option));
  }
  const auto home = other_namespace_of(inherit_from(*request.name, request.netns, words));
  words.insert(words.end(), request.words.begin(), request.words.end());

  std::optional<std::string> netns = request.child_netns ? request.child_netns : request.netns;
  if (netns) netns = netns_for_daemon(*netns);
  if (!netns && home) netns = NamespaceNames().name_of(NetworkNamespace::current().inode());
  std::optional<NamespaceVisit> visit;
  if (netns && home) visit.emplace(*home);
  become_daemon(words, netns);
}

void delete_child(const std::string& parent, Pkey pkey) {
  const std::string name = child_name(parent, pkey);
  const Json child = ask(name, "show");
  if (child.at("pkey") != to_string(pkey)) {
    throw Error(
        fmt::format("{0} is in partition {1}, and so is no such child; see ipoibctl show {0}",
                    printable(name), cell(child, "pkey")));
  }
  Client::connect(name).stop_daemon();
}

void list_children(const std::string& parent, Json& rows) {
  const Client daemon = Client::connect(parent);
  const uid_t owner = daemon.daemon().uid;
  const auto family = control::parse_family(ask(parent, "place").at("family").get<std::string>());
  if (!family) control::throw_other_version(parent);

  const NamespaceNames names;
  const uint64_t here = NetworkNamespace::current().inode();
  std::multimap<std::pair<std::string, std::string>, Json> by_place;
  for (const sockaddr_un& address : control::list_children(owner, *family)) {
    // A client asks once.
    auto first = daemon.connect_child(address, owner);
    auto second = daemon.connect_child(address, owner);
    if (!first || !second) continue;
    Json row = ask(std::move(*first), "show");
    const auto inode = ask(std::move(*second), "place").at("namespace").get<uint64_t>();
    row["parent"] = parent;
    row["netns"] = inode == here ? "" : names.name_or_inode(inode);
    by_place.emplace(std::pair(cell(row, "netns"), cell(row, "name")), row);
  }
  for (const auto& [place, row] : by_place) rows.push_back(row);
}

}  // namespace ipoib
