#include "netif/runtime/open_port.h"

#include "datapath/hca/capture/capturing_port.h"
#include "datapath/hca/soft/shm/shared_medium.h"
#include "datapath/hca/soft/soft_port.h"

namespace ipoib {
namespace {

Port open_soft_port(const SoftPortChoice& choice, unsigned queues) {
  std::vector<std::unique_ptr<soft::Medium>> media(queues);
  for (auto& medium : media) medium = soft::open_shared_medium(choice.fabric, choice.guid);
  return soft::open_port(std::move(media));
}

}  // namespace

Port open_port(const PortChoice& choice, unsigned queues, capture::Recorder& recorder) {
  const auto* soft = std::get_if<SoftPortChoice>(&choice);
  return capture::make_capturing(soft != nullptr
                                     ? open_soft_port(*soft, queues)
                                     : verbs::open_port(std::get<verbs::Options>(choice), queues),
                                 recorder);
}

}  // namespace ipoib
