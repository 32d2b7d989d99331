#pragma once

#include <algorithm>
#include <chrono>

#include "support/system.hpp"

namespace stretto::detail {

/// Decides whether a waiting thread may yield, or must sleep.
///
/// On an idle machine a yield returns at once, and a sleeper is slow to wake. Beside a busy process
/// a yield gives away a whole time slice, while a sleeper is woken as soon as it has work. So slow
/// yields are answered with a pause from yielding, which grows for as long as they keep coming.
class Yielding {
 public:
  [[nodiscard]] bool is_allowed(Clock::time_point now) const { return now >= allowed_from_; }

  void note_yield(Clock::time_point start, Clock::time_point end) {
    using namespace std::chrono_literals;
    constexpr Clock::duration shortest_slice = 500us;
    constexpr Clock::duration longest_pause = 1s;
    const Clock::duration lost = end - start;
    if (lost < shortest_slice) return;
    const bool has_come_again = start - allowed_from_ < longest_pause;
    pause_ = std::min(has_come_again ? std::max(4 * pause_, lost) : lost, longest_pause);
    allowed_from_ = end + pause_;
  }

 private:
  Clock::duration pause_{};
  Clock::time_point allowed_from_;
};

}  // namespace stretto::detail
