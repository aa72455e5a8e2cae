#include "tests/system/lab/lab.h"

#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "datapath/base/error.h"
#include "datapath/wire/ip_address.h"
#include "netif/host/tap/route_socket.h"
#include "tests/system/lab/sandbox.h"

namespace ipoib::lab {
namespace {

namespace fs = std::filesystem;

Words command_of(const std::string& program, const std::string& arguments) {
  Words words = split(arguments);
  words.insert(words.begin(), program);
  return words;
}

Words entries_of(const std::string& directory) {
  Words paths;
  std::error_code is_missing;
  for (const auto& entry : fs::directory_iterator(directory, is_missing)) {
    paths.push_back(entry.path());
  }
  return paths;
}

Words namespace_names() {
  Words names = entries_of("/run/netns");
  for (std::string& name : names) name = fs::path(name).filename();
  return names;
}

}  // namespace

std::string ipoibd() {
  const char* other = std::getenv("IPOIB_TEST_DAEMON");
  return other != nullptr ? other : IPOIBD_PATH;
}

std::string ipoibctl() { return IPOIBCTL_PATH; }

Host::Host(std::string name, unsigned number)
    : name_(std::move(name)),
      v4_(fmt::format("192.0.2.{}", number)),
      v6_(fmt::format("2001:db8::{}", number)) {
  must_run({"ip", "netns", "add", name_});
  ip("link set lo up");
  set("ipv6/conf/default/accept_dad", 0);
  set("ipv6/conf/default/router_solicitations", 0);
  // A new namespace takes these from the machine's.
  for (const std::string scope : {"all", "default"}) {
    set("ipv4/conf/" + scope + "/rp_filter", 0);
    set("ipv4/conf/" + scope + "/forwarding", 0);
  }
}

Result Host::run(const std::string& command) const { return lab::run(split(command), {name_}); }

Result Host::ctl(const std::string& arguments) const {
  return lab::run(command_of(ipoibctl(), arguments), {name_});
}

std::string Host::ip(const std::string& arguments) const {
  return must_run(command_of("ip", arguments), {name_});
}

void Host::set(const std::string& setting, int value) const {
  const NamespaceVisit visit(NetworkNamespace::named(name_));
  if (!(std::ofstream("/proc/sys/net/" + setting) << value << std::flush)) {
    throw Error("cannot set " + setting);
  }
}

bool Host::pings(const std::string& arguments) const {
  return eventually([&] { return run("ping -n -c 1 -W 1 " + arguments).status == 0; });
}

Json Interface::ask(const std::string& command) const {
  return Json::parse(must_run({ipoibctl(), "--json", command, name}, {host->name()}));
}

Counts Interface::drops() const {
  Counts counts = ask("stats");
  std::erase_if(counts, [](const auto& counter) {
    return counter.second == 0 || !contains(counter.first, "_drop_");
  });
  return counts;
}

Json Interface::find(const std::string& command, const std::string& key, const Json& value) const {
  for (const Json& row : ask(command)) {
    if (row.at(key) == value) return row;
  }
  return nullptr;
}

bool Interface::is_member_of(const std::string& group) const {
  Json row = find("groups", "address", group);
  return row["state"] == "joined" && row["membership"] == "full";
}

void Interface::wait_until_ready() {
  const auto is_ready = [this] {
    if (daemon.has_ended()) throw Error("ipoibd has ended: " + daemon.err());
    if (!contains(host->ctl("--json show " + name).out, R"("carrier":true)")) return false;
    // The kernel takes up to a second to act on carrier, and discards what is sent meanwhile.
    const Json link = Json::parse(host->ip("-json address show dev " + name)).at(0);
    if (link.at("operstate") == "DOWN" || link.at("qdisc") == "noop") return false;
    return std::ranges::all_of(link.at("addr_info"), [this](const Json& entry) {
      const IpAddress address = IpAddress::parse(entry.at("local")).value();
      return !address.is_v6() || (!entry.contains("tentative") &&
                                  is_member_of(to_string(solicited_node_group(address))));
    });
  };
  if (!eventually(is_ready)) throw Error(name + " does not get ready: " + daemon.err());
}

Lab::Lab()
    : name_(fmt::format("lab-{:08x}", std::random_device()())), scratch_("/dev/shm/" + name_) {
  enter_sandbox();
  fs::create_directory(scratch_);
  ::setenv("IPOIB_RUNTIME_DIR", runtime_directory().c_str(), 1);
  ::setenv("LC_ALL", "C", 1);
}

Lab::~Lab() {
  interfaces_.clear();
  for (const pid_t process : living_descendants()) ::kill(process, SIGKILL);
  eventually([] { return living_descendants().empty(); });
  for (const std::string& name : namespace_names()) run({"ip", "netns", "delete", name});
  for (const std::string& path : entries_of("/dev/shm")) fs::remove_all(path);
}

std::string Lab::public_copy(const std::string& program) const {
  const fs::path copy = scratch_ / fs::path(program).filename();
  fs::copy_file(program, copy, fs::copy_options::skip_existing);
  fs::permissions(copy, fs::perms{0755});
  return copy;
}

Host& Lab::add_host() {
  const auto number = static_cast<unsigned>(hosts_.size() + 1);
  return hosts_.emplace_back(fmt::format("{}-{}", name_, number), number);
}

Interface& Lab::start(const Host& host, const std::string& options) {
  Interface& interface = spawn(host, options);
  interface.wait_until_ready();
  return interface;
}

Interface& Lab::start_bare(const Host& host, const std::string& name, const std::string& options,
                           const Launch& launch) {
  Interface& interface = spawn_bare(host, name, options, launch);
  interface.wait_until_ready();
  return interface;
}

Interface& Lab::spawn(const Host& host, const std::string& options) {
  return spawn_bare(
      host, "ib0",
      fmt::format("--address {}/24 --address {}/64 {}", host.v4(), host.v6(), options));
}

Interface& Lab::spawn_bare(const Host& host, const std::string& name, const std::string& options,
                           const Launch& launch) {
  Words command = command_of(launch.user == 0 ? ipoibd() : public_copy(ipoibd()),
                             fmt::format("{} --hca soft:{} {}", name, fabric(), options));
  if (launch.netns.empty()) command.insert(command.end(), {"--netns", host.name()});
  return interfaces_.emplace_back(host, name, std::move(command), launch);
}

void Lab::set_fabric(const std::string& change) const {
  must_run(command_of(ipoibctl(), fmt::format("fabric set {} {}", fabric(), change)));
}

Json Lab::show_fabric() const {
  return Json::parse(must_run({ipoibctl(), "--json", "fabric", "show", fabric()}));
}

Words Lab::leftovers() const {
  Words found = entries_of(runtime_directory());
  for (const std::string& path : entries_of("/dev/shm")) {
    if (path != scratch_) found.push_back(path);
  }
  for (const pid_t process : living_descendants()) {
    found.push_back(read_file(fmt::format("/proc/{}/cmdline", process)));
  }
  const auto add_taps = [&](const NetworkNamespace& place) {
    const NamespaceVisit visit(place);
    for (const auto& [name, owner] : RouteSocket().tap_owners()) found.push_back(name);
  };
  add_taps(NetworkNamespace::current());
  for (const std::string& name : namespace_names()) add_taps(NetworkNamespace::named(name));
  return found;
}

Words Lab::stop_daemons() {
  Words failures;
  for (Interface& interface : interfaces_) {
    const Result result = interface.daemon.stop();
    const bool has_report =
        contains(result.err, "Sanitizer") || contains(result.err, "runtime error:");
    if (has_report || (result.status != 0 && !interface.may_fail)) {
      failures.push_back(fmt::format("status {}: {}", result.status, result.err));
    }
  }
  return failures;
}

std::string Lab::describe() {
  std::string text;
  for (Interface& interface : interfaces_) {
    text += fmt::format("== {} of {}\n{}", interface.name, interface.host->name(),
                        interface.daemon.err());
    if (interface.daemon.has_ended()) continue;
    interface.daemon.resume();
    for (const char* report : {"show", "stats", "neigh", "groups", "conns"}) {
      text += interface.host->ctl(fmt::format("--json {} {}", report, interface.name)).out;
    }
  }
  return text;
}

}  // namespace ipoib::lab
