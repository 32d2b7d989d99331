#pragma once

#include <queue>
#include <vector>

#include "workloads/wavefront/model/context.hpp"

namespace wavefront {

/// Deals work-groups to the compute units that have room. Every rank runs the same one.
class Dispatcher {
 public:
  /// It hears of a completion `delay` cycles late.
  Dispatcher(const Machine& machine, Cycle delay)
      : machine_(machine),
        delay_(delay),
        total_(machine.dispatch.groups()),
        room_(machine.config.compute_units(), {machine.capacity.waves, machine.capacity.groups}) {}

  /// Calls `place(unit, group, cycle)` for all that it places in a window.
  template <class Place>
  void run(Cycle begin, Cycle end, const Place& place) {
    for (Cycle now = std::max(begin, next_event()); now < end;
         now = std::max(now + 1, next_event())) {
      for (; !heard_.empty() && heard_.top().cycle <= now; heard_.pop()) {
        room_[heard_.top().unit].waves += heard_.top().waves;
        ++room_[heard_.top().unit].groups;
      }
      is_full_ = false;
      for (u32 i = 0; i < machine_.config.groups_per_cycle && placed_ < total_ && !is_full_; ++i) {
        const Dispatch& dispatch = machine_.dispatch;
        is_full_ = !reserve(waves_in(dispatch.group_size(dispatch.group_id(placed_))));
        if (!is_full_) place(last_unit_, placed_++, now);
      }
    }
  }

  void hear(Completion completion) {
    ++completed_;
    last_completion_ = std::max(last_completion_, completion.cycle);
    completion.cycle += delay_;
    heard_.push(completion);
  }

  [[nodiscard]] Cycle next_event() const {
    if (placed_ == total_) return never;
    if (!is_full_) return 0;
    return heard_.empty() ? never : heard_.top().cycle;
  }

  [[nodiscard]] u64 completed() const { return completed_; }
  [[nodiscard]] u64 total() const { return total_; }
  [[nodiscard]] Cycle last_completion() const { return last_completion_; }

 private:
  struct Room {
    u32 waves;
    u32 groups;
  };

  struct IsLater {
    bool operator()(const Completion& a, const Completion& b) const { return a.cycle > b.cycle; }
  };

  bool reserve(u32 waves) {
    for (u32 step = 1; step <= room_.size(); ++step) {
      const u32 unit = (last_unit_ + step) % room_.size();
      Room& room = room_[unit];
      if (room.groups == 0 || room.waves < waves) continue;
      room = {room.waves - waves, room.groups - 1};
      last_unit_ = unit;
      return true;
    }
    return false;
  }

  const Machine& machine_;
  Cycle delay_;
  u64 total_;
  std::vector<Room> room_;
  std::priority_queue<Completion, std::vector<Completion>, IsLater> heard_;
  u32 last_unit_ = ~0U;
  u64 placed_ = 0;
  u64 completed_ = 0;
  Cycle last_completion_ = 0;
  bool is_full_ = false;
};

}  // namespace wavefront
