// How a contender is timed. A contender has `call(workload)`, `barrier()` and `slowest(seconds)`.
#pragma once

#include <chrono>
#include <vector>

#include "bench/workload.hpp"

namespace bench {

using Clock = std::chrono::steady_clock;

/// A ping-pong counts as two calls, so its time is one way.
inline double per_call(const Case& which, Clock::duration elapsed, std::size_t calls) {
  const std::size_t legs = which.op == Op::ping_pong ? 2 : 1;
  return std::chrono::duration<double>(elapsed).count() / static_cast<double>(calls * legs);
}

/// One untimed call in which a misplaced element would show.
template <class Contender, class T>
void verify(Contender& contender, Workload<T>& workload) {
  workload.write_pattern(3);
  contender.call(workload);
  workload.check_all(3, true);
}

/// The slowest rank's mean time for a rewrite and a call, in a batch made back to back.
template <class Contender, class T>
double time_batch(Contender& contender, Workload<T>& workload, std::size_t calls) {
  workload.rewrite(0);
  contender.call(workload);  // brings this contender's memory back into the cache
  contender.barrier();
  const Clock::time_point start = Clock::now();
  for (std::size_t call = 1; call <= calls; ++call) {
    workload.rewrite(call);
    contender.call(workload);
    workload.spot_check(call);
  }
  const double seconds = contender.slowest(per_call(workload.which(), Clock::now() - start, calls));
  workload.check_all(calls, false);
  return seconds;
}

/// Adds each call's own time to `samples`. Reading the clock would distort a batch's mean.
template <class Contender, class T>
void time_each(Contender& contender, Workload<T>& workload, std::size_t calls,
               std::vector<double>& samples) {
  samples.reserve(samples.size() + calls);
  contender.barrier();
  Clock::time_point start = Clock::now();
  for (std::size_t call = 0; call < calls; ++call) {
    workload.rewrite(call);
    contender.call(workload);
    workload.spot_check(call);
    const Clock::time_point end = Clock::now();
    samples.push_back(per_call(workload.which(), end - start, 1));
    start = end;
  }
}

/// Enough calls to fill `seconds`, and the same on all ranks.
template <class Contender, class T>
std::size_t calls_for(Contender& contender, Workload<T>& workload, double seconds) {
  constexpr double most_calls = 1e6;
  std::size_t calls = 1;
  while (true) {
    const double wanted = std::min(seconds / time_batch(contender, workload, calls), most_calls);
    if (wanted < 4.0 * static_cast<double>(calls))
      return static_cast<std::size_t>(std::max(wanted, 1.0));
    calls *= 4;
  }
}

/// Verifies the contender, and returns what times one batch of about `seconds`.
template <class Contender, class T>
std::function<double()> prepare_batches(Contender& contender, Workload<T>& workload,
                                        double seconds) {
  verify(contender, workload);
  return [&contender, &workload, calls = calls_for(contender, workload, seconds)] {
    return time_batch(contender, workload, calls);
  };
}

inline double quantile(std::vector<double> values, double fraction) {
  const auto place =
      values.begin() + static_cast<std::ptrdiff_t>(fraction * static_cast<double>(values.size()));
  std::nth_element(values.begin(), place, values.end());
  return *place;
}

}  // namespace bench
