#pragma once
#include "datapath/hca/adapter.h"
namespace ipoib {
using ManagementPort = Adapter;
}
