#pragma once

#include <initializer_list>
#include <optional>

#include "collectives/schedules/placement.hpp"
#include "collectives/schedules/schedule.hpp"
#include "support/bytes.hpp"

namespace stretto::detail {

/// Reductions work on this much at a time, which bounds their scratch.
inline constexpr std::size_t default_segment_bytes = 2 * mib;

/// The slowest link that a collective uses.
struct LinkModel {
  double latency = 0;  // seconds
  double bytes_per_second = 1;
};

/// One of the ways in which an algorithm can run. Each reads the fields that apply to it.
struct Variant {
  std::size_t chunks = 1;  // of a segment, whose stages overlap
  int whole_stages = 0;    // the top stages of the rails that pass on all they hold, uncut
  int radix = 2;          // of a scan's steps between hosts; above 2, of an all-to-all's hops there
  int radix_on_host = 2;  // above 2, of an all-to-all's hops within a host
};

/// Everything here is the same on all ranks, so all choose alike.
struct Problem {
  const Placement& placement;
  const Shape& shape;
  LinkModel link;
  std::size_t segment_bytes = default_segment_bytes;
  std::optional<Variant> variant = {};  // by default the cheapest
};

/// The verbs in which algorithms are written.
class Builder {
 public:
  Builder(int rank, const Problem& problem)
      : rank_(rank), problem_(problem), placement_(problem.placement), shape_(problem.shape) {}
  Builder(int rank, const Placement& placement, const Shape& shape, std::size_t segment_bytes)
      : Builder(rank, {placement, shape, {}, segment_bytes}) {}

  [[nodiscard]] const Problem& problem() const { return problem_; }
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
  void signal(int peer) { append({Action::send, peer}); }
  void expect_signal(int peer) { append({Action::receive, peer}); }
  void wait();

  void write_count(Region to, std::size_t count) { append({Action::write_count, 0, count, to}); }
  void check_count(int peer, Region at, std::size_t count) {
    append({Action::check_count, peer, count, at});
  }
  /// From now on, a _v form's blocks of up to `count` elements get no message.
  void leave_out_blocks_up_to(std::size_t count) { shortest_sent_ = count + 1; }

  /// Adds another schedule's steps, with its input and output at these regions.
  void embed(const Schedule& other, Region input, Region output);

  /// The elements in a segment, when each needs room for `copies` partial results.
  [[nodiscard]] std::size_t segment(std::size_t copies = 1) const {
    return std::max<std::size_t>(problem_.segment_bytes / shape_.partial_bytes / copies, 1);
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

  /// Covers `count` elements from `first` with `body(first, length)`, in so many chunks. Each runs
  /// one wait behind the last, so that one is on the network while another is within a host. For
  /// messages to match, `body` must wait equally often on all ranks. It must not repeat.
  template <class Body>
  void overlap(std::size_t first, std::size_t count, std::size_t chunks, Body body);

  Schedule finish(const char* algorithm) &&;

 private:
  [[nodiscard]] Block block(const std::vector<Block>& blocks, int rank) const {
    if (!shape_.is_variable()) return {shape_.count * rank, shape_.count};
    return blocks[blocks.size() == 1 ? 0 : rank];
  }
  void add(const Step& step);
  void append(const Step& step);
  void end_overlap();
  void compute(Action action, std::span<const Region> sources, Region to, Length length);
  void close_loop(std::size_t repeats, std::size_t stride);

  int rank_;
  Problem problem_;
  const Placement& placement_;
  const Shape& shape_;
  Schedule schedule_;
  std::size_t scratch_used_ = 0;
  std::size_t shortest_sent_ = 0;
  // Within `overlap`: the steps between each two waits, and those to which steps are being added.
  std::vector<std::vector<Step>> phases_;
  std::optional<std::size_t> phase_;
};

/// Part `index` of `count` elements cut into `parts` nearly equal ones.
constexpr Block share_of(std::size_t count, std::size_t parts, std::size_t index) {
  const std::size_t longer = count % parts;
  return {count / parts * index + std::min(index, longer),
          count / parts + (index < longer ? 1 : 0)};
}

template <class Body>
void Builder::overlap(std::size_t first, std::size_t count, std::size_t chunks, Body body) {
  chunks = std::min(chunks, count);
  for (std::size_t index = 0; index < chunks; ++index) {
    const Block chunk = share_of(count, chunks, index);
    phase_ = index;
    body(first + chunk.offset, chunk.count);
  }
  end_overlap();
}

}  // namespace stretto::detail
