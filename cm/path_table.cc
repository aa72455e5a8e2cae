#include "cm/path_table.h"

#include "datapath/base/log.h"

namespace ipoib {
namespace {

constexpr Duration kFirstRetry = 1s;
constexpr Duration kLongestRetry = 16s;
// However often a peer's packets contradict its path, the SA is asked no more often than this.
constexpr Duration kRefreshPause = 250ms;

}  // namespace

const Path& PathTable::resolve(const Gid& gid, TimePoint now) {
  if (paths_.size() >= kMaxPaths && !paths_.contains(gid)) {
    const auto oldest = std::ranges::min_element(
        paths_, {}, [](const auto& entry) { return entry.second.used_at; });
    fabric_.observer.destination_changed(oldest->first);
    paths_.erase(oldest);
  }
  Path& path = paths_[gid];
  path.used_at = now;
  timer_.schedule(now + kIdleLife);
  if (path.state != Reachability::kReady && !path.query.is_pending() && now >= path.retry_at) {
    query(gid, path);
  }
  return path;
}

void PathTable::heard_from(const Gid& gid, Lid lid, TimePoint now) {
  const auto found = paths_.find(gid);
  if (found == paths_.end() || found->second.query.is_pending()) return;
  Path& path = found->second;
  const bool agrees =
      is_routed(path.record) || base_lid(path.record.destination_lid, fabric_.port.info.lmc) == lid;
  if (path.state == Reachability::kReady && agrees) return;
  if (path.state == Reachability::kFailed) set_state(gid, path, Reachability::kResolving);
  path.is_stale = true;
  path.retry_at = std::min(path.retry_at, now + kRefreshPause);
  timer_.schedule(path.retry_at);
}

void PathTable::refresh_all() {
  for (auto& [gid, path] : paths_) {
    // A query in flight may be answered by the old SA.
    path.query = {};
    path.is_stale = path.state != Reachability::kFailed;
    path.failures = 0;
    path.retry_at = kAtOnce;
  }
  timer_.schedule(kAtOnce);
}

void PathTable::clear() {
  for (const auto& [gid, path] : paths_) fabric_.observer.destination_changed(gid);
  paths_.clear();
}

void PathTable::poll(TimePoint now) {
  if (!timer_.fire(now)) return;
  for (auto entry = paths_.begin(); entry != paths_.end();) {
    auto& [gid, path] = *entry;
    if (now >= path.used_at + kIdleLife) {
      fabric_.observer.destination_changed(gid);
      entry = paths_.erase(entry);
      continue;
    }
    timer_.schedule(path.used_at + kIdleLife);
    if (path.is_stale && !path.query.is_pending()) {
      if (now >= path.retry_at) {
        query(gid, path);
      } else {
        timer_.schedule(path.retry_at);
      }
    }
    ++entry;
  }
}

void PathTable::query(const Gid& gid, Path& path) {
  path.query =
      sa_.ask(path_query(fabric_.port.info.gid, gid, fabric_.port.pkey.pkey, traffic_class_),
              [this, gid, &path](const auto& reply, TimePoint now) {
                handle_reply(gid, path, reply, now);
              });
}

void PathTable::handle_reply(const Gid& gid, Path& path, const std::optional<SaMessage>& reply,
                             TimePoint now) {
  if (!reply) {
    path.problem = "the subnet manager does not answer";
  } else if (reply->status != SaStatus::kSuccess) {
    path.problem = "the subnet manager knows no path: " + to_string(reply->status);
  } else if (const auto& record = std::get<PathRecord>(reply->record);
             !is_unicast(record.destination_lid) || decode_mtu(record.mtu.code) == 0) {
    path.problem = "the subnet manager gave an impossible LID or MTU";
  } else {
    if (std::exchange(path.record, record) != record) fabric_.observer.destination_changed(gid);
    set_state(gid, path, Reachability::kReady);
    path.problem.clear();
    path.is_stale = false;
    path.failures = 0;
    path.retry_at = now + kRefreshPause;
    return;
  }

  fabric_.counters.add(Count::kPathFailures);
  if (++path.failures == 1) log::warning("path to {}: {}", to_string(gid), path.problem);
  path.retry_at = now + backoff(path.failures, kFirstRetry, kLongestRetry);
  // Silence says nothing about the path, so one that worked stays in use.
  path.is_stale = !reply && path.state == Reachability::kReady;
  if (path.is_stale) return timer_.schedule(path.retry_at);
  set_state(gid, path, Reachability::kFailed);
}

void PathTable::set_state(const Gid& gid, Path& path, Reachability state) {
  if (std::exchange(path.state, state) != state) fabric_.observer.destination_changed(gid);
}

}  // namespace ipoib
