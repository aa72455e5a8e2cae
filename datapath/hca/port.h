#pragma once
#include <vector>
#include "datapath/hca/management_port.h"
namespace ipoib {
struct Port {
  std::unique_ptr<ManagementPort> management;
  std::vector<std::unique_ptr<Adapter>> adapters;
};
}  // namespace ipoib
