#include "tools/ipoibd/table_use.h"

namespace ipoib {
namespace {

std::vector<TableUse> shared_tables(const Interface& interface) {
  const GroupTable& groups = interface.control().groups();
  const auto send_only = std::ranges::count_if(groups.entries(), [](const auto& entry) {
    return !entry.second.is_wanted && entry.second.sent_at;
  });
  return {{"guests", interface.endpoints().guests().size(), interface.endpoints().guest_limit()},
          {"neighbours", interface.neighbours().size(), NeighbourTable::kMaxNeighbours},
          {"paths", interface.control().paths().entries().size(), PathTable::kMaxPaths},
          {"groups", interface.groups_needed(), GroupTable::kMaxWanted},
          {"send-only groups", static_cast<size_t>(send_only), GroupTable::kMaxSendOnly},
          {"announced addresses", interface.host().addresses.size(), Announcer::kMaxAddresses}};
}

std::vector<TableUse> tables_of_queue(Queue& queue, FrontQueue& /*host*/) {
  size_t outbound = 0;
  size_t inbound = 0;
  for (const auto& [id, connection] : queue.connections().entries()) {
    if (connection.channel != nullptr) ++(connection.is_outbound ? outbound : inbound);
  }
  return {{"next hops", queue.hops().entries().size(), HopCache::kMaxHops},
          {"outbound connections", outbound, queue.datapath().sender_limit()},
          {"inbound connections", inbound, queue.datapath().receiver_limit()}};
}

}  // namespace

std::vector<TableUse> read_table_use(Driver& driver) {
  std::vector<TableUse> fullest = driver.with_queue(0, tables_of_queue);
  for (unsigned index = 1; index < driver.queue_count(); ++index) {
    std::ranges::transform(fullest, driver.with_queue(index, tables_of_queue), fullest.begin(),
                           [](const TableUse& one, const TableUse& other) {
                             return one.used >= other.used ? one : other;
                           });
  }
  std::vector<TableUse> all = driver.with_interface(shared_tables);
  all.insert(all.end(), fullest.begin(), fullest.end());
  return all;
}

}  // namespace ipoib
