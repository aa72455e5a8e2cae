// How full the link's tables are, for `ipoibctl doctor`.
#pragma once

#include "netif/runtime/driver.h"

namespace ipoib {

struct TableUse {
  std::string_view table;
  size_t used;
  size_t limit;
};

// Of a table that each queue has, it gives the fullest.
std::vector<TableUse> read_table_use(Driver& driver);

}  // namespace ipoib
