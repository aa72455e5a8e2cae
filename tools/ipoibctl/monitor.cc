// Events are the differences between one look at the reports and the next, so the daemon keeps no
// queue for a reader that is slow.
#include <fmt/chrono.h>

#include <thread>

#include "datapath/base/error.h"
#include "tools/ipoibctl/targets.h"
#include "tools/ipoibctl/text.h"
#include "tools/ipoibctl/watch.h"

namespace ipoib {
namespace {

// What kind of thing, and which one.
using Subject = std::pair<std::string, std::string>;
using Snapshot = std::map<Subject, Json>;
using Snapshots = std::map<Target, Snapshot>;

Subject link_subject() { return {"link", ""}; }

struct Table {
  const char* report;
  const char* object;
  std::vector<const char*> keys;
};

Snapshot look_at(const Target& target) {
  Snapshot snapshot;
  const Json stats = target.ask("stats");
  Json& link = snapshot[link_subject()] = target.ask("show");
  // This shows a flap that is over before we look again.
  link["carrier_changes"] = stats.at("carrier_changes");
  for (const auto& item : stats.items()) {
    if (is_drop_counter(item.key())) snapshot[{"drop", item.key()}] = {{"count", item.value()}};
  }
  for (const Table& table : {Table{"neigh", "neighbour", {"mac"}}, Table{"paths", "path", {"gid"}},
                             Table{"groups", "group", {"mgid"}},
                             Table{"conns", "connection", {"gid", "qpn", "direction"}}}) {
    for (Json& row : target.ask_rows(table.report)) {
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

Snapshots look_at_all(const Selection& selection) {
  Snapshots all;
  visit_each(list_targets(selection),
             [&](const auto& target) { all.emplace(target, look_at(target)); });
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
    for (const auto& [target, snapshot] : now) {
      tell(target, "present", link_subject(), snapshot.at(link_subject()));
    }
  }

  void compare(const Snapshots& before, const Snapshots& now) {
    for (const auto& [target, snapshot] : before) {
      if (!now.contains(target))
        tell(target, "removed", link_subject(), snapshot.at(link_subject()));
    }
    for (const auto& [target, snapshot] : now) {
      if (before.contains(target)) {
        compare(target, before.at(target), snapshot);
      } else {
        tell(target, "added", link_subject(), snapshot.at(link_subject()));
      }
    }
  }

 private:
  void compare(const Target& target, const Snapshot& before, const Snapshot& now) {
    for (const auto& [subject, state] : now) {
      const auto old = before.find(subject);
      if (old == before.end()) tell(target, "added", subject, state);
      if (old != before.end() && old->second != state) tell(target, "changed", subject, state);
    }
    for (const auto& [subject, state] : before) {
      if (!now.contains(subject)) tell(target, "removed", subject, state);
    }
  }

  void tell(const Target& target, std::string_view event, const Subject& subject,
            const Json& state) {
    if (has_finished()) return;
    --events_left_;
    const auto& [object, key] = subject;
    const std::time_t now = std::time(nullptr);
    if (wants_json_) {
      return print(to_json_line(target.label({{"time", fmt::format("{:%FT%TZ}", fmt::gmtime(now))},
                                              {"name", target.name},
                                              {"event", event},
                                              {"object", object},
                                              {"key", key},
                                              {"state", state}})));
    }
    std::tm local{};
    localtime_r(&now, &local);
    print(fmt::format("{:%T} {} {}{}{} {}{}\n", local,
                      title_of(target.label({{"name", target.name}})), object,
                      key.empty() ? "" : " ", printable(key), event,
                      event == "removed" ? "" : ":" + summary_of(object, state)));
  }

  uint64_t events_left_;
  bool wants_json_;
};

}  // namespace

void run_monitor(const Selection& selection, const WatchRequest& request, bool wants_json) {
  check_answers(selection);
  Monitor monitor(request.count, wants_json);
  Snapshots now = look_at_all(selection);
  monitor.begin(now);
  while (!monitor.has_finished()) {
    std::this_thread::sleep_for(request.interval);
    const Snapshots before = std::exchange(now, look_at_all(selection));
    monitor.compare(before, now);
  }
}

}  // namespace ipoib
