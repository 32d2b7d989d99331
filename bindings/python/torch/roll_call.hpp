// Finds a group's ranks in a store that may hold the keys of earlier groups of the same name. A
// store outlives a group and even a restart of the job, and ranks share no count of those.
//
// Rank 0 opens a meeting with a new number. Every rank takes the next seat in the newest meeting,
// and moves on if a newer one opens. When the seats are full, rank 0 publishes how many it counted.
// A rank whose seat was counted knows that the meeting is not an old one, since it was still open
// when that rank sat down.
#pragma once

#include <algorithm>
#include <numeric>
#include <sstream>
#include <thread>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <vector>

#include "errors.hpp"

namespace stretto::pytorch {

class Deadline {
 public:
  /// Zero is no limit.
  explicit Deadline(Milliseconds timeout) : timeout_(timeout) {}

  /// Sleeps, the longer the more time has passed, unless the time is up.
  [[nodiscard]] bool pause() const {
    const Clock::duration passed = Clock::now() - start_;
    if (timeout_.count() > 0 && passed > timeout_) return false;
    std::this_thread::sleep_for(
        std::clamp<Clock::duration>(passed / 8, std::chrono::microseconds(100), Milliseconds(200)));
    return true;
  }

 private:
  using Clock = std::chrono::steady_clock;
  Milliseconds timeout_;
  Clock::time_point start_ = Clock::now();
};

class RollCall {
 public:
  RollCall(c10d::Store& store, int rank, int size) : store_(store), rank_(rank), size_(size) {}

  /// Returns a prefix for keys that all the ranks share, and that nobody has used.
  std::string attend(Milliseconds timeout) {
    const Deadline deadline(timeout);
    if (rank_ == 0) {
      sit_in(store_.add(newest_key, 1));
      if (chair(deadline)) return prefix();
    }
    // A rank 0 comes here if another has opened a newer meeting, where it is found to be doubled.
    do {
      // Read before the verdict, or a rank could leave a meeting that has counted it.
      const std::int64_t newest = store_.add(newest_key, 0);
      if (is_counted()) return prefix();
      if (newest != meeting_) sit_in(newest);
    } while (deadline.pause());
    read_seats();
    const std::string missing = missing_ranks();
    TORCH_CHECK_WITH(DistStoreError, missing.empty() || seats_.empty(), "stretto: ", missing);
    C10_THROW_ERROR(DistStoreError,
                    c10::str("stretto: rank 0 did not arrive at start-up, or has gone on with "
                             "another rank ",
                             rank_));
  }

 private:
  static constexpr const char* newest_key = "stretto/meetings";

  struct Seat {
    int rank = 0;
    int size = 0;
  };

  [[nodiscard]] std::string prefix() const { return c10::str("stretto/", meeting_, "/"); }
  [[nodiscard]] std::string seat_key(std::int64_t seat) const {
    return c10::str(prefix(), "seat/", seat);
  }

  void sit_in(std::int64_t meeting) {
    meeting_ = meeting;
    seats_.clear();
    seat_ = store_.add(prefix() + "seats", 1);
    store_.set(seat_key(seat_), c10::str(rank_, " ", size_));
  }

  void read_seats() {
    while (store_.check({seat_key(std::ssize(seats_) + 1)})) {
      Seat seat;
      std::istringstream(store_.get_to_str(seat_key(std::ssize(seats_) + 1))) >> seat.rank >>
          seat.size;
      seats_.push_back(seat);
    }
  }

  /// False if a newer meeting has opened.
  bool chair(const Deadline& deadline) {
    for (read_seats(); std::ssize(seats_) < size_; read_seats()) {
      if (store_.add(newest_key, 0) != meeting_) return false;
      if (!deadline.pause()) break;
    }
    const std::string objection = find_objection();
    store_.set(prefix() + "verdict", c10::str(seats_.size(), " ", objection));
    if (objection.empty()) return true;
    // The store may end with this process, so the others get time to read why.
    const Deadline farewell(Milliseconds(2000));
    while (store_.add(prefix() + "told", 0) + 1 < std::ssize(seats_) && farewell.pause()) {
    }
    C10_THROW_ERROR(DistStoreError, "stretto: " + objection);
  }

  bool is_counted() {
    if (!store_.check({prefix() + "verdict"})) return false;
    const std::string verdict = store_.get_to_str(prefix() + "verdict");
    if (seat_ > std::stoll(verdict)) return false;
    const std::string objection = verdict.substr(verdict.find(' ') + 1);
    if (objection.empty()) return true;
    store_.add(prefix() + "told", 1);
    C10_THROW_ERROR(DistStoreError, "stretto: " + objection);
  }

  [[nodiscard]] std::string find_objection() const {
    std::vector<bool> is_taken(size_);
    for (const auto& [rank, size] : seats_) {
      if (size != size_) {
        return c10::str("rank ", rank, " expects ", size, " ranks, but rank 0 expects ", size_);
      }
      if (is_taken.at(rank)) return c10::str("two ranks claim to be rank ", rank);
      is_taken[rank] = true;
    }
    return missing_ranks();
  }

  [[nodiscard]] std::string missing_ranks() const {
    std::vector<int> missing(size_);
    std::iota(missing.begin(), missing.end(), 0);
    for (const Seat& seat : seats_) std::erase(missing, seat.rank);
    if (missing.empty()) return {};
    return c10::str(missing.size() == 1 ? "rank " : "ranks ", c10::Join(", ", missing),
                    " did not arrive at start-up");
  }

  c10d::Store& store_;
  int rank_;
  int size_;
  std::int64_t meeting_ = 0;  // none
  std::int64_t seat_ = 0;
  std::vector<Seat> seats_;
};

}  // namespace stretto::pytorch
