// What a rank does about a call that has stalled:
//   always        fail if a rank that it waits for has gone
//   from 100 ms   send its signature to those ranks, since ranks that disagree may exchange nothing
//   before 60 s   ask every rank where it is; at 60 s, warn who has not arrived
//   the timeout   likewise, and fail
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "collectives/health/monitor.hpp"

namespace stretto::detail {

/// What a stalled call is waiting for.
struct Awaited {
  std::string_view name;  // of a call that is not a collective
  const stretto_signature* collective = nullptr;
  std::vector<int> ranks = {};  // in any order
  bool is_any_rank = false;     // a message from whichever sends one
  bool is_gpu_stream = false;
};

/// A call that the watchdog can ask about.
class Watched {
 public:
  /// Changes whenever the call moves.
  [[nodiscard]] virtual std::uint64_t progress_count() const = 0;
  /// Nothing while the call is moving, or another thread is working on it.
  [[nodiscard]] virtual std::optional<Awaited> awaited() const = 0;

 protected:
  ~Watched() = default;
};

/// Watches one call, with the fabric's lock.
class Watchdog {
 public:
  /// Starts its clock afresh at the next look.
  void reset() { *this = {}; }
  void look(Monitor& monitor, const Watched& call, Clock::time_point now, bool has_deadline);

 private:
  std::uint64_t progress_count_ = UINT64_MAX;
  Clock::time_point since_;
  Clock::duration next_query_{};
  bool has_called_roll_ = false;
  bool has_warned_ = false;
};

Clock::duration time_until_warning(Clock::duration timeout);
// `wait` is like "in call 7 (bcast): rank 2 has not arrived".
void warn_of_wait(int rank, Clock::duration time, std::string_view wait);
std::string describe_timeout(int rank, Clock::duration timeout, std::string_view wait);

}  // namespace stretto::detail
