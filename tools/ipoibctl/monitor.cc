// Events are the differences between one look at the reports and the next, so the daemon keeps no
// queue for a reader that is slow.
#include <fmt/chrono.h>

#include <thread>

#include "datapath/base/error.h"
#include "tools/ipoibctl/text.h"
#include "tools/ipoibctl/watch.h"

namespace ipoib {
namespace {

// What kind of thing, and which one.
using Subject = std::pair<std::string, std::string>;
using Snapshot = std::map<Subject, Json>;
using Snapshots = std::map<std::string, Snapshot>;

Subject link_subject() { return {"link", ""}; }

struct Table {
  const char* report;
  const char* object;
  std::vector<const char*> keys;
};

Snapshot look_at(const std::string& name) {
  Snapshot snapshot;
  const Json stats = ask(name, "stats");
  Json& link = snapshot[link_subject()] = ask(name, "show");
  // This shows a flap that is over before we look again.
  link["carrier_changes"] = stats.at("carrier_changes");
  for (const auto& item : stats.items()) {
    if (is_drop_counter(item.key())) snapshot[{"drop", item.key()}] = {{"count", item.value()}};
  }
  for (const Table& table : {Table{"neigh", "neighbour", {"mac"}}, Table{"paths", "path", {"gid"}},
                             Table{"groups", "group", {"mgid"}},
                             Table{"conns", "connection", {"gid", "qpn", "direction"}}}) {
    for (Json& row : ask_rows(name, table.report)) {
      row.erase("packets");
      std::string key;
      for (const char* part : table.keys) key += (key.empty() ? "" : "/") + cell(row, part);
      // Each further queue has connections of its own.
      if (row.value("queue", 0) != 0) key += "/queue" + cell(row, "queue");
      snapshot[{table.object, key}] = std::move(row);
    }
  }
  return snapshot;
}

Snapshots look_at_all(const std::optional<std::string>& only) {
  Snapshots all;
  visit_each(interfaces_meant_by(only),
             [&](const auto& name) { all.emplace(name, look_at(name)); });
  return all;
}

std::string summary_of(const std::string& object, const Json& state) {
  static const std::map<std::string_view, Row> kShown = {
      {"link", {"carrier", "mode", "mtu", "poll", "lid", "carrier_changes", "reason"}},
      {"neighbour", {"addresses", "lid"}},
      {"path", {"state", "lid", "mtu", "reason"}},
      {"group", {"address", "state", "membership", "reason"}},
      {"connection", {"address", "state", "mtu", "reason"}},
      {"drop", {"count"}}};
  std::string text;
  for (const std::string& key : kShown.at(object)) {
    const std::string value = cell(state, key);
    if (!value.empty() && value != "-") text += fmt::format(" {} {}", key, value);
  }
  return text;
}

class Monitor {
 public:
  Monitor(uint64_t count, bool wants_json) : events_left_(count), wants_json_(wants_json) {}

  bool has_finished() const { return events_left_ == 0; }

  void begin(const Snapshots& now) {
    for (const auto& [name, snapshot] : now) {
      tell(name, "present", link_subject(), snapshot.at(link_subject()));
    }
  }

  void compare(const Snapshots& before, const Snapshots& now) {
    for (const auto& [name, snapshot] : before) {
      if (!now.contains(name)) tell(name, "removed", link_subject(), snapshot.at(link_subject()));
    }
    for (const auto& [name, snapshot] : now) {
      if (before.contains(name)) {
        compare(name, before.at(name), snapshot);
      } else {
        tell(name, "added", link_subject(), snapshot.at(link_subject()));
      }
    }
  }

 private:
  void compare(const std::string& name, const Snapshot& before, const Snapshot& now) {
    for (const auto& [subject, state] : now) {
      const auto old = before.find(subject);
      if (old == before.end()) tell(name, "added", subject, state);
      if (old != before.end() && old->second != state) tell(name, "changed", subject, state);
    }
    for (const auto& [subject, state] : before) {
      if (!now.contains(subject)) tell(name, "removed", subject, state);
    }
  }

  void tell(const std::string& name, std::string_view event, const Subject& subject,
            const Json& state) {
    if (has_finished()) return;
    --events_left_;
    const auto& [object, key] = subject;
    const std::time_t now = std::time(nullptr);
    if (wants_json_) {
      return print(to_json_line({{"time", fmt::format("{:%FT%TZ}", fmt::gmtime(now))},
                                 {"name", name},
                                 {"event", event},
                                 {"object", object},
                                 {"key", key},
                                 {"state", state}}));
    }
    std::tm local{};
    localtime_r(&now, &local);
    print(fmt::format("{:%T} {} {}{}{} {}{}\n", local, printable(name), object,
                      key.empty() ? "" : " ", printable(key), event,
                      event == "removed" ? "" : ":" + summary_of(object, state)));
  }

  uint64_t events_left_;
  bool wants_json_;
};

}  // namespace

void run_monitor(const std::optional<std::string>& name, const WatchRequest& request,
                 bool wants_json) {
  if (name) ask(*name, "show");
  Monitor monitor(request.count, wants_json);
  Snapshots now = look_at_all(name);
  monitor.begin(now);
  while (!monitor.has_finished()) {
    std::this_thread::sleep_for(request.interval);
    const Snapshots before = std::exchange(now, look_at_all(name));
    monitor.compare(before, now);
  }
}

}  // namespace ipoib
