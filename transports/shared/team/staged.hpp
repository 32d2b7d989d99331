// Moves private buffers through shared staging, one cache-sized piece a round.
//
// Each member's staging is a row with a cell for every peer. A pair of members trades its two cells
// every round, so each writes to the lines that it has just read and still holds. Between distant
// cores that is twice as fast as writing to lines that the peer read last.
//
// A sliced reduction takes two rounds a piece: members hand out slices, and each reduces its slice
// and writes the result over the operands, where their givers collect it.
//
// In a large team a cell for every peer would be short. So an all-to-all or a scatter serves one
// *band* of pairs each round: those whose two numbers have one of a few sums, modulo the size.
#pragma once

#include <vector>

#include "transports/shared/team/pattern.hpp"
#include "transports/shared/team/team_sizes.hpp"

namespace stretto::detail {

class StagedAlgorithm {
 public:
  StagedAlgorithm(int size, const TeamSizes& sizes)
      : cell_bytes_(sizes.cell),
        long_cell_bytes_(std::max(sizes.cell, sizes.common_cell / 4)),
        common_cell_bytes_(sizes.common_cell),
        rows_(size),
        sources_(size),
        targets_(size) {}

  /// Stages the first piece in this member's row.
  void begin(const Pattern& pattern, std::byte* row);
  void set_row(int member, std::byte* row, int rank);
  /// Whether all that is left is for this member to read results from its own row.
  [[nodiscard]] bool is_collecting_last(const Pattern& pattern) const {
    return pattern.is_sliced() && is_odd_round_ && piece_.end() == pattern.count();
  }
  /// Takes what all have staged, and stages what comes next. False if nothing does.
  bool turn(const Pattern& pattern);

 private:
  [[nodiscard]] std::byte* cell(int giver, int taker) const;
  void give(const Pattern& pattern) const;
  void give_to_band(const Pattern& pattern) const;
  bool turn_band(const Pattern& pattern);
  [[nodiscard]] std::byte* band_cell(int giver, std::size_t sum) const;
  void reduce_slice(const Pattern& pattern);
  void relay_slices(const Pattern& pattern, Slice next) const;

  std::size_t cell_bytes_;
  std::size_t long_cell_bytes_;  // for the calls that need no cell for every peer
  std::size_t common_cell_bytes_;
  std::vector<std::byte*> rows_;
  std::vector<const void*> sources_;
  std::vector<void*> targets_;
  Slice piece_{};
  Slice band_{};  // of sums, and empty if the call has no bands
  bool is_odd_round_ = false;
  bool is_pairwise_ = false;  // otherwise all takers read one copy, double-buffered
  bool is_streaming_ = false;
};

}  // namespace stretto::detail
