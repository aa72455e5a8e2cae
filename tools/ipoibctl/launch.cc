#include "tools/ipoibctl/launch.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <net/if.h>

#include <filesystem>

#include "datapath/base/error.h"
#include "tools/control/client.h"
#include "tools/ipoibctl/ask.h"
#include "tools/ipoibctl/terminal.h"
#include "tools/ipoibctl/text.h"
#include "tools/ipoibd/inheritance.h"

namespace ipoib {
namespace {

using control::Client;
using Words = std::vector<std::string>;

constexpr std::string_view kChildUsage =
    "Adds or deletes an interface on NAME's port in another partition, such as ib0.8001.\n"
    "Usage: ipoibctl child add NAME PKEY [ipoibd's options]\n"
    "       ipoibctl child del NAME PKEY\n";

[[noreturn]] void refuse(const std::string& message) { throw Error(message, ExitCode::kUsage); }

bool has_option(const Words& words, const std::string& option) {
  return std::ranges::any_of(words, [&](const std::string& word) {
    return word == option || word.starts_with(option + '=');
  });
}

void drop_json_flag(Words& words) {
  std::erase_if(words, [](const std::string& word) { return word == "-j" || word == "--json"; });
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
}

// Where the parent's daemon is, if that is not here and the child's could find its way back. The
// adapter is there, and a daemon that ran here would keep this namespace from ending.
std::optional<NetworkNamespace> home_of(pid_t daemon, Words& words) {
  FileDescriptor file(::open(fmt::format("/proc/{}/ns/net", daemon).c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return std::nullopt;
  NetworkNamespace home(std::move(file));
  if (home.inode() == NetworkNamespace::current().inode()) return std::nullopt;
  if (!has_option(words, "--netns")) {
    const std::string label = namespace_label();
    if (label.empty() || !std::filesystem::exists("/run/netns/" + label)) return std::nullopt;
    words.push_back("--netns=" + label);
  }
  return home;
}

[[noreturn]] void add_child(const std::string& parent, Pkey pkey, Words words) {
  const std::string name = child_name(parent, pkey);
  for (const std::string option : {"--hca", "--guid", "--pkey"}) {
    if (!has_option(words, option)) continue;
    refuse(fmt::format("a child's port and partition are settled already; leave out {}", option));
  }
  const ucred daemon = Client::connect(parent).daemon();
  if (daemon.uid != ::geteuid()) {
    throw Error(fmt::format("only user {0} may add a child to {1}; try sudo -u '#{0}'", daemon.uid,
                            printable(parent)));
  }
  const Json lineage = ask(parent, "lineage");
  inherit_options(lineage, words);
  words.insert(words.begin(), {name, "--pkey", to_string(pkey)});
  ::setenv(control::kFamilyVariable, lineage.at("family").get<std::string>().c_str(), 1);

  std::optional<NamespaceVisit> visit;
  if (const auto home = home_of(daemon.pid, words)) visit.emplace(*home);
  become_daemon(words);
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

}  // namespace

void exec_daemon(Words words) {
  std::error_code ignored;
  const auto beside_us =
      std::filesystem::read_symlink("/proc/self/exe", ignored).replace_filename("ipoibd");
  words.insert(words.begin(), "ipoibd");
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  ::execv(beside_us.c_str(), arguments.data());
  ::execvp("ipoibd", arguments.data());
  throw_system_error(errno, "run ipoibd", "install it beside ipoibctl, or on the PATH");
}

void become_daemon(Words words) {
  drop_json_flag(words);
  words.insert(words.begin(), "--background");
  exec_daemon(words);
}

Pkey require_pkey(const std::string& text) {
  if (const auto pkey = parse_pkey(text)) return *pkey;
  refuse(fmt::format("'{}' is not a partition key from 0x0001 to 0xffff, other than 0x8000",
                     printable(text)));
}

void run_child_command(Words words) {
  if (has_option(words, "-h") || has_option(words, "--help")) return print(kChildUsage);
  drop_json_flag(words);
  const bool adds = words.size() >= 3 && words[0] == "add";
  if (!adds && (words.size() != 3 || words[0] != "del")) {
    refuse("child takes add NAME PKEY, or del NAME PKEY; see ipoibctl child --help");
  }
  const Pkey pkey = require_pkey(words[2]);
  if (adds) add_child(words[1], pkey, {words.begin() + 3, words.end()});
  delete_child(words[1], pkey);
}

}  // namespace ipoib
