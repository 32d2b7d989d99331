// Runs a communicator's collectives one after another.
//
// While the queue is empty, a call that its plan allows goes straight to the team: on the caller's
// thread, and with no lock, allocation or clock. It joins the queue only if a peer is late.
#pragma once

#include <atomic>

#include "collectives/communicator/lifecycle.hpp"
#include "collectives/communicator/timeline.hpp"
#include "collectives/plan/plans.hpp"

namespace stretto::detail {

class CollectiveQueue;

struct CollectiveOperation final : Operation {
  /// The plan is bound to the call.
  CollectiveOperation(CollectiveQueue& its_queue, const Call& call, const Plan& plan,
                      std::unique_ptr<Locations> its_locations);

  /// Copies the blocks, which the plan's next call would overwrite.
  void keep_blocks(int size);
  /// It has been numbered, and the team's routine has returned `result`, which is not "done".
  void take_over(stretto_result result);

  bool begin() override;
  void start(Lock& lock) override;
  Task& task() override;
  void supervise(Clock::time_point now, bool is_waited_for) override;
  void reset_watchdog() override;

  CollectiveQueue& queue;
  Work work;
  stretto_team_routine routine;  // null unless it may go straight to the team
  std::size_t traced_bytes;
  std::vector<stretto_block> blocks;
  bool has_begun = false;
  std::exception_ptr failure_to_begin;
  CollectiveOperation* next_in_queue = nullptr;
};

class CollectiveQueue final : public Task, Watched {
 public:
  CollectiveQueue(Messenger& messenger, Selector& selector, Lifecycle& lifecycle)
      : messenger_(messenger),
        monitor_(messenger.monitor()),
        selector_(selector),
        lifecycle_(lifecycle),
        patience_(messenger.fabric().is_crowded() ? 0 : 1000) {}

  // For the thread that starts collectives, without the lock.

  [[nodiscard]] bool is_clear() const {
    return !is_busy_.load(std::memory_order_acquire) && !monitor_.has_failed();
  }
  /// Numbers the call and gives it to the team. With `waits` it goes on for as long as peers keep
  /// up.
  [[gnu::always_inline]] stretto_result run_quickly(stretto_team_routine routine,
                                                    Collective& collective, bool waits) {
    CallHistory& history = monitor_.history();
    TeamEngine& team = *selector_.team();
    set_call(collective.signature, history.next());
    stretto_result result = team.run(routine, collective);
    history.record(
        collective.signature);  // after the run, so that it overlaps the peer's read of the flag
    if (result != STRETTO_DONE && waits) result = keep_running(routine, collective, result);
    if (result == STRETTO_DONE)
      algorithm_.store(team.report().algorithm, std::memory_order_relaxed);
    return result;
  }
  [[nodiscard]] TeamEngine& team() const { return *selector_.team(); }
  /// Any thread.
  [[nodiscard]] const char* last_algorithm() const {
    return algorithm_.load(std::memory_order_relaxed);
  }

  // With the lock.

  void push(CollectiveOperation& operation, Lock& lock);
  bool take_turn(Lock& lock, unsigned patience) override;
  [[nodiscard]] Link* awaited_link() const override;
  void supervise(Clock::time_point now) { watchdog_.look(monitor_, *this, now, true); }
  void reset_watchdog() { watchdog_.reset(); }
  [[nodiscard]] bool is_idle() const { return front_ == nullptr && !is_working_; }
  [[nodiscard]] bool is_working() const { return is_working_; }
  /// A failure from now on leaves the team as it is, since peers may still be finishing a call.
  void spare_team() { is_team_spared_ = true; }
  void observe(std::unique_ptr<Timeline> timeline) { timeline_ = std::move(timeline); }
  void close_timeline() {
    if (timeline_ != nullptr && !is_working_) timeline_->close();
  }

 private:
  /// Of the collective at the front.
  enum class Phase : std::uint8_t { waiting, timing_arrivals, running };

  stretto_result keep_running(stretto_team_routine routine, const Collective& collective,
                              stretto_result result);
  /// Without the lock.
  stretto_result advance(CollectiveOperation& operation);
  stretto_result advance_or_fail(CollectiveOperation& operation, Lock& lock);
  void pop();
  void end_all(Lock& lock);

  [[nodiscard]] std::uint64_t progress_count() const override { return progress_count_; }
  [[nodiscard]] std::optional<Awaited> awaited() const override;

  Messenger& messenger_;
  Monitor& monitor_;
  Selector& selector_;
  Lifecycle& lifecycle_;
  unsigned patience_;
  std::atomic<bool> is_busy_ = false;  // whether there is a front
  std::atomic<const char*> algorithm_ = "";

  CollectiveOperation* front_ = nullptr;
  CollectiveOperation* back_ = nullptr;
  bool is_working_ = false;
  bool is_stalled_ = false;  // in its last turn. Otherwise engines cannot say what it awaits
  bool is_team_spared_ = false;
  bool has_cancelled_ = false;
  Phase phase_ = Phase::waiting;
  Route route_;
  std::uint64_t progress_count_ = 0;
  Watchdog watchdog_;
  std::unique_ptr<Timeline> timeline_;
  std::unique_ptr<Subwork> arrivals_;  // the exchange of times for the timeline
};

}  // namespace stretto::detail
