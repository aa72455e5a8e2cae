#include <fmt/chrono.h>

#include <ranges>
#include <thread>

#include "datapath/base/error.h"
#include "datapath/os/clock.h"
#include "tools/ipoibctl/rates.h"
#include "tools/ipoibctl/screen.h"
#include "tools/ipoibctl/text.h"
#include "tools/ipoibctl/watch.h"

namespace ipoib {
namespace {

// `ipoibctl peers` has the rest.
constexpr size_t kPeersShown = 10;

std::string amount(const Json& rate, std::string_view unit) {
  if (rate.is_null()) return "-";
  std::string text = with_prefix(rate).append(unit);
  if (unit.empty()) std::erase(text, ' ');
  return text;
}

std::string alarm(double rate) { return rate > 0 ? paint(Style::kRed, amount(rate, "")) : "0"; }

std::string delay(const Json& rates) {
  const Json& seconds = rates.at("delay_seconds");
  return seconds.is_null() ? "-" : fmt::format("{:.2f} ms", seconds.get<double>() * 1000);
}

// Wide enough for any rate, so that columns stand still.
std::string bits_heading(const char* text) { return fmt::format("{:>11}", text); }

std::string table(std::vector<Row> rows) {
  for (std::string& heading : rows.front()) heading = paint(Style::kBold, heading);
  return align(rows, 2);
}

std::string lay_out_peers(const Json& interfaces) {
  std::vector<Row> rows = {
      {"NAME", "PEER", bits_heading("TX"), "DROPS/S", "MARKS/S", "BACKLOG", "DELAY"}};
  for (const Json& rates : interfaces) {
    for (const Json& peer : rates.at("peers") | std::views::take(kPeersShown)) {
      rows.push_back({title_of(rates), cell(peer, peer.at("address").is_null() ? "mac" : "address"),
                      amount(peer.at("tx_bits_per_second"), "bit/s"),
                      alarm(peer.at("drops_per_second")), amount(peer.at("marks_per_second"), ""),
                      cell(peer, "backlog"), delay(peer)});
    }
  }
  return rows.size() > 1 ? "\n" + table(rows) : "";
}

std::string lay_out(const Json& interfaces) {
  if (interfaces.empty()) return "No ipoibd serves this network namespace.\n";
  std::vector<Row> rows = {{"NAME", "MODE", bits_heading("RX"), bits_heading("TX"), "RX_PPS",
                            "TX_PPS", "DROPS/S", "BACKLOG", "DELAY"}};
  std::string troubles;
  for (const Json& rates : interfaces) {
    const std::string name = title_of(rates);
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
                    amount(rates.at("tx_packets_per_second"), ""), alarm(drops),
                    cell(rates, "tx_backlog"), delay(rates)});
  }
  return table(rows) + (troubles.empty() ? "" : "\n" + troubles) + lay_out_peers(interfaces);
}

std::string title(Duration interval) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  return fmt::format("{:%H:%M:%S}, every {:g} s. Press q to quit.\n\n", local,
                     std::chrono::duration<double>(interval).count());
}

}  // namespace

void run_top(const Selection& selection, const WatchRequest& request, bool wants_json) {
  check_answers(selection);
  Samples samples = take_samples(selection);
  std::optional<Screen> screen;
  if (is_terminal() && !wants_json) {
    screen.emplace().draw(title(request.interval) + lay_out(rates_between(samples, {})));
  }
  for (uint64_t round = 0; round < request.count; ++round) {
    if (!screen) std::this_thread::sleep_for(request.interval);
    if (screen && !screen->wait_until(clock_now() + request.interval)) return;
    Samples before = std::exchange(samples, take_samples(selection));
    const Json interfaces = rates_between(samples, std::move(before));
    if (screen) {
      screen->draw(title(request.interval) + lay_out(interfaces));
    } else {
      print(wants_json ? to_json_line(interfaces) : (round > 0 ? "\n" : "") + lay_out(interfaces));
    }
  }
}

}  // namespace ipoib
