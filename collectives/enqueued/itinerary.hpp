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
  /// Whether no rank can be writing over a piece that it gives, even in place.
  bool spares_gifts = false;
  // As in the errands.
  std::uint64_t weight = 0;
  const char* weight_at = nullptr;
  bool may_write_to_host = false;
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

  /// The longest pieces, in bytes, by what a rank may have to deposit in a round.
  struct Limits {
    std::size_t one_piece;      // which all takers share
    std::size_t one_for_peers;  // a piece for each other rank
    std::size_t one_for_all;    // and one for itself
    std::size_t nothing;        // since its pieces are sure to be lent; 0 if it cannot lend
  };

  Itinerary(int rank, int size, Limits limits, Thresholds sliced);

  void plan_collective(const Errand& errand, const Travel& travel);
  /// The messages between two ranks go one after another, and those of different pairs at once.
  void plan_messages(std::span<const Errand* const> errands, const Travel& travel);

 private:
  using Queue = std::vector<Piece>;

  void plan_directly(const Errand& errand);
  void plan_in_slices(const Errand& errand, const Travel& travel);
  void begin_phase(const stretto_signature& signature, bool reduces);
  /// Chooses the length of a collective's pieces, alike on all ranks.
  void cut_for(const Call& call, bool gives_blocks, bool spares_gifts);
  /// Adds at least one piece. `count` is for the signature.
  void add(Queue& queue, const Call& call, const void* buffer, stretto_block block,
           std::uint64_t count) const;
  void end_phase(bool is_last, const Travel& travel);

  int rank_;
  int size_;
  Limits limits_;
  Thresholds sliced_;
  std::size_t piece_bytes_ = 0;
  std::vector<Queue> gives_;  // by peer
  std::vector<Queue> takes_;
  int operands_ = 0;
  Leg leg_;
};

}  // namespace stretto::detail::enqueued
