// The way to each port that we send to. A known path keeps forwarding while it is refreshed, and
// for as long as the SA is silent.
#pragma once

#include <map>

#include "cm/sa_client.h"

namespace ipoib {

struct Path {
  Reachability state = Reachability::kResolving;
  // Valid in kReady.
  PathRecord record{};
  // Why the last query failed.
  std::string problem{};

  SaClient::Query query{};
  bool is_stale = false;
  unsigned failures = 0;
  TimePoint retry_at = kAtOnce;
  TimePoint used_at{};
};

class PathTable {
 public:
  // At the limit, the path that was used longest ago makes way.
  static constexpr size_t kMaxPaths = 4096;
  static constexpr Duration kIdleLife = 10min;

  PathTable(FabricContext& fabric, SaClient& sa) : fabric_(fabric), sa_(sa) {}

  // Starts a query if one is due. The key stays `gid` even if the SA answers with another.
  const Path& resolve(const Gid& gid, TimePoint now);
  // The port has just spoken, and its base LID is `lid`. That proves a failed path, or another LID,
  // out of date.
  void heard_from(const Gid& gid, Lid lid, TimePoint now);

  void set_traffic_class(uint8_t traffic_class) { traffic_class_ = traffic_class; }
  void refresh_all();
  void clear();

  void poll(TimePoint now);
  TimePoint next_deadline() const { return timer_.deadline(); }
  const std::map<Gid, Path>& entries() const { return paths_; }

 private:
  void query(const Gid& gid, Path& path);
  void handle_reply(const Gid& gid, Path& path, const std::optional<SaMessage>& reply,
                    TimePoint now);
  void set_state(const Gid& gid, Path& path, Reachability state);

  FabricContext& fabric_;
  SaClient& sa_;
  uint8_t traffic_class_ = 0;
  std::map<Gid, Path> paths_;
  Timer timer_;
};

}  // namespace ipoib
