// Opens the port that the user has chosen, on a soft fabric or a real adapter.
#pragma once

#include <variant>

#include "datapath/hca/capture/recorder.h"
#include "datapath/hca/port.h"
#include "datapath/hca/verbs/ports.h"

namespace ipoib {

struct SoftPortChoice {
  std::string fabric;
  Guid guid;
};
using PortChoice = std::variant<SoftPortChoice, verbs::Options>;

// With an adapter for each queue. All that passes through it feeds `recorder`.
Port open_port(const PortChoice& choice, unsigned queues, capture::Recorder& recorder);

}  // namespace ipoib
