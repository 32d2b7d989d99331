// Values that each stand for a subtree of the promised tree. Whoever holds some can combine those
// that complete a larger one, and so keep the promised order wherever the ranks are.
#pragma once

#include "collectives/schedules/builder.hpp"

namespace stretto::detail {

/// The combination of ranks `begin` to `end`. In any order, only how many they are counts.
struct Operand {
  int begin;
  int end;
  Region region = {};

  /// One rank's value is still as it was given.
  [[nodiscard]] bool is_partial() const { return end - begin > 1; }
};

/// Sorts the operands, and cuts them into runs that each make up a subtree, as large as can be.
std::vector<std::span<const Operand>> whole_subtrees(const Builder& steps,
                                                     std::vector<Operand>& operands);

/// The same in the promised order, among `size` ranks.
std::vector<std::span<const Operand>> whole_subtrees(int size, std::vector<Operand>& operands);

/// The ranks of such a run.
Operand extent_of(std::span<const Operand> run);

/// Combines such a run into `to`. It may overwrite the operands that are in scratch.
void combine_run(Builder& steps, std::span<const Operand> run, Region to, Length length);

/// The same, into a partial result. One operand stays as and where it is.
Operand reduce_run(Builder& steps, std::span<const Operand> run, Length length);

}  // namespace stretto::detail
