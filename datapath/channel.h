// A channel is a queue pair with its send queue. This is what UD and RC channels have in common.
#pragma once

#include "datapath/dimensions.h"
#include "datapath/hca/transitions.h"
#include "datapath/reaper.h"
#include "datapath/receive_queue.h"

namespace ipoib {

// How long a failed queue pair has to flush its sends before we take the buffers back anyway.
inline constexpr Duration kDrainLimit = 500ms;
// The watchdog is a last resort, for an adapter that completes nothing.
inline constexpr Duration kWatchdogLimit = 5s;
inline constexpr Duration kWatchdogTick = 1s;

// What a channel takes from its datapath. Queue pairs are made, changed and destroyed in jobs,
// since a real adapter takes milliseconds over each. A channel must outlive its jobs.
struct ChannelServices {
  Adapter& adapter;
  Reaper& reaper;
  Counters& counters;
  // Fires when a job is done.
  Timer& timer;
};

class Channel : public NonMovable {
 public:
  // Whether a job is under way.
  bool is_busy() const { return jobs_ > 0; }

 protected:
  explicit Channel(const ChannelServices& services) : services_(services) {}

  // `done` may be empty.
  void run(const std::function<int()>& work, const std::function<void(int)>& done);
  // Faults a queue whose completions have stopped. Returns when to look again.
  TimePoint watch(SendQueue& queue, Duration limit, const char* cause, TimePoint now) const;
  // The queue pair must be gone already, since the adapter may read the ring's buffers until then.
  void discard(SendQueue& queue) const;

  ChannelServices services_;

 private:
  unsigned jobs_ = 0;
};

}  // namespace ipoib
