#include "netif/neighbour/announcer.h"

namespace ipoib {
namespace {

constexpr std::array<Duration, 3> kRounds = {0ms, 200ms, 700ms};

}  // namespace

void Announcer::set_carrier(bool carrier, TimePoint now) {
  has_carrier_ = carrier;
  due_.clear();
  hello_ = Schedule{.started_at = now};
  for (auto& [address, schedule] : schedules_) schedule = {schedule.announcement, now};
  timer_.schedule(now);
}

void Announcer::announce(const NeighbourProbe& announcement, TimePoint now) {
  withdraw(announcement.target);
  if (schedules_.size() == kMaxAddresses) return;
  Schedule& schedule = schedules_[announcement.target] = {announcement, now};
  if (has_carrier_) advance(schedule, now);
}

void Announcer::send(const NeighbourProbe& question) {
  if (has_carrier_ && !due_.full()) due_.push(question);
}

void Announcer::poll(TimePoint now) {
  if (!timer_.fire(now) || !has_carrier_) return;
  if (hello_) {
    hello_->announcement.asker = host_.mac;
    if (!advance(*hello_, now)) hello_.reset();
  }
  for (auto entry = schedules_.begin(); entry != schedules_.end();) {
    entry = advance(entry->second, now) ? std::next(entry) : schedules_.erase(entry);
  }
}

bool Announcer::advance(Schedule& schedule, TimePoint now) {
  if (now >= schedule.started_at + kRounds[schedule.sent]) {
    send(schedule.announcement);
    if (++schedule.sent == kRounds.size()) return false;
  }
  timer_.schedule(schedule.started_at + kRounds[schedule.sent]);
  return true;
}

}  // namespace ipoib
