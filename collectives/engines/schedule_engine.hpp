#pragma once

#include "collectives/engines/schedule_walker.hpp"

namespace stretto::detail {

/// Runs any collective, as a schedule of messages among all the ranks.
class ScheduleEngine final : public Engine {
 public:
  ScheduleEngine(Planner& planner, Messenger& messenger, Order order)
      : planner_(planner), messenger_(messenger), order_(order), walker_(messenger) {}

  stretto_result advance(Work& work) override;
  void list_awaited(std::vector<int>& ranks) const override { walker_.list_awaited(ranks); }
  void cancel() override;

 private:
  void begin(const Work& work);

  Planner& planner_;
  Messenger& messenger_;
  Order order_;
  Shape shape_;
  const Schedule* schedule_ = nullptr;  // null between calls
  CallScratch scratch_;
  ScheduleWalker walker_;
};

}  // namespace stretto::detail
