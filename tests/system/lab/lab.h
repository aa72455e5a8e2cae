// Hosts on one soft fabric: each is a network namespace, and each of its interfaces is a real
// ipoibd of this build. A program has one Lab at a time. Failures throw Error.
#pragma once

#include <deque>
#include <map>
#include <nlohmann/json.hpp>

#include "tests/system/lab/process.h"

namespace ipoib::lab {

using Json = nlohmann::json;
using Counts = std::map<std::string, uint64_t>;

// Paths in the build directory. $IPOIB_TEST_DAEMON names another build's daemon.
std::string ipoibd();
std::string ipoibctl();

class Host {
 public:
  // Its kernel is quiet: no router solicitations, and no duplicate address detection.
  Host(std::string name, unsigned number);

  const std::string& name() const { return name_; }
  // The addresses that Lab::start() gives it: 192.0.2.NUMBER and 2001:db8::NUMBER.
  const std::string& v4() const { return v4_; }
  const std::string& v6() const { return v6_; }

  Result run(const std::string& command) const;
  Result ctl(const std::string& arguments) const;
  // Returns the output of `ip ARGUMENTS`, which must succeed.
  std::string ip(const std::string& arguments) const;
  // `setting` is a path under /proc/sys/net.
  void set(const std::string& setting, int value) const;
  // True once one ping is answered. `arguments` ends with the address.
  bool pings(const std::string& arguments) const;

 private:
  std::string name_;
  std::string v4_;
  std::string v6_;
};

class Interface {
 public:
  Interface(const Host& place, std::string called, Words command, const Launch& launch)
      : host(&place), name(std::move(called)), daemon(std::move(command), launch) {}

  // What `ipoibctl --json COMMAND NAME` prints.
  Json ask(const std::string& command) const;
  Json show() const { return ask("show").at(0); }
  uint64_t count(const std::string& counter) const { return ask("stats").at(counter); }
  // The drop counters that are above zero.
  Counts drops() const;
  // The first row of a report that has `value` under `key`, or else null.
  Json find(const std::string& command, const std::string& key, const Json& value) const;
  bool is_member_of(const std::string& group) const;
  // Waits for carrier, and for the groups that neighbour discovery needs.
  void wait_until_ready();

  // A test that moves or renames the interface changes these.
  const Host* host;
  std::string name;
  Process daemon;
  // For a daemon that the test means to end badly.
  bool may_fail = false;
};

class Lab {
 public:
  // See enter_sandbox().
  Lab();
  Lab(const Lab&) = delete;
  Lab& operator=(const Lab&) = delete;
  ~Lab();

  const std::string& fabric() const { return name_; }
  // A directory that anyone may read, and that goes with the lab.
  const std::string& scratch() const { return scratch_; }
  std::string runtime_directory() const { return scratch_ + "/run"; }
  // The build directory may be closed to other users.
  std::string public_copy(const std::string& program) const;

  Host& add_host();
  // A ready ib0 with the host's two addresses.
  Interface& start(const Host& host, const std::string& options = "");
  // A ready interface with only what `options` give it. Its daemon stays outside the host's
  // namespace, by --netns, unless `launch` puts it there.
  Interface& start_bare(const Host& host, const std::string& name, const std::string& options,
                        const Launch& launch = {});
  // As those two, but they do not wait until it is ready.
  Interface& spawn(const Host& host, const std::string& options = "");
  Interface& spawn_bare(const Host& host, const std::string& name, const std::string& options,
                        const Launch& launch = {});

  // `ipoibctl fabric set` and `ipoibctl --json fabric show`, which must succeed.
  void set_fabric(const std::string& change) const;
  Json show_fabric() const;

  // What daemons have made and not removed: TAPs, sockets, fabrics, and they themselves.
  Words leftovers() const;
  // Stops every daemon, and describes each that ended badly or has a sanitizer's report.
  Words stop_daemons();
  // Each daemon's log and reports, for a test that has failed.
  std::string describe();

 private:
  std::string name_;
  std::string scratch_;
  std::deque<Host> hosts_;
  std::deque<Interface> interfaces_;
};

}  // namespace ipoib::lab
