#pragma once

#include <vector>

#include "transports/shared/team/pattern.hpp"

namespace stretto::detail {

/// A failing peer waits for one such piece at most.
inline constexpr std::size_t direct_piece_bytes = 256 * kib;

/// Works in the members' own buffers, with no copy. A taker reads what it needs. In a sliced
/// reduction each member reduces its slice of all inputs and stores it in all outputs.
class DirectAlgorithm {
 public:
  explicit DirectAlgorithm(int size)
      : inputs_(size), outputs_(size), sources_(size), targets_(size) {}

  /// False where writing this member's output would destroy input that others still need.
  static bool allows(const Pattern& pattern) {
    return !pattern.is_personal() || pattern.only_root_gives() ||
           pattern.input() != pattern.output() || (pattern.reduces() && pattern.rank() == 0);
  }
  /// Whether others write to `member`'s output.
  static bool shares_output(const Pattern& pattern, int member) {
    return pattern.is_sliced() && pattern.takes(member);
  }

  void set_buffers(int member, const std::byte* input, std::byte* output) {
    inputs_[member] = input;
    outputs_[member] = output;
  }
  void begin(const Pattern& pattern);
  /// Does one piece. False when this member's work is finished.
  bool work(const Pattern& pattern);

 private:
  std::vector<const std::byte*> inputs_;
  std::vector<std::byte*> outputs_;
  std::vector<const void*> sources_;
  std::vector<void*> targets_;
  Slice remaining_{};
};

}  // namespace stretto::detail
