// A collective as data: one rank's steps over its input, output and scratch. The schedule engine,
// the verifier and the simulator all read this.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "support/codes/kinds.hpp"

namespace stretto::detail {

/// A range of elements in a buffer.
struct Block {
  std::size_t offset = 0;
  std::size_t count = 0;
  bool operator==(const Block&) const = default;
};

/// What a schedule depends on, besides the rank and the placement.
struct Shape {
  stretto_kind kind = STRETTO_BARRIER;
  std::size_t count = 0;  // elements in a block
  int root = 0;
  std::uint32_t stored_bytes = 1;
  std::uint32_t partial_bytes = 1;
  bool any_order = false;
  /// Set for all-to-all only. It may differ by rank, so it never changes what is sent.
  bool in_place = false;
  /// The _v forms: a block for each rank, or this rank's one block, or none.
  std::vector<Block> input_blocks = {};
  std::vector<Block> output_blocks = {};

  bool operator==(const Shape&) const = default;
  [[nodiscard]] bool is_variable() const { return kind_of(kind).has(Kind::variable); }
};

enum class Area : std::uint8_t { input, output, scratch };

struct Region {
  std::size_t offset = 0;  // in bytes
  std::uint32_t element_bytes = 0;
  Area area = Area::scratch;
  /// Holds unfinished results, in the accumulator type. A reduction into any other finishes.
  bool partial = false;

  [[nodiscard]] Region at(std::size_t element) const {
    return {offset + element * element_bytes, element_bytes, area, partial};
  }
};

/// How many elements a step moves in one repeat.
struct Length {
  static constexpr std::size_t unlimited = SIZE_MAX;

  constexpr Length(std::size_t each = 0, std::size_t all = unlimited) : count(each), total(all) {}

  std::size_t count;
  std::size_t total;  // in the _v forms, over all repeats; the two ends must agree on it
};

/// Sends and receives only start; `wait` ends all that have. Copies and reductions are immediate.
/// Messages between two ranks match in order.
///
/// The last two let a _v form's counts travel as data. One writes `length.count` to scratch, in 64
/// bits. The other finds there what `peer` wrote, and reports a mismatch unless it is the same.
enum class Action : std::uint8_t { send, receive, wait, copy, reduce, write_count, check_count };

struct Step {
  Action action = Action::wait;
  int peer = 0;
  Length length = {};
  Region region = {};              // what is sent, or else the target
  std::uint32_t first_source = 0;  // in Schedule::sources
  std::uint32_t source_count = 0;  // one for a copy; a reduction's are in the promised order
};

/// Steps that repeat. Each repeat moves input and output regions on by `stride` elements.
struct Loop {
  std::size_t first_step = 0;
  std::size_t end_step = 0;
  std::size_t repeats = 1;
  std::size_t stride = 0;
};

struct Schedule {
  const char* algorithm = "";
  std::vector<Loop> loops;
  std::vector<Step> steps;
  std::vector<Region> sources;
  std::size_t scratch_bytes = 0;
};

/// Walks a schedule with its loops unrolled. The last step is always a wait.
class Cursor {
 public:
  Cursor() = default;
  explicit Cursor(const Schedule& schedule) : schedule_(&schedule) {}

  [[nodiscard]] bool at_end() const { return loop_ == schedule_->loops.size(); }
  [[nodiscard]] const Step& step() const { return schedule_->steps[step_]; }
  [[nodiscard]] std::span<const Region> sources() const {
    return std::span(schedule_->sources).subspan(step().first_source, step().source_count);
  }
  /// The elements that the step moves in this repeat.
  [[nodiscard]] std::size_t count() const {
    const Length length = step().length;
    return std::min(length.count, length.total - std::min(length.total, shift_));
  }
  /// Where a region of the step starts in this repeat, in bytes.
  [[nodiscard]] std::size_t offset(const Region& region) const {
    return region.area == Area::scratch ? region.offset : region.at(shift_).offset;
  }

  /// A step whose block has run out is passed over, so the two ends may repeat unequally.
  void advance() {
    do {
      next_step();
    } while (!at_end() && shift_ != 0 && shift_ >= step().length.total);
  }

 private:
  void next_step() {
    const Loop& loop = schedule_->loops[loop_];
    if (++step_ < loop.end_step) return;
    if (++repeat_ < loop.repeats) {
      step_ = loop.first_step;
      shift_ += loop.stride;
    } else {
      ++loop_;
      repeat_ = shift_ = 0;
    }
  }

  const Schedule* schedule_ = nullptr;
  std::size_t loop_ = 0;
  std::size_t step_ = 0;
  std::size_t repeat_ = 0;
  std::size_t shift_ = 0;
};

}  // namespace stretto::detail
