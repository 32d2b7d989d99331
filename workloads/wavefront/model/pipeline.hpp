#pragma once

#include <vector>

#include "workloads/wavefront/model/timeline.hpp"

namespace wavefront {

/// When things happen in a compute unit. Wavefronts come in the order in which they got ready, and
/// each books its turn at an issue port and a unit, so idle cycles cost nothing to simulate.
class Pipeline {
 public:
  struct Booking {
    Cycle issue;
    Cycle start;
  };

  Pipeline(const Machine& machine, ArrayContext& array, Timeline& timeline);

  /// Fetches ahead, and returns when to look again, or `now` if `next` can go to a unit.
  Cycle prepare(Wave& wave, const Instruction& next, Cycle now);

  Booking book(const Wave& wave, const Opcode& row, Cycle now);

  /// Follows the instruction in flight through its unit, and returns when the wavefront is Ready.
  Cycle finish(Wave& wave, Booking booking, const Traffic* traffic);

 private:
  struct Station {
    Cycle free_at = 0;
    /// When the last few instructions left its queue, as a ring.
    std::array<Cycle, max_queue_depth> starts = {};
    u32 booked = 0;
  };

  void fetch_ahead(Wave& wave, Cycle now);
  Cycle send_lines(Wave& wave, Cycle start, const Traffic& traffic);
  Cycle translate(const Wave& wave, u32 line, Cycle now);
  Station& station_of(const Wave& wave, Unit unit);
  [[nodiscard]] UnitTiming timing_of(const Opcode& row) const;
  Arrival& oldest_line() { return lines_[lines_sent_ % lines_.size()]; }

  const Machine& machine_;
  const Config& config_;
  ArrayContext& array_;
  Timeline& timeline_;
  /// By SIMD and unit. A port issues once a cycle. Only the first SIMD has the shared stations.
  std::vector<std::array<Cycle, unit_count>> ports_;
  std::vector<std::array<Station, unit_count>> stations_;
  Cycle fetch_port_ = 0;
  L1 vector_cache_;
  Cache tlb_;
  /// The last lines sent to L2, as a ring.
  std::vector<Arrival> lines_;
  u64 lines_sent_ = 0;
};

}  // namespace wavefront
