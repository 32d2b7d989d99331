// The making of one rank of a communicator. It runs on a thread of its own, and any other thread
// may wait for it or abort it.
#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>

#include "stretto/stretto.h"

namespace stretto::nccl {

class StartUp {
 public:
  /// Announces `run`. Until then a group has put it off.
  void expect();
  /// Keeps what `steps` throws for `await`. False if it has failed or been aborted.
  bool run(const std::function<void()>& steps) noexcept;
  /// For a step that makes collective calls on a host communicator, which `abort` then fails.
  void use(stretto_comm* host, const std::function<void()>& step);
  /// For a step that waits on sockets.
  [[nodiscard]] const std::atomic<bool>& is_aborted() const { return is_aborted_; }

  [[nodiscard]] bool is_running() const { return state_ == State::running; }
  /// Throws unless it has succeeded.
  void await() const;
  /// False if it had already succeeded. Otherwise it has failed on return, or will at once when
  /// run.
  bool abort();
  /// Waits for its end. False if `abort` has left its thread behind, stuck where nothing can reach
  /// it.
  [[nodiscard]] bool await_thread() const;

 private:
  enum class State { put_off, running, succeeded, failed };

  /// With the lock. The first outcome is kept.
  void end(std::exception_ptr failure);

  mutable std::mutex mutex_;
  mutable std::condition_variable ended_;
  std::atomic<State> state_ = State::put_off;
  std::exception_ptr failure_;
  std::atomic<bool> is_aborted_ = false;
  bool is_left_behind_ = false;
  stretto_comm* host_in_use_ = nullptr;
};

}  // namespace stretto::nccl
