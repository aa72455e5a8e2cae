// The soft fabric's management port. It answers SA requests on its own thread, from the subnet's
// shared state. Only CM datagrams and port events pass through the channel.
#pragma once

#include "datapath/hca/soft/management_channel.h"

namespace ipoib::soft {

std::unique_ptr<ManagementPort> make_management_port(std::shared_ptr<Medium> medium,
                                                     std::shared_ptr<ManagementChannel> channel);

}  // namespace ipoib::soft
