#pragma once

#include "collectives/communicator/lifecycle.hpp"

namespace stretto::detail {

/// A copy or a combine, which involves no other rank. The caller's thread does it at the start,
/// unless a GPU can do it all in its stream's own time.
class LocalOperation final : public Operation, Task, Watched {
 public:
  /// The call has been checked.
  LocalOperation(Monitor& monitor, Lifecycle& lifecycle, Order order, const Call& call,
                 std::unique_ptr<Locations> its_locations);

  bool begin() override;
  void start(Lock& lock) override { take_turn(lock, 0); }
  Task& task() override { return *this; }
  void supervise(Clock::time_point now, bool is_waited_for) override {
    watchdog_.look(monitor_, *this, now, is_waited_for);
  }
  void reset_watchdog() override { watchdog_.reset(); }

 private:
  bool take_turn(Lock& lock, unsigned patience) override;
  [[nodiscard]] std::uint64_t progress_count() const override { return 0; }
  [[nodiscard]] std::optional<Awaited> awaited() const override;

  /// False if it has been left to a GPU.
  bool run_elsewhere();
  [[nodiscard]] bool suits_gpu() const;
  void enqueue() const;
  void run_on_host() const;

  Monitor& monitor_;
  Lifecycle& lifecycle_;
  Order order_;
  Call call_;
  const void* right_;  // of a combine
  Watchdog watchdog_;
  bool is_working_ = false;
};

}  // namespace stretto::detail
