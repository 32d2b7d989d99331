// Turns calls into what each pair of ranks exchanges, round by round. It needs no GPU.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "collectives/enqueued/errand.hpp"
#include "support/exchange.hpp"

namespace stretto::detail::enqueued {

/// A round as the host sees it, with any number of pairs and no outboxes yet.
struct Leg {
  stretto_signature signature{};
  bool reduces = false;
  int operands = 0;
  std::vector<Pair> pairs = {};
  bool is_last = false;
};

class Itinerary {
 public:
  using Travel = std::function<void(Leg&)>;

  /// From these lengths an all-reduce or a broadcast goes in two phases: each rank first gets a
  /// slice of the result, and then gives it to the others.
  struct Thresholds {
    std::size_t all_reduce;
    std::size_t bcast;
  };

  Itinerary(int rank, int size, std::size_t piece_bytes, Thresholds sliced);

  void plan_collective(const Errand& errand, const Travel& travel);
  /// The messages between two ranks go one after another, and those of different pairs at once.
  void plan_messages(std::span<const Errand* const> errands, const Travel& travel);

 private:
  using Queue = std::vector<Piece>;

  void plan_directly(const Errand& errand);
  void plan_in_slices(const Errand& errand, const Travel& travel);
  void begin_phase(const stretto_signature& signature, bool reduces);
  /// Adds at least one piece. `count` is for the signature.
  void add(Queue& queue, const Call& call, const void* buffer, stretto_block block,
           std::uint64_t count) const;
  void end_phase(bool is_last, const Travel& travel);

  int rank_;
  int size_;
  std::size_t piece_bytes_;
  Thresholds sliced_;
  std::vector<Queue> gives_;  // by peer
  std::vector<Queue> takes_;
  int operands_ = 0;
  Leg leg_;
};

}  // namespace stretto::detail::enqueued
