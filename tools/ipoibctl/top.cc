#include <fmt/chrono.h>

#include <thread>

#include "datapath/base/error.h"
#include "datapath/os/clock.h"
#include "tools/ipoibctl/screen.h"
#include "tools/ipoibctl/text.h"
#include "tools/ipoibctl/watch.h"

namespace ipoib {
namespace {

struct Sample {
  Json show;
  Json stats;
  TimePoint taken_at;
};

using Samples = std::map<std::string, Sample>;

// A daemon that is listed and does not answer has a null sample.
Samples take_samples(const std::optional<std::string>& only) {
  Samples samples;
  visit_each(interfaces_meant_by(only), [&](const std::string& name) {
    Sample& sample = samples[name];
    Json show = ask(name, "show");
    sample.stats = ask(name, "stats");
    sample.taken_at = clock_now();
    sample.show = std::move(show);
  });
  return samples;
}

// Rates are null until one daemon has given two samples.
Json rates_of(const std::string& name, const Sample& now, const Sample& before) {
  const auto shown = [](const Sample& sample, const char* key) {
    return sample.show.is_object() ? sample.show.value(key, Json()) : Json();
  };
  const bool is_known = !shown(now, "pid").is_null() && shown(now, "pid") == shown(before, "pid");
  const auto rate = [&](const std::string& counter, double scale = 1) -> Json {
    if (!is_known) return nullptr;
    const double growth = now.stats.value(counter, 0.0) - before.stats.value(counter, 0.0);
    return scale * std::max(growth, 0.0) /
           std::chrono::duration<double>(now.taken_at - before.taken_at).count();
  };
  Json drops = Json::object();
  for (const auto& item : now.stats.items()) {
    if (is_drop_counter(item.key()) && rate(item.key()) > 0) drops[item.key()] = rate(item.key());
  }
  return {{"name", name},
          {"mode", shown(now, "mode")},
          {"carrier", shown(now, "carrier")},
          {"reason", now.show.is_null() ? "its daemon does not answer" : shown(now, "reason")},
          {"rx_bits_per_second", rate("rx_bytes", 8)},
          {"tx_bits_per_second", rate("tx_bytes", 8)},
          {"rx_packets_per_second", rate("rx_packets")},
          {"tx_packets_per_second", rate("tx_packets")},
          {"drops_per_second", drops},
          {"tx_backlog", now.stats.is_object() ? now.stats.value("tx_backlog", Json()) : Json()}};
}

std::string amount(const Json& rate, std::string_view unit) {
  if (rate.is_null()) return "-";
  std::string text = with_prefix(rate).append(unit);
  if (unit.empty()) std::erase(text, ' ');
  return text;
}

std::string lay_out(const Json& interfaces) {
  if (interfaces.empty()) return "No ipoibd serves this network namespace.\n";
  // Wide enough for any rate, so that columns stand still.
  const auto bits_heading = [](const char* text) { return fmt::format("{:>11}", text); };
  std::vector<Row> rows = {{"NAME", "MODE", bits_heading("RX"), bits_heading("TX"), "RX_PPS",
                            "TX_PPS", "DROPS/S", "BACKLOG"}};
  for (std::string& heading : rows.front()) heading = paint(Style::kBold, heading);
  std::string troubles;
  for (const Json& rates : interfaces) {
    const std::string name = cell(rates, "name");
    if (rates.at("carrier") != true) {
      troubles += fmt::format("{}: {}: {}\n", name, paint(Style::kRed, "NO CARRIER"),
                              cell(rates, "reason"));
    }
    double drops = 0;
    for (const auto& item : rates.at("drops_per_second").items()) {
      drops += item.value().get<double>();
      troubles +=
          fmt::format("{}: {} {}/s\n", name, printable(item.key()), amount(item.value(), ""));
    }
    rows.push_back({name, cell(rates, "mode"), amount(rates.at("rx_bits_per_second"), "bit/s"),
                    amount(rates.at("tx_bits_per_second"), "bit/s"),
                    amount(rates.at("rx_packets_per_second"), ""),
                    amount(rates.at("tx_packets_per_second"), ""),
                    drops > 0 ? paint(Style::kRed, amount(drops, "")) : "0",
                    cell(rates, "tx_backlog")});
  }
  return align(rows, 2) + (troubles.empty() ? "" : "\n" + troubles);
}

Json rates_between(const Samples& now, Samples before) {
  Json interfaces = Json::array();
  for (const auto& [name, sample] : now) interfaces.push_back(rates_of(name, sample, before[name]));
  return interfaces;
}

std::string title(Duration interval) {
  return fmt::format("{:%H:%M:%S}, every {:g} s. Press q to quit.\n\n",
                     fmt::localtime(std::time(nullptr)),
                     std::chrono::duration<double>(interval).count());
}

}  // namespace

void run_top(const std::optional<std::string>& name, const WatchRequest& request, bool wants_json) {
  if (name) ask(*name, "show");
  Samples samples = take_samples(name);
  std::optional<Screen> screen;
  if (is_terminal() && !wants_json) {
    screen.emplace().draw(title(request.interval) + lay_out(rates_between(samples, {})));
  }
  for (uint64_t round = 0; round < request.count; ++round) {
    if (!screen) std::this_thread::sleep_for(request.interval);
    if (screen && !screen->wait_until(clock_now() + request.interval)) return;
    Samples before = std::exchange(samples, take_samples(name));
    const Json interfaces = rates_between(samples, std::move(before));
    if (screen) {
      screen->draw(title(request.interval) + lay_out(interfaces));
    } else {
      print(wants_json ? to_json_line(interfaces) : (round > 0 ? "\n" : "") + lay_out(interfaces));
    }
  }
}

}  // namespace ipoib
