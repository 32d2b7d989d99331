#pragma once

#include <vector>

#include "collectives/call/collective.hpp"
#include "support/pieces.hpp"

namespace stretto::detail {

/// Where the blocks of one call lie in every rank's buffers. Lengths are in bytes as they travel,
/// which in a compressed call is not as they lie.
///
/// In a _v form each rank knows only its own row, until they have answered the `question`.
class BlockTable {
 public:
  BlockTable(int rank, int size) : rank_(rank), size_(size) {}

  /// The call must stay where it is.
  void begin(const Collective& call);
  [[nodiscard]] Collective question();
  /// Throws if two ranks differ on the length of what passes between them.
  void check_counts() const;

  [[nodiscard]] const Collective& call() const { return *call_; }
  [[nodiscard]] int size() const { return size_; }
  /// The part of the giver's input that is for the taker. Empty if nothing passes.
  [[nodiscard]] Slice given(int giver, int taker) const { return block(giver, taker, false); }
  /// The part of the taker's output that comes from the giver.
  [[nodiscard]] Slice taken(int giver, int taker) const { return block(giver, taker, true); }
  [[nodiscard]] std::size_t longest_given(int giver) const;
  [[nodiscard]] std::size_t longest_taken(int taker) const;
  [[nodiscard]] std::size_t longest(int rank) const {
    return std::max(longest_given(rank), longest_taken(rank));
  }

  // A relay has a *slot* for each block of the longer buffer. Input and output share them, as in a
  // call in place.

  [[nodiscard]] int slots(int rank) const;
  [[nodiscard]] int slot_given(int giver, int taker) const {
    return slots(giver) == 1 ? 0 : call_->kind().has(Kind::blocks_in) ? taker : giver;
  }
  [[nodiscard]] int slot_taken(int giver, int taker) const {
    return slots(taker) == 1 ? 0 : call_->kind().has(Kind::blocks_out) ? giver : taker;
  }

 private:
  /// What one rank says of one peer, in elements.
  struct Entry {
    stretto_block given;
    stretto_block taken;
  };

  [[nodiscard]] Slice block(int giver, int taker, bool is_taken) const;

  int rank_;
  int size_;
  const Collective* call_ = nullptr;
  std::size_t element_bytes_ = 1;
  std::vector<Entry> entries_;  // of a _v form, a row for each rank
};

}  // namespace stretto::detail
