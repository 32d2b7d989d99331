#pragma once

#include <initializer_list>

#include "collectives/schedules/placement.hpp"
#include "collectives/schedules/schedule.hpp"
#include "support/bytes.hpp"

namespace stretto::detail {

/// Reductions work on this much at a time, which bounds their scratch.
inline constexpr std::size_t default_segment_bytes = 2 * mib;

/// The verbs in which algorithms are written.
class Builder {
 public:
  Builder(int rank, const Placement& placement, const Shape& shape, std::size_t segment_bytes)
      : rank_(rank), placement_(placement), shape_(shape), segment_bytes_(segment_bytes) {}

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return placement_.size(); }
  [[nodiscard]] const Placement& placement() const { return placement_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }

  [[nodiscard]] Region input(std::size_t element = 0) const {
    return Region{0, shape_.stored_bytes, Area::input}.at(element);
  }
  [[nodiscard]] Region output(std::size_t element = 0) const {
    return Region{0, shape_.stored_bytes, Area::output}.at(element);
  }
  /// Lasts until the end of the current loop.
  Region scratch(std::size_t count, bool partial);
  /// Room for a partial result: `spent` itself, a scratch region, if its elements are wide enough.
  Region reuse(Region spent, std::size_t count);

  /// A rank's block of a buffer that holds one for each, whether or not their lengths vary.
  [[nodiscard]] Block input_block(int rank) const { return block(shape_.input_blocks, rank); }
  [[nodiscard]] Block output_block(int rank) const { return block(shape_.output_blocks, rank); }
  /// A whole block's length. In a _v form it is checked, and moves a segment in each repeat.
  [[nodiscard]] Length whole(Block block) const {
    return shape_.is_variable() ? Length(std::min(block.count, segment()), block.count)
                                : block.count;
  }

  // Steps of no elements are left out, unless their length is checked.
  void send(int peer, Region from, Length length) { add({Action::send, peer, length, from}); }
  void receive(int peer, Region to, Length length) { add({Action::receive, peer, length, to}); }
  void copy(Region from, Region to, Length length) {
    compute(Action::copy, {&from, 1}, to, length);
  }
  void reduce(std::span<const Region> sources, Region to, Length length) {
    compute(Action::reduce, sources, to, length);
  }
  void reduce(std::initializer_list<Region> sources, Region to, Length length) {
    reduce(std::span(sources.begin(), sources.size()), to, length);
  }
  /// An empty message.
  void signal(int peer) { schedule_.steps.push_back({Action::send, peer}); }
  void expect_signal(int peer) { schedule_.steps.push_back({Action::receive, peer}); }
  void wait();

  /// The elements in a segment, when each needs room for `copies` partial results.
  [[nodiscard]] std::size_t segment(std::size_t copies = 1) const {
    return std::max<std::size_t>(segment_bytes_ / shape_.partial_bytes / copies, 1);
  }

  /// Runs the steps that `body` adds `repeats` times, `stride` elements further each time.
  template <class Body>
  void repeat(std::size_t repeats, std::size_t stride, Body body) {
    if (repeats == 0) return;
    close_loop(1, 0);
    body();
    wait();
    close_loop(repeats, stride);
    scratch_used_ = 0;
  }

  /// Runs `body` once, or in a _v form once for each `length` elements of this rank's longest
  /// block.
  template <class Body>
  void over_blocks(std::size_t length, Body body) {
    std::size_t longest = 1;
    for (const auto* blocks : {&shape_.input_blocks, &shape_.output_blocks}) {
      for (const Block& one : *blocks) longest = std::max(longest, one.count);
    }
    repeat(divide_up(longest, length), length, body);
  }

  /// Covers `count` elements with `body(first, length)`, at most `longest` at a time.
  template <class Body>
  void in_segments(std::size_t count, std::size_t longest, Body body) {
    const std::size_t tail = count % longest;
    repeat(count / longest, longest, [&] { body(0, longest); });
    repeat(tail == 0 ? 0 : 1, 0, [&] { body(count - tail, tail); });
  }

  Schedule finish(const char* algorithm) &&;

 private:
  [[nodiscard]] Block block(const std::vector<Block>& blocks, int rank) const {
    if (!shape_.is_variable()) return {shape_.count * rank, shape_.count};
    return blocks[blocks.size() == 1 ? 0 : rank];
  }
  void add(const Step& step);
  void compute(Action action, std::span<const Region> sources, Region to, Length length);
  void close_loop(std::size_t repeats, std::size_t stride);

  int rank_;
  const Placement& placement_;
  const Shape& shape_;
  std::size_t segment_bytes_;
  Schedule schedule_;
  std::size_t scratch_used_ = 0;
};

/// Part `index` of `count` elements cut into `parts` nearly equal ones.
constexpr Block share_of(std::size_t count, std::size_t parts, std::size_t index) {
  const std::size_t longer = count % parts;
  return {count / parts * index + std::min(index, longer),
          count / parts + (index < longer ? 1 : 0)};
}

}  // namespace stretto::detail
