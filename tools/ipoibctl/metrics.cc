#include "tools/ipoibctl/metrics.h"

#include <fmt/format.h>

#include "datapath/base/error.h"
#include "tools/control/client.h"
#include "tools/ipoibctl/targets.h"
#include "tools/ipoibctl/text.h"

namespace ipoib {
namespace {

using Labels = std::vector<std::pair<std::string_view, std::string>>;

struct Metric {
  std::string name;
  std::string help;
  Labels labels;
  Json value;
  // For the parts of a histogram, such as "_sum".
  std::string_view suffix{};
};

// What the counters of the queueing delay start with.
constexpr std::string_view kDelayPrefix = "tx_queue_delay_";

std::string label_value(std::string_view value) {
  std::string text = "\"";
  for (const char letter : printable(value)) {
    if (letter == '"' || letter == '\\') text += '\\';
    text += letter;
  }
  return text + '"';
}

bool is_metric_name(std::string_view name) {
  return !name.empty() &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string_view::npos;
}

Metric from_counter(const std::string& key, uint64_t value) {
  if (is_drop_counter(key)) {
    const size_t at = key.find(kDropMark);
    return {"drops_total",
            "Packets dropped.",
            {{"direction", key.substr(0, at)}, {"reason", key.substr(at + kDropMark.size())}},
            value};
  }
  const bool is_level = key == "tx_backlog" || key == "tx_buffers_in_use";
  return {key + (is_level ? "" : "_total"), key + " of ipoibctl stats.", {}, value};
}

void add_delay_histogram(std::vector<Metric>& metrics, const Json& stats) {
  const auto add = [&](std::string_view suffix, Labels labels, Json value) {
    metrics.push_back({"tx_queue_delay_seconds", "How long frames waited to be sent.",
                       std::move(labels), std::move(value), suffix});
  };
  const auto count = [&](std::string_view key) {
    return stats.at(std::string(kDelayPrefix).append(key)).get<uint64_t>();
  };
  const auto frames = stats.at("tx_queue_frames").get<uint64_t>();
  for (const auto& [bound, key] :
       {std::pair{"0.001", "over_1ms"}, {"0.01", "over_10ms"}, {"0.1", "over_100ms"}}) {
    add("_bucket", {{"le", bound}}, frames - count(key));
  }
  add("_bucket", {{"le", "+Inf"}}, frames);
  add("_sum", {}, static_cast<double>(count("us")) / 1e6);
  add("_count", {}, frames);
}

std::vector<Metric> measure(const Target& target) {
  const Json show = target.ask("show");
  Labels facts;
  for (const char* key : {"mode", "hca", "guid", "pkey"}) facts.emplace_back(key, cell(show, key));
  std::vector<Metric> metrics = {
      {"info", "How the interface is set up.", facts, 1},
      {"carrier",
       "Whether the broadcast group is joined.",
       {},
       show.at("carrier") == true ? 1U : 0U},
      {"mtu_bytes", "The interface's MTU.", {}, show.at("mtu").get<uint64_t>()}};
  const Json stats = target.ask("stats");
  for (const auto& item : stats.items()) {
    if (!is_metric_name(item.key())) control::throw_other_version(target.name);
    if (!item.key().starts_with(kDelayPrefix))
      metrics.push_back(from_counter(item.key(), item.value().get<uint64_t>()));
  }
  if (stats.contains("tx_queue_frames")) add_delay_histogram(metrics, stats);
  return metrics;
}

// The format wants each metric's lines together, under one heading.
class Exposition {
 public:
  void add(const Target& target, const Metric& metric) {
    std::string& lines = families_[metric.name];
    if (lines.empty()) {
      const char* type = metric.name.ends_with("_total") ? "counter" : "gauge";
      lines = fmt::format("# HELP ipoib_{0} {1}\n# TYPE ipoib_{0} {2}\n", metric.name, metric.help,
                          metric.suffix.empty() ? type : "histogram");
    }
    lines += fmt::format("ipoib_{}{}{{interface={}", metric.name, metric.suffix,
                         label_value(target.name));
    if (target.netns) lines += ",netns=" + label_value(*target.netns);
    for (const auto& [label, value] : metric.labels) {
      lines += fmt::format(",{}={}", label, label_value(value));
    }
    lines += fmt::format("}} {}\n", metric.value.dump());
  }

  std::string text() const {
    std::string all;
    for (const auto& [name, lines] : families_) all += lines;
    return all;
  }

 private:
  std::map<std::string, std::string> families_;
};

}  // namespace

void print_metrics(const Selection& selection) {
  check_served(selection);
  Exposition exposition;
  std::exception_ptr failure;
  for (const Target& each : list_targets(selection)) {
    const std::exception_ptr silence = visit_each({each}, [&](const Target& target) {
      for (const Metric& metric : measure(target)) exposition.add(target, metric);
    });
    exposition.add(each, {"up", "Whether the daemon answered.", {}, silence ? 0U : 1U});
    if (silence) failure = silence;
  }
  print(exposition.text());
  if (failure) std::rethrow_exception(failure);
}

}  // namespace ipoib
