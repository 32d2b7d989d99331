#pragma once

#include <deque>
#include <list>
#include <vector>

#include "collectives/runtime/operation.hpp"
#include "collectives/schedules/selection.hpp"

namespace stretto::detail {

/// Runs one schedule at a time over a group's messages, and stops wherever it has to wait.
class Executor {
 public:
  explicit Executor(Group& group) : group_(group) {}

  /// Steps on device buffers go through windows, and wait for their copies.
  void start(Operation& operation, const Collective& collective, Devices devices);
  /// STRETTO_DONE, _ADVANCED or _STALLED; _FAILED if a user's operator threw.
  stretto_result advance(Operation& operation, const Collective& collective);
  void cancel();

  [[nodiscard]] const char* algorithm() const { return plans_.front().schedule.algorithm; }
  void list_awaited(std::vector<int>& ranks) const;

 private:
  struct Plan {
    Shape shape;
    const char* preference;
    Schedule schedule;
  };

  [[nodiscard]] std::byte* locate(const Collective& collective, const Region& region) const;
  [[nodiscard]] int device_of(const Region& region) const;
  void end_round();
  void communicate(Operation& operation, const Collective& collective);
  void compute(const Collective& collective);

  Group& group_;
  std::list<Plan> plans_;  // the most recently used first
  Shape question_shape_;
  Cursor cursor_;
  Scratch scratch_;
  std::deque<Transfer> transfers_;
  std::size_t transfers_used_ = 0;
  std::vector<const void*> sources_;

  /// Holds a message of this round. A received one has a place to go to.
  struct Stop {
    Window window;
    void* target;
    std::size_t bytes;
  };
  Devices devices_;
  std::vector<Stop> stops_;
};

}  // namespace stretto::detail
