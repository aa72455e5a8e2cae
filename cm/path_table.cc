#include "cm/path_table.h"

#include "datapath/base/error.h"
#include "datapath/base/log.h"

namespace ipoib {
namespace {

constexpr Duration kFirstRetry = 1s;
constexpr Duration kLongestRetry = 16s;
// However often a peer's packets contradict its path, the SA is asked no more often than this.
constexpr Duration kRefreshPause = 250ms;

AddressVector vector_for(const PathRecord& record) {
  // A hop limit above one means that the path leaves the subnet.
  return {.lid = record.destination_lid,
          .service_level = record.service_level,
          .rate = record.rate.code,
          .global = record.hop_limit > 1,
          .gid = record.destination,
          .flow_label = record.flow_label,
          .hop_limit = record.hop_limit,
          .traffic_class = record.traffic_class};
}

}  // namespace

const Path& PathTable::resolve(const Gid& gid, TimePoint now) {
  if (paths_.size() >= kMaxPaths && !paths_.contains(gid)) {
    const auto oldest = std::ranges::min_element(
        paths_, {}, [](const auto& entry) { return entry.second.used_at; });
    release(oldest->second);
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
  if (path.state == Reachability::kReady && (path.vector.global || path.vector.lid == lid)) return;
  if (path.state == Reachability::kFailed) {
    path.state = Reachability::kResolving;
    ++port_.revision;
  }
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
  for (auto& [gid, path] : paths_) release(path);
  paths_.clear();
}

void PathTable::poll(TimePoint now) {
  if (!timer_.fire(now)) return;
  for (auto entry = paths_.begin(); entry != paths_.end();) {
    auto& [gid, path] = *entry;
    if (now >= path.used_at + kIdleLife) {
      release(path);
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
  path.query = sa_.ask(
      path_query(port_.info.gid, gid, port_.pkey.pkey, traffic_class_),
      [this, gid, &path](const auto& reply, TimePoint now) { take_reply(gid, path, reply, now); });
}

void PathTable::take_reply(const Gid& gid, Path& path, const std::optional<SaMessage>& reply,
                           TimePoint now) {
  if (!reply) {
    path.problem = "the subnet manager does not answer";
  } else if (reply->status != SaStatus::kSuccess) {
    path.problem = "the subnet manager knows no path: " + to_string(reply->status);
  } else {
    path.problem = adopt(path, std::get<PathRecord>(reply->record));
  }
  if (path.problem.empty()) {
    path.is_stale = false;
    path.failures = 0;
    path.retry_at = now + kRefreshPause;
    return;
  }

  port_.counters.add(Count::kPathFailures);
  if (++path.failures == 1) log::warning("path to {}: {}", to_string(gid), path.problem);
  path.retry_at = now + backoff(path.failures, kFirstRetry, kLongestRetry);
  // Silence says nothing about the path, so one that worked stays in use.
  path.is_stale = !reply && path.state == Reachability::kReady;
  if (path.is_stale) return timer_.schedule(path.retry_at);
  release(path);
  path.state = Reachability::kFailed;
}

// Returns what is wrong, if anything.
std::string PathTable::adopt(Path& path, const PathRecord& record) {
  if (!is_unicast(record.destination_lid) || decode_mtu(record.mtu.code) == 0) {
    return "the subnet manager gave an impossible LID or MTU";
  }
  if (path.handle && path.record == record) return {};
  try {
    auto handle = port_.adapter.create_address_handle(vector_for(record));
    if (!handle) return "its Ethernet address is not known yet";
    release(path);
    path.handle = std::move(handle);
  } catch (const Error& error) {
    return error.what();
  }
  path.state = Reachability::kReady;
  path.record = record;
  path.vector = vector_for(record);
  return {};
}

void PathTable::release(Path& path) {
  port_.datapath.retire(std::move(path.handle));
  ++port_.revision;
}

}  // namespace ipoib
