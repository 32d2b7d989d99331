#pragma once

#include <span>
#include <vector>

#include "workloads/wavefront/model/l2.hpp"
#include "workloads/wavefront/model/wave.hpp"

namespace wavefront {

struct L1 {
  L1(const CacheShape& shape, Level level)
      : tags(shape.bytes / line_bytes, shape.ways), latency(shape.latency), level(level) {}

  Cache tags;
  u32 latency;
  Level level;
};

/// Takes an array's L1 misses to L2, and tells those who wait for them when they return.
class L2Link {
 public:
  explicit L2Link(Counters& counters) : counters_(counters) {}

  /// Returns whether a request went to L2, rather than a hit or a ride on an earlier miss.
  bool read(L1& cache, u32 line, Cycle now, Arrival& arrival);

  /// Goes round the cache, which loses its copy of the line.
  void pass(L1& cache, Request request, Cycle now, Arrival& arrival);

  /// Makes `arrival` wait for the request made last.
  void also_tell(Arrival& arrival) { wait_for(unsent_.back(), arrival); }

  /// Appends the requests that leave in this window.
  void send(Cycle begin, Cycle end, std::vector<u64>& out);

  /// Takes the answers to what `send` gave last.
  void receive(Cycle begin, std::span<const u32> answers);

  [[nodiscard]] Cycle next_event() const { return next_departure_; }

 private:
  struct Miss {
    Request request;
    Cycle leaves_at;
    L1* cache;
    std::vector<Arrival*> waiting;
  };

  u32 open(L1& cache, Request request, Cycle now);
  void wait_for(u32 miss, Arrival& arrival);

  Counters& counters_;
  std::vector<Miss> misses_;
  /// Indices of `misses_`.
  std::vector<u32> unused_;
  std::vector<u32> unsent_;
  std::vector<u32> sent_;
  Cycle next_departure_ = never;
};

}  // namespace wavefront
