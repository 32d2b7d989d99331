#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <thread>

#include "collectives/devices/locations.hpp"
#include "collectives/health/watchdog.hpp"
#include "collectives/network/task.hpp"

namespace stretto::detail {

struct Continuation;

/// A call that could not end at once, or a persistent one. The fabric's lock guards it.
struct Operation : Listed<Operation> {
  enum class State : std::uint8_t {
    finished,  // or not started
    running,
    continuing,  // has succeeded, and its continuation has yet to return
  };

  Operation();
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  virtual ~Operation();

  /// Does what needs no lock. True if that was all, whether or not it has set `error`.
  virtual bool begin() = 0;
  /// The rest of the start. It is running by now, and may finish.
  virtual void start(Lock& lock) = 0;
  /// What moves it on, and ends it once the communicator has failed.
  virtual Task& task() = 0;
  virtual void supervise(Clock::time_point now, bool is_waited_for) = 0;
  /// A wait begins, whose timeout counts from now.
  virtual void reset_watchdog() = 0;

  /// No lock.
  [[nodiscard]] bool has_succeeded() const {
    return state.load(std::memory_order_acquire) == State::finished && !error;
  }

  std::atomic<State> state = State::finished;
  Status status;
  std::exception_ptr error;
  std::unique_ptr<Locations> locations;  // null if all is in ordinary host memory

  // Only for one that a Request holds.
  std::size_t allocated_bytes = 0;
  std::shared_ptr<const void> function;  // a copy of the user's operator
  std::unique_ptr<Continuation> continuation;
  int exceptions_at_start = 0;
  int pins = 0;
  bool is_reported = true;    // by wait_any, since it was last started
  bool is_counted = false;    // among the fabric's requests
  bool is_abandoned = false;  // its Request is gone, so the last pin frees it
};

}  // namespace stretto::detail
