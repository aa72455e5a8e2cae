// The steps that judge counters, tables and the machine's ports.
#include "datapath/counters.h"
#include "datapath/hca/verbs/ports.h"
#include "tests/unit/doctor/findings.h"
#include "tools/ipoibctl/doctor/drops_step.h"
#include "tools/ipoibctl/doctor/tables_step.h"
#include "tools/ipoibctl/text.h"

namespace ipoib::doctor {
namespace {

using testing::HasSubstr;
using testing::Not;

// The second reading is there only for a step that waits for it.
StatsReader readings(const Json& first, const Json& second) {
  return [=](Duration pause) { return pause >= 1s ? second : first; };
}

StatsReader rising(const std::string& key) { return readings({{key, 5}}, {{key, 8}}); }

TEST(DropsStep, FailsForThoseThatRiseAndAdvisesOnTheWorst) {
  const Json before = {
      {"tx_packets", 1}, {"tx_drop_too_big", 9}, {"tx_drop_vlan", 0}, {"tx_drop_flushed", 4}};
  const Json after = {
      {"tx_packets", 99}, {"tx_drop_too_big", 10}, {"tx_drop_vlan", 7}, {"tx_drop_flushed", 4}};
  const Finding found = check_drops(readings(before, after), {});
  EXPECT_THAT(found, fails("rising", "use a partition"));
  EXPECT_EQ(found.detail, "drops are rising: tx_drop_too_big by 1, tx_drop_vlan by 7");
}

TEST(DropsStep, OnlyListsOldOnes) {
  const Json stats = {{"tx_drop_not_ip", 3}, {"tx_drop_vlan", 9}};
  EXPECT_THAT(check_drops(readings(stats, stats), {}),
              passes("not rising: tx_drop_vlan 9; harmless: tx_drop_not_ip 3"));
  const Json restarted = {{"tx_drop_vlan", 0}};
  EXPECT_THAT(check_drops(readings(stats, restarted), {}), passes("not rising"));
}

TEST(DropsStep, DoesNotWaitWhileNothingHarmfulWasEverDropped) {
  const auto read_once = [](Duration pause) {
    EXPECT_EQ(pause, 0s);
    return Json{{"tx_packets", 7}, {"tx_drop_not_ip", 3}, {"tx_drop_vlan", 0}};
  };
  EXPECT_THAT(check_drops(read_once, {}), passes("only harmless ones: tx_drop_not_ip 3"));
}

TEST(DropsStep, SomeAreHarmlessOnlyOnABridgeOrADpdkPort) {
  EXPECT_THAT(check_drops(rising("tx_drop_unknown_neighbour"), {}), fails("by 3", "ip neigh"));
  EXPECT_THAT(check_drops(rising("tx_drop_unknown_neighbour"), {.is_bridged = true}),
              passes("harmless"));
  EXPECT_THAT(check_drops(rising("tx_drop_looped"), {.is_bridged = true}),
              fails("by 3", "one place"));
  EXPECT_THAT(check_drops(rising("tx_drop_looped"), {.has_tap = false}), passes("harmless"));
}

TEST(DropsStep, EachCounterIsHarmlessOrHasItsOwnRemedy) {
  constexpr const char* kFallback = "docs/counters.md";
  EXPECT_THAT(check_drops(rising("tx_drop_of_a_later_release"), {}), fails("by 3", kFallback));
  for (const auto& [name, value] : Counters().list()) {
    if (!is_drop_counter(name)) continue;
    EXPECT_THAT(check_drops(rising(std::string(name)), {}).remedy, Not(HasSubstr(kFallback)));
  }
}

TEST(CountersStep, FailsOnlyWhileTheLinksErrorsRise) {
  EXPECT_THAT(check_counters(rising("port_symbol_error")),
              fails("port_symbol_error by 3", "cable"));
  const Json old = {{"port_symbol_error", 5}};
  EXPECT_THAT(check_counters(readings(old, old)), passes("port_symbol_error 5"));
  EXPECT_THAT(check_counters(rising("port_xmit_discards")), passes("port_xmit_discards 5"));
}

Finding check_table(const char* table, int used, int limit) {
  return check_tables(Json::array({{{"table", table}, {"used", used}, {"limit", limit}}}));
}

TEST(TablesStep, FailsAtTheDaemonsLimitForATableThatRefuses) {
  for (const char* table : {"guests", "groups", "outbound connections", "inbound connections"}) {
    EXPECT_THAT(check_table(table, 76, 77), passes(std::string(table) + " 76/77"));
    EXPECT_THAT(check_table(table, 77, 77), fails(std::string(table) + " is full", "ipoibctl"));
  }
  EXPECT_THAT(check_table("inbound connections", 0, 0), passes("empty"));
}

TEST(TablesStep, OnlyNamesAFullTableWhoseOldestEntryMakesWay) {
  EXPECT_THAT(check_table("neighbours", 4096, 4096), passes("neighbours 4096/4096 (full)"));
}

using Ports = std::vector<verbs::PortDescription>;

Ports one_port(const char* state) {
  return {{.device = "mlx5_0",
           .number = 1,
           .state = state,
           .physical_state = "",
           .link_layer = "InfiniBand"}};
}

Finding take_machine_step(std::string_view name, PortLister list_ports) {
  const Steps steps = machine_steps(list_ports);
  return std::ranges::find(steps, name, &Step::name)->check();
}

TEST(MachineSteps, NeedAnAdapterThenALinkThenASubnetManager) {
  const PortLister none = [] { return Ports(); };
  const PortLister down = [] { return one_port("Down"); };
  const PortLister linked = [] { return one_port("Initializing"); };
  const PortLister active = [] { return one_port("Active"); };
  EXPECT_THAT(take_machine_step("adapter", none), fails("no RDMA adapter", "soft fabric"));
  EXPECT_THAT(take_machine_step("adapter", down), passes("mlx5_0/1"));
  EXPECT_THAT(take_machine_step("port", down), fails("no port has a link", "cables"));
  EXPECT_THAT(take_machine_step("port", linked), passes("mlx5_0/1 has a link"));
  EXPECT_THAT(take_machine_step("sm", linked), fails("no subnet manager", "opensm"));
  EXPECT_THAT(take_machine_step("sm", active), passes("mlx5_0/1 active"));
}

}  // namespace
}  // namespace ipoib::doctor
