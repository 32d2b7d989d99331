#include "collectives/arithmetic/reduction.hpp"

#include <algorithm>
#include <bit>

#include "collectives/arithmetic/order.hpp"
#include "support/copy.hpp"
#include "support/per_thread.hpp"

namespace stretto::detail {

/// Evaluates the tree over one block of elements. Each level keeps its right operand one temporary
/// deeper than its left, so the temporaries needed grow with the depth alone.
class Reduction::Tile {
 public:
  Tile(const Reduction& reduction, const Sources& sources, std::size_t first, std::size_t count,
       std::size_t temporary_bytes)
      : reduction_(reduction),
        sources_(sources),
        first_(first),
        count_(count),
        temporary_bytes_(temporary_bytes) {}

  void evaluate(std::size_t begin, std::size_t end, std::byte* temporary, const KernelTargets& to,
                bool to_partial) const {
    if (end - begin == 1) {
      lift(leaf(begin), to, to_partial);
      return;
    }
    const std::size_t middle = begin + (reduction_.is_scan_ ? left_subtree_of_scan(end - begin)
                                                            : left_subtree(end - begin));
    Value left = operand(begin, middle, temporary);
    Value right = operand(middle, end, temporary + temporary_bytes_);
    if (const UserFunction* user = reduction_.op_.user) {
      user->apply(reduction_.op_.function, left.data, right.data, to.first, count_);
      return;
    }
    if (reduction_.needs_lift(left.partial != right.partial, !left.partial && !right.partial)) {
      left = as_partial(left, temporary);
      right = as_partial(right, temporary + temporary_bytes_);
    }
    reduction_.set_->combine[left.partial][to_partial](left.data, right.data, to, count_,
                                                       reduction_.ranks_);
  }

 private:
  struct Value {
    const void* data;
    bool partial;
  };

  [[nodiscard]] Value leaf(std::size_t index) const {
    const bool partial = index < 2 && (sources_.partial >> index & 1U) != 0;
    const std::size_t bytes = partial ? reduction_.partial_bytes() : reduction_.stored_bytes_;
    return {offset_by(sources_.pointers[index], first_ * bytes), partial};
  }

  Value operand(std::size_t begin, std::size_t end, std::byte* temporary) const {
    if (end - begin == 1) return leaf(begin);
    evaluate(begin, end, temporary, {temporary}, true);
    return {temporary, true};
  }

  Value as_partial(Value value, std::byte* temporary) const {
    if (value.partial) return value;
    lift(value, {temporary}, true);
    return {temporary, true};
  }

  void lift(Value value, const KernelTargets& to, bool to_partial) const {
    if (reduction_.set_ == nullptr) {
      copy_bytes(to.first, value.data, count_ * reduction_.stored_bytes_);
    } else {
      reduction_.set_->lift[to_partial](value.data, value.data, to, count_,
                                        reduction_.op_.builtin.factor);
    }
  }

  const Reduction& reduction_;
  const Sources& sources_;
  std::size_t first_;
  std::size_t count_;
  std::size_t temporary_bytes_;
};

void Reduction::apply_in_blocks(const Sources& sources, const Targets& targets,
                                std::size_t count) const {
  const DefaultFloatMode mode;
  const std::size_t ranks = sources.pointers.size();
  if (op_.user != nullptr && ranks == 2 && targets.pointers.size() == 1 &&
      count * stored_bytes_ - 1 < block_bytes) {
    return op_.user->apply(op_.function, sources.pointers[0], sources.pointers[1],
                           targets.pointers[0], count);
  }
  auto& temporaries = per_thread<Scratch, Tile>();
  const std::size_t block = std::max<std::size_t>(block_bytes / partial_bytes(), 1);
  const std::size_t temporary_bytes = round_up(block * partial_bytes(), cache_line);
  std::byte* temporary = temporaries.reserve(temporary_bytes * (std::bit_width(ranks) + 2));
  const std::size_t result_bytes = targets.partial ? partial_bytes() : stored_bytes_;
  const bool kernel_stores = targets.pointers.size() <= (set_ != nullptr ? 2 : 1);

  for (std::size_t first = 0; first < count; first += block) {
    const std::size_t length = std::min(block, count - first);
    const std::size_t offset = first * result_bytes;
    KernelTargets to{temporary};
    if (kernel_stores) {
      to = {offset_by(targets.pointers[0], offset),
            targets.pointers.size() == 2 ? offset_by(targets.pointers[1], offset) : nullptr,
            targets.streaming};
    }
    Tile(*this, sources, first, length, temporary_bytes)
        .evaluate(0, ranks, temporary, to, targets.partial);
    for (std::size_t i = 0; !kernel_stores && i < targets.pointers.size(); ++i) {
      copy_data(offset_by(targets.pointers[i], offset), temporary, length * result_bytes,
                i < targets.streaming);
    }
  }
  if (targets.streaming != 0) finish_streaming();
}

void narrow(const KernelTable& kernels, stretto_type wire, const void* floats, void* halves,
            std::size_t count) {
  const DefaultFloatMode mode;
  // min(x, x) is x, rounded by the store.
  kernels.sets[wire][STRETTO_MIN].combine[1][0](floats, floats, {halves}, count, 1);
}

void widen(const KernelTable& kernels, stretto_type wire, const void* halves, void* floats,
           std::size_t count) {
  const DefaultFloatMode mode;
  kernels.sets[wire][STRETTO_SUM].lift[1](halves, halves, {floats}, count, 1);
}

}  // namespace stretto::detail
