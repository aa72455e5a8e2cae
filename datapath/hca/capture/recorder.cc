#include "datapath/hca/capture/recorder.h"

#include <chrono>
#include <mutex>

#include "datapath/base/error.h"

namespace ipoib::capture {

Recorder::Session Recorder::start(uint32_t snap_length) {
  if (settings_.buffer) {
    throw Error("a capture of this interface is running already; end that first");
  }
  publish(
      {std::make_shared<SharedRings>(SharedRings::create(writers_)), snap_length, settings_.local});
  const auto stop = [](Recorder* self) { self->publish({.local = self->settings_.local}); };
  return {settings_.buffer->descriptor(), std::shared_ptr<Recorder>(this, stop)};
}

void Recorder::set_port(const LocalAddress& local) {
  if (local != settings_.local) publish({settings_.buffer, settings_.snap_length, local});
}

void Recorder::publish(Settings settings) {
  const std::lock_guard lock(mutex_);
  std::swap(settings_, settings);
  ++revision_;
}

// If they are being changed just now, the next turn tries again.
void Recorder::Writer::copy_settings() {
  const std::shared_lock lock(recorder_.mutex_, std::try_to_lock);
  if (!lock) return;
  revision_ = recorder_.revision_;
  settings_ = recorder_.settings_;
  const auto rings = settings_.buffer ? settings_.buffer->rings() : std::span<FrameRing>();
  ring_ = index_ < rings.size() ? &rings[index_] : nullptr;
}

void Recorder::Writer::write(const Envelope& envelope, Bytes payload, Bytes more_payload) const {
  const Framing framing(envelope, payload.size() + more_payload.size());
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  ring_->push(now.count(), std::array{framing.headers(), payload, more_payload, framing.trailer()},
              settings_.snap_length);
}

}  // namespace ipoib::capture
