#include "tools/capture/recorder.h"

#include "datapath/base/error.h"

namespace ipoib::capture {

Recorder& Recorder::of_process() {
  static Recorder recorder;
  return recorder;
}

Recorder::Session Recorder::start(uint32_t snap_length) {
  if (orders_.buffer) throw Error("a capture of this interface is running already; end that first");
  publish(
      {std::make_shared<SharedRings>(SharedRings::create(adapters_)), snap_length, orders_.port});
  const auto stop = [](Recorder* self) { self->publish({.port = self->orders_.port}); };
  return {orders_.buffer->descriptor(), std::shared_ptr<Recorder>(this, stop)};
}

void Recorder::set_port(const Port& port) {
  if (port != orders_.port) publish({orders_.buffer, orders_.snap_length, port});
}

Recorder::Orders Recorder::orders() const {
  const std::lock_guard lock(mutex_);
  return orders_;
}

void Recorder::publish(Orders orders) {
  const std::lock_guard lock(mutex_);
  std::swap(orders_, orders);
  ++revision_;
}

}  // namespace ipoib::capture
