#pragma once

#include <span>
#include <vector>

#include "workloads/wavefront/model/cache.hpp"
#include "workloads/wavefront/model/statistics.hpp"

namespace wavefront {

/// One line's trip to L2.
struct Request {
  u32 line;
  /// From the start of the window.
  u16 cycle;
  /// How long it keeps its slice: an atomic takes a cycle for each lane.
  u8 busy;
  bool needs_content;
};
static_assert(sizeof(Request) == sizeof(u64));

/// One rank's slices of L2, and the DRAM behind them.
class L2 {
 public:
  L2(const Config& config, u32 rank, u32 ranks);

  /// Serves this rank's share of a window's requests, in the order of their cycles. An answer is
  /// the cycle of the reply, from `begin`. Those of other ranks' slices are 0.
  void serve(Cycle begin, std::span<const Request> requests, std::span<u32> answers);

  [[nodiscard]] const Counters& counters() const { return counters_; }

 private:
  struct Slice {
    Cache cache;
    Cycle free_at = 0;
  };

  struct Turn {
    u32 request;
    u32 slice;
    u32 tag;
  };

  const Config& config_;
  u32 rank_;
  u32 ranks_;
  std::vector<Slice> slices_;
  /// This rank's requests, by cycle.
  std::vector<std::vector<Turn>> turns_;
  Counters counters_;
};

}  // namespace wavefront
