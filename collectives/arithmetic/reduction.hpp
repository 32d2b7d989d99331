#pragma once

#include <cstddef>
#include <span>

#include "collectives/arithmetic/kernels.hpp"
#include "stretto/detail/call.hpp"
#include "support/codes/kinds.hpp"
#include "support/float_mode.hpp"

namespace stretto::detail {

struct Sources {
  std::span<const void* const> pointers;
  /// Bit i is set if source i is a partial result. Only with exactly two sources.
  unsigned partial = 0;
};

struct Targets {
  std::span<void* const> pointers;
  /// How many, from the first, bypass the cache.
  std::size_t streaming = 0;
  bool partial = false;
};

/// An operator on a type.
class Reduction {
 public:
  /// The general path works through blocks of this size, so that partial results stay in L1.
  static constexpr std::size_t block_bytes = 4096;

  Reduction() = default;

  /// `ranks` is the divisor of an average.
  Reduction(const KernelTable& kernels, const Call& call, int ranks)
      : op_(call.op),
        stored_bytes_(call.element_bytes),
        ranks_(ranks),
        is_scaled_(operator_of(op_.builtin.code).has(OperatorRow::has_factor)),
        is_scan_(kind_of(call.kind).has(Kind::scans)) {
    const auto code = static_cast<unsigned>(op_.builtin.code);
    if (op_.user == nullptr && call.type < kernels.sets.size() && code < operator_rows.size() &&
        kernels.sets[call.type][code].partial_bytes != 0) {
      set_ = &kernels.sets[call.type][code];
    }
  }

  /// A user's function is a new object in each call.
  void set_function(const void* function) { op_.function = function; }
  [[nodiscard]] const Combiner& op() const { return op_; }

  /// Then this cannot be applied, since it does not know the ranks' weights.
  [[nodiscard]] bool is_weighted() const {
    return operator_of(op_.builtin.code).has(OperatorRow::has_weight);
  }
  /// Whether there is an operator, and it applies to the type.
  [[nodiscard]] bool is_defined() const { return set_ != nullptr || op_.user != nullptr; }
  [[nodiscard]] std::size_t partial_bytes() const {
    return set_ != nullptr ? set_->partial_bytes : stored_bytes_;
  }

  /// Combines the sources in the promised order. A target may be a source.
  void apply(const Sources& sources, const Targets& targets, std::size_t count) const {
    if (set_ == nullptr || sources.pointers.size() != 2 || targets.pointers.size() > 2 ||
        needs_lift(sources.partial == 1 || sources.partial == 2, sources.partial == 0)) {
      apply_in_blocks(sources, targets, count);
      return;
    }
    const DefaultFloatMode mode;
    const KernelTargets both{targets.pointers[0],
                             targets.pointers.size() == 2 ? targets.pointers[1] : nullptr,
                             targets.streaming};
    set_->combine[sources.partial != 0][targets.partial](sources.pointers[0], sources.pointers[1],
                                                         both, count, ranks_);
    if (targets.streaming != 0) finish_streaming();
  }

  /// Whether one kernel takes two stored operands to their result.
  [[nodiscard]] bool is_plain() const { return set_ != nullptr && !is_scaled_; }
  void combine_plainly(const void* left, const void* right, void* result, std::size_t count) const {
    const DefaultFloatMode mode;
    set_->combine[0][0](left, right, {result, nullptr, 0}, count, ranks_);
  }
  /// The result of one operand alone, as on the first rank of a scan.
  void pass_plainly(const void* operand, void* result, std::size_t count) const {
    const DefaultFloatMode mode;
    set_->lift[0](operand, operand, {result, nullptr, 0}, count, op_.builtin.factor);
  }

 private:
  class Tile;

  /// Whether stored operands must become partial before a kernel can combine them.
  [[nodiscard]] bool needs_lift(bool mixed, bool both_stored) const {
    return mixed ? is_scaled_ || partial_bytes() != stored_bytes_ : is_scaled_ && both_stored;
  }

  void apply_in_blocks(const Sources& sources, const Targets& targets, std::size_t count) const;

  const KernelSet* set_ = nullptr;
  Combiner op_;
  std::size_t stored_bytes_ = 0;
  int ranks_ = 1;
  bool is_scaled_ = false;
  bool is_scan_ = false;
};

/// Rounds floats to the narrower type that `wire` names, to nearest even.
void narrow(const KernelTable& kernels, stretto_type wire, const void* floats, void* halves,
            std::size_t count);
void widen(const KernelTable& kernels, stretto_type wire, const void* halves, void* floats,
           std::size_t count);

}  // namespace stretto::detail
