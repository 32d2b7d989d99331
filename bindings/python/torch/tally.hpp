// Tells a rank with CPU tensors whether a peer has enqueued the same call on a GPU, in which case
// it must enqueue too.
//
// A rank that enqueues waits for nobody and must not be slowed, so it only counts its calls. Now
// and then a thread compares the ranks' counts, in an all-reduce on a communicator of its own. A
// rank that is about to make a call on the host does so at once, and again until all ranks are at
// that call or one has passed it.
#pragma once

#include <stretto/stretto.h>

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>

namespace stretto::pytorch {

/// Any thread may `abort`. One at a time calls the rest.
class Tally {
 public:
  enum class Answer : std::uint8_t { all_on_host, some_enqueued, timed_out };

  /// Takes over `comm`, which has the group's ranks and no other use.
  explicit Tally(stretto_comm* comm) : comm_(comm) {
    is_off_ = stretto_set_timeout(comm_, 0) != STRETTO_OK;
    thread_ = std::thread([this] { compare_now_and_then(); });
  }
  Tally(const Tally&) = delete;
  Tally& operator=(const Tally&) = delete;

  ~Tally() {
    {
      const std::scoped_lock lock(mutex_);
      is_off_ = true;
    }
    wake_.notify_one();
    thread_.join();
    abort("its group has ended");
    stretto_request_free(pending_);
    stretto_comm_free(comm_);
  }

  /// After every call that was not refused, other than a captured one.
  void count_call() { position_ = (position_ | 1) + 1; }

  /// Replays are not counted. So from here on, all ranks take every call that they ask about for
  /// one on the host.
  void note_capture() { has_captured_ = true; }

  /// Before a call on the host. After a timeout, stretto_last_error names the late rank.
  Answer ask(double timeout_seconds) {
    const std::scoped_lock lock(mutex_);
    const std::int64_t own = position_ |= 1;
    const auto has_been_passed = [&] { return !has_captured_ && furthest_ > own; };
    int status = stretto_set_timeout(comm_, timeout_seconds);
    while (status == STRETTO_OK && !is_off_ && hindmost_ != own && !has_been_passed()) {
      if (pending_ == nullptr) status = start_comparing();
      if (status == STRETTO_OK) status = stretto_wait(pending_, nullptr);
      if (status == STRETTO_OK) end_comparing();
    }
    if (status == STRETTO_OK) status = stretto_set_timeout(comm_, 0);
    if (status == STRETTO_TIMEOUT) return Answer::timed_out;
    // A peer has left. If the call needs it, the call itself will say so.
    is_off_ |= status != STRETTO_OK;
    return has_been_passed() ? Answer::some_enqueued : Answer::all_on_host;
  }

  void abort(const char* reason) { stretto_abort(comm_, reason); }

 private:
  static constexpr std::chrono::milliseconds interval{50};

  int start_comparing() {
    const std::int64_t own = position_;
    largest_ = {own, -own, has_captured_ ? 1 : 0};
    return stretto_all_reduce(comm_, largest_.data(), largest_.data(), largest_.size(), STRETTO_I64,
                              stretto_builtin(STRETTO_MAX), &pending_);
  }

  void end_comparing() {
    stretto_request_free(pending_);
    pending_ = nullptr;
    furthest_ = largest_[0];
    hindmost_ = -largest_[1];
    is_off_ |= largest_[2] != 0;
  }

  /// Ranks stop comparing once they know that all have made the same calls.
  void compare_now_and_then() {
    std::unique_lock lock(mutex_);
    while (!wake_.wait_for(lock, interval, [&] { return is_off_; })) {
      if (pending_ == nullptr && position_ == hindmost_ && !has_captured_) continue;
      int has_ended = 0;
      is_off_ = (pending_ == nullptr && start_comparing() != STRETTO_OK) ||
                stretto_test(pending_, &has_ended, nullptr) != STRETTO_OK;
      if (!is_off_ && has_ended != 0) end_comparing();
    }
  }

  stretto_comm* const comm_;
  /// Twice the calls made, and one more from when the rank asks about the next.
  std::atomic<std::int64_t> position_ = 0;
  std::atomic<bool> has_captured_ = false;

  std::mutex mutex_;  // for the rest
  std::condition_variable wake_;
  stretto_request* pending_ = nullptr;
  std::array<std::int64_t, 3> largest_{};
  // Of the ranks' positions, at the last comparison.
  std::int64_t hindmost_ = 0;
  std::int64_t furthest_ = 0;
  bool is_off_ = false;
  std::thread thread_;
};

}  // namespace stretto::pytorch
