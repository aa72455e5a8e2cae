#include "tools/ipoibctl/rates.h"

#include <array>
#include <map>

#include "datapath/os/clock.h"
#include "tools/ipoibctl/text.h"

namespace ipoib {
namespace {

// How the counters of a report, or of one of its rows, have grown.
struct Growth {
  // A counter that fell has started again, as a peer's do when it is evicted.
  double of(const std::string& counter) const {
    return std::max(now.value(counter, 0.0) - before.value(counter, 0.0), 0.0);
  }
  Json rate(const std::string& counter, double scale = 1) const {
    return seconds ? Json(scale * of(counter) / *seconds) : Json();
  }
  Json mean_seconds(const std::string& microseconds, const std::string& count) const {
    return seconds && of(count) > 0 ? Json(of(microseconds) / 1e6 / of(count)) : Json();
  }

  const Json& now;
  const Json& before;
  // Nothing unless both are from one daemon.
  std::optional<double> seconds;
};

// Those that had traffic or have a backlog. The ones in trouble come first, and then the busiest.
Json peers_between(const Json& now, const Json& before, double seconds) {
  // Groups may share a MAC, and a peer may change its address.
  std::map<std::string, const Json*> earlier;
  for (const Json& peer : before)
    earlier[cell(peer, "mac")] = earlier[cell(peer, "mac") + cell(peer, "address")] = &peer;

  const Json nothing = Json::object();
  std::vector<Json> peers;
  for (const Json& peer : now) {
    const Json* last = earlier[cell(peer, "mac") + cell(peer, "address")];
    if (last == nullptr) last = earlier[cell(peer, "mac")];
    const Growth growth{peer, last != nullptr ? *last : nothing, seconds};
    if (growth.of("frames") + growth.of("drops") + peer.value("backlog", 0.0) == 0) continue;
    peers.push_back({{"address", peer.at("address")},
                     {"mac", peer.at("mac")},
                     {"tx_bits_per_second", growth.rate("bytes", 8)},
                     {"drops_per_second", growth.rate("drops")},
                     {"marks_per_second", growth.rate("marks")},
                     {"backlog", peer.at("backlog")},
                     {"delay_seconds", growth.mean_seconds("delay_us", "frames")}});
  }
  // Equal peers keep their order. Clang 19 finds a deprecated call in libstdc++ 12's stable_sort.
  std::multimap<std::array<double, 4>, Json, std::greater<>> ranked;
  for (const Json& peer : peers) {
    ranked.emplace(
        std::array{peer.value("drops_per_second", 0.0), peer.value("marks_per_second", 0.0),
                   peer.value("tx_bits_per_second", 0.0), peer.value("backlog", 0.0)},
        peer);
  }
  peers.clear();
  for (auto& [rank, peer] : ranked) peers.push_back(std::move(peer));
  return peers;
}

Json rates_of(const std::string& name, const Sample& now, const Sample& before) {
  const auto shown = [](const Sample& sample, const char* key) {
    return sample.show.is_object() ? sample.show.value(key, Json()) : Json();
  };
  Growth growth{now.stats, before.stats, std::nullopt};
  if (!shown(now, "pid").is_null() && shown(now, "pid") == shown(before, "pid"))
    growth.seconds = std::chrono::duration<double>(now.taken_at - before.taken_at).count();

  Json drops = Json::object();
  for (const auto& item : now.stats.items()) {
    if (is_drop_counter(item.key()) && growth.rate(item.key()) > 0)
      drops[item.key()] = growth.rate(item.key());
  }
  return {{"name", name},
          {"mode", shown(now, "mode")},
          {"carrier", shown(now, "carrier")},
          {"reason", now.show.is_null() ? "its daemon does not answer" : shown(now, "reason")},
          {"rx_bits_per_second", growth.rate("rx_bytes", 8)},
          {"tx_bits_per_second", growth.rate("tx_bytes", 8)},
          {"rx_packets_per_second", growth.rate("rx_packets")},
          {"tx_packets_per_second", growth.rate("tx_packets")},
          {"drops_per_second", drops},
          {"tx_backlog", now.stats.is_object() ? now.stats.value("tx_backlog", Json()) : Json()},
          {"delay_seconds", growth.mean_seconds("tx_queue_delay_us", "tx_queue_frames")},
          {"peers", growth.seconds ? peers_between(now.peers, before.peers, *growth.seconds)
                                   : Json::array()}};
}

}  // namespace

Samples take_samples(const Selection& selection) {
  Samples samples;
  visit_each(list_targets(selection), [&](const Target& target) {
    Sample& sample = samples[target];
    Sample taken{target.ask("show"), target.ask("stats"), Json::array(), clock_now()};
    if (taken.stats.contains("tx_queue_frames")) taken.peers = target.ask_rows("peers");
    sample = std::move(taken);
  });
  return samples;
}

Json rates_between(const Samples& now, Samples before) {
  Json interfaces = Json::array();
  for (const auto& [target, sample] : now) {
    interfaces.push_back(target.label(rates_of(target.name, sample, before[target])));
  }
  return interfaces;
}

}  // namespace ipoib
