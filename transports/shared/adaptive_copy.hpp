#pragma once

#include <algorithm>
#include <array>
#include <atomic>

#include "support/caches.hpp"
#include "support/copy.hpp"
#include "support/system.hpp"

namespace stretto::detail {

/// Writes to shared memory that another core only ever reads.
///
/// An ordinary store must first take each line back from that reader. If the two share no cache,
/// going round it through memory is twice as fast. A virtual machine hides which is the case, and
/// changes it, so now and then both ways are timed. The reader need not know.
class AdaptiveCopy {
 public:
  void write(void* to, const void* from, std::size_t bytes) {
    if (bytes < long_copy_bytes) return copy_short(to, from, bytes);
    write_long(to, from, bytes);
  }

  /// Whether a writer with time to spare should claim all lines of its next write of this length.
  [[nodiscard]] bool claims_ahead(std::size_t bytes) const {
    return is_intel_server() && habits_[is_short(bytes) ? 0 : 1].lead <= 0;
  }

 private:
  struct Habit {
    unsigned writes = 0;
    int lead = 0;  // of streaming, in recent trials
    std::uint64_t ordinary_cost = 0;
  };

  [[gnu::noinline]] void write_long(void* to, const void* from, std::size_t bytes) {
    Habit& habit = habits_[is_short(bytes) ? 0 : 1];
    const unsigned turn = habit.writes++ & (writes_between_trials_ - 1);
    if (turn > 1) return copy_long(to, from, bytes, habit.lead > 0);
    const std::uint64_t cost = time_write(to, from, bytes, turn == 1);
    if (turn == 0) {
      habit.ordinary_cost = cost;
    } else {
      // The reader then has to fetch from memory, so streaming must win clearly. A short write's
      // fence is handicap enough.
      habit.lead = std::clamp(
          habit.lead + ((is_short(bytes) ? 2 : 3) * cost < 2 * habit.ordinary_cost ? 1 : -1), -1,
          2);
    }
  }

  static bool is_short(std::size_t bytes) { return bytes < 4 * long_copy_bytes; }

  /// In nanoseconds for a MiB.
  static std::uint64_t time_write(void* to, const void* from, std::size_t bytes, bool streaming) {
    const Clock::time_point start = Clock::now();
    copy_long(to, from, bytes, streaming);
    std::atomic<int> barrier = 0;
    barrier.exchange(1);  // so that the stores have ended
    return static_cast<std::uint64_t>((Clock::now() - start).count()) * mib / bytes;
  }

  unsigned writes_between_trials_ = is_intel_server() ? 256 : 32;  // there streaming seldom wins
  std::array<Habit, 2> habits_;                                    // for short writes and long ones
};

}  // namespace stretto::detail
