// What a thread's loop needs of an Adapter or a ManagementPort: its events, and a way to sleep.
#pragma once

#include <infiniband/verbs.h>

#include <optional>

#include "datapath/base/non_movable.h"
#include "datapath/base/time.h"
#include "datapath/wire/identifiers.h"

namespace ipoib {

struct AdapterEvent {
  ibv_event_type type{};
  // For an event about a queue pair.
  Qpn qpn{};
};

// These can come twice, late or not at all, so each is only a reason to look at the port again.
constexpr bool is_port_event(ibv_event_type type) {
  return type == IBV_EVENT_PORT_ACTIVE || type == IBV_EVENT_PORT_ERR ||
         type == IBV_EVENT_LID_CHANGE || type == IBV_EVENT_GID_CHANGE ||
         type == IBV_EVENT_PKEY_CHANGE || type == IBV_EVENT_SM_CHANGE ||
         type == IBV_EVENT_CLIENT_REREGISTER;
}

class EventSource : public NonMovable {
 public:
  // Does a bounded share of the work that hardware would do by itself. Call it first in each turn.
  virtual void advance(TimePoint now) = 0;
  virtual std::optional<AdapterEvent> next_event() = 0;

  // After this, the caller may sleep until descriptor() is readable or the returned time comes.
  virtual TimePoint prepare_to_sleep() = 0;
  virtual int descriptor() const = 0;
  // Call it when descriptor() is readable, also in a loop that never sleeps.
  virtual void clear_descriptor() = 0;
};

}  // namespace ipoib
