#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "stretto/transport.h"
#include "support/caches.hpp"
#include "support/codes/kinds.hpp"
#include "support/copy.hpp"
#include "support/pieces.hpp"
#include "support/raise.hpp"
#include "support/system.hpp"

namespace stretto::detail {

/// Members `first` up to `end`.
struct Members {
  int first;
  int end;
};

/// Of one combination. A partial result has combined some members, and is not rounded yet.
struct StepOperand {
  const void* data;
  bool is_partial;
};

/// One member's view of a collective: who *gives* data, who *takes* it, and where the blocks lie.
/// The team's algorithms differ only in how a giver's block reaches a taker.
///
/// Lengths are in *units*: elements in a reduction, and otherwise bytes, which may be cut anywhere.
class Pattern {
 public:
  Pattern(const stretto_collective& call, int rank, int size)
      : Pattern(call, rank, size, kind_of(call.signature.kind).traits) {}
  /// With constant `traits`, the compiler keeps only what that kind needs.
  Pattern(const stretto_collective& call, int rank, int size, unsigned traits)
      : call_(call), traits_(traits), rank_(rank), size_(size) {}

  [[nodiscard]] const stretto_signature& signature() const { return call_.signature; }
  [[nodiscard]] const char* preference() const { return call_.algorithm; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] int root() const { return call_.signature.root; }
  [[nodiscard]] int next(int member) const { return member + 1 == size_ ? 0 : member + 1; }
  [[nodiscard]] const void* input() const { return call_.input; }
  [[nodiscard]] void* output() const { return call_.output; }

  [[nodiscard]] bool only_root_gives() const { return has(Kind::root_gives); }
  [[nodiscard]] bool only_root_takes() const { return has(Kind::root_takes); }
  [[nodiscard]] bool is_scan() const { return has(Kind::scans); }
  [[nodiscard]] bool is_variable() const { return has(Kind::variable); }
  [[nodiscard]] bool reduces() const { return has(Kind::reduces); }
  /// Whether an input holds a block for each taker.
  [[nodiscard]] bool is_personal() const { return has(Kind::blocks_in); }
  /// Whether an output holds a block from each giver.
  [[nodiscard]] bool collects() const { return has(Kind::blocks_out); }
  /// Whether some members need not wait for others. If not, the call is an *exchange*.
  [[nodiscard]] bool is_one_way() const {
    return has(Kind::root_gives | Kind::root_takes | Kind::scans);
  }
  /// Whether members may share the arithmetic of one block, a slice each.
  [[nodiscard]] bool is_sliced() const { return combines_all() && !is_personal(); }
  /// Whether each result combines every member's operand.
  [[nodiscard]] bool combines_all() const { return reduces() && !is_scan(); }
  [[nodiscard]] bool can_reduce_in_steps() const { return call_.reduce_partial != nullptr; }
  [[nodiscard]] bool has_user_operator() const { return signature().op == STRETTO_USER_OP; }

  [[nodiscard]] bool gives(int member) const { return !only_root_gives() || member == root(); }
  [[nodiscard]] bool takes(int member) const {
    if (has(Kind::one_buffer)) return member != root();
    if (has(Kind::leaves_out_own)) return member != 0;
    return !only_root_takes() || member == root();
  }
  /// Whether another member needs this one's data.
  [[nodiscard]] bool has_takers() const {
    if (is_scan()) return rank_ + 1 < size_;
    return only_root_takes() ? rank_ != root() : gives(rank_);
  }
  /// Those whose data this member needs, if it takes.
  [[nodiscard, gnu::always_inline]] Members givers() const {
    if (only_root_gives()) return {root(), root() + 1};
    if (is_scan()) return {0, has(Kind::leaves_out_own) ? rank_ : rank_ + 1};
    return {0, size_};
  }

  // A giver's *shares* are the blocks that it gives away: one for each other member, or one for
  // all.

  [[nodiscard]] int shares() const { return is_personal() ? size_ - 1 : 1; }
  [[nodiscard]] int share_for(int giver, int taker) const {
    return is_personal() ? taker - (taker > giver ? 1 : 0) : 0;
  }
  /// A member that takes this share of this member's.
  [[nodiscard]] int taker_of(int share) const { return share + (share >= rank_ ? 1 : 0); }

  [[nodiscard]] std::size_t bytes(std::size_t units) const {
    return reduces() ? units * call_.element_bytes : units;
  }
  /// The bytes of a unit, or of its partial result if those are more.
  [[nodiscard]] std::size_t widest_unit() const {
    return reduces() ? std::max(call_.element_bytes, call_.partial_bytes) : 1;
  }
  /// Of every block, or in a _v form of this member's only one.
  [[nodiscard]] std::size_t count() const { return units(call_.count); }
  [[nodiscard]] std::size_t count_for(int taker) const {
    return is_variable() && is_personal() ? units(call_.input_blocks[taker].count) : count();
  }
  [[nodiscard]] std::size_t count_from(int giver) const {
    return is_variable() && collects() ? units(call_.output_blocks[giver].count) : count();
  }
  [[nodiscard]] std::size_t elements(std::size_t count) const {
    return reduces() ? count : count / call_.element_bytes;
  }

  /// Where in an input the block for `taker` starts, in bytes.
  [[nodiscard]] std::size_t input_offset(int taker) const {
    return is_personal() ? offset_of(call_.input_blocks, taker) : 0;
  }
  [[nodiscard]] std::size_t output_offset(int giver) const {
    return collects() ? offset_of(call_.output_blocks, giver) : 0;
  }
  /// In this member's input.
  [[nodiscard]] const std::byte* block_for(int taker, std::size_t first = 0) const {
    return offset_by(input(), input_offset(taker) + bytes(first));
  }

  // Not for the _v forms.
  [[nodiscard]] std::size_t input_units() const { return count() * (is_personal() ? size_ : 1); }
  [[nodiscard]] std::size_t input_bytes() const { return bytes(input_units()); }
  [[nodiscard]] std::size_t output_bytes() const {
    return bytes(count()) * (collects() ? size_ : 1);
  }

  /// Whether results should bypass the cache. This may be one piece of a much longer call, though
  /// not of a compressed one, whose results are read again at once.
  [[nodiscard]] bool outgrows_cache() const {
    if (is_variable())
      return bytes(count_from(rank_)) * (collects() ? size_ : 1) >= streaming_bytes();
    const bool is_compressed = signature().wire != signature().type;
    const std::size_t whole = is_compressed ? call_.count : signature().count;
    return whole * call_.element_bytes * (collects() ? size_ : 1) >= streaming_bytes();
  }

  /// The units in a cache line, where that is a whole number.
  [[nodiscard]] std::size_t grain() const {
    return cache_line % bytes(1) == 0 ? cache_line / bytes(1) : 1;
  }
  /// The most units in `room` bytes, and whole cache lines of them if there is room for one.
  [[nodiscard]] std::size_t units_in(std::size_t room) const {
    if (room >= cache_line) room -= room % cache_line;
    return reduces() ? room / call_.element_bytes : room;
  }

  /// A member's part of `whole`. Parts start on cache lines where the element size allows.
  [[nodiscard]] Slice slice_of(Slice whole, int member) const {
    const std::size_t share = round_up(divide_up(whole.count, size_), grain());
    const std::size_t begin = std::min(share * member, whole.count);
    return {whole.first + begin, std::min(share, whole.count - begin)};
  }

  [[gnu::always_inline]] void reduce(std::span<const void* const> sources,
                                     std::span<void* const> targets, std::size_t elements,
                                     std::size_t streaming) const {
    check_operator(call_.reduce(&call_, sources.data(), sources.size(), targets.data(),
                                targets.size(), elements, streaming));
  }
  /// One step of a reduction.
  void combine(StepOperand left, StepOperand right, void* target, bool is_target_partial,
               std::size_t elements) const {
    const std::array sources{left.data, right.data};
    const unsigned partial = (left.is_partial ? 1U : 0U) | (right.is_partial ? 2U : 0U);
    check_operator(call_.reduce_partial(&call_, sources.data(), sources.size(), partial, target,
                                        static_cast<int>(is_target_partial), elements));
  }

  /// Whether the host cannot touch the caller's buffers, but only `copy` and `reduce` can.
  [[nodiscard]] bool is_out_of_reach() const { return is_variable() && call_.copy != nullptr; }

  [[gnu::always_inline]] void copy(void* to, const void* from, std::size_t count,
                                   bool streaming = false) const {
    if (!is_out_of_reach()) return copy_data(to, from, bytes(count), streaming);
    if (call_.copy(&call_, to, from, bytes(count)) != STRETTO_DONE)
      raise(ErrorCode::system, "a copy failed");
  }

  /// Fills `part` of each block of this member's output, as far as the block reaches.
  /// `locate(giver)` is where that part of another giver's share is.
  template <class Locate>
  [[gnu::always_inline]] void take(Slice part, std::span<const void*> sources, bool streaming,
                                   Locate locate) const {
    const auto source = [&](int giver) __attribute__((always_inline)) -> const std::byte* {
      return giver == rank_ ? block_for(rank_, part.first) : locate(giver);
    };
    const auto length = [&](int giver) {
      return is_variable() ? part.within(count_from(giver)).count : part.count;
    };
    void* target = offset_by(output(), bytes(part.first));
    if (reduces()) {
      if (length(rank_) == 0) return;
      const int end = givers().end;
      for (int giver = 0; giver < end; ++giver) sources[giver] = source(giver);
      reduce(sources.first(end), {&target, 1}, length(rank_), streaming ? 1 : 0);
    } else if (only_root_gives()) {
      if (length(root()) != 0) copy(target, source(root()), length(root()), streaming);
    } else if (collects()) {
      // Each member starts with a different giver, so that they do not all read one at once.
      for (int step = 0, giver = rank_; step < size_; ++step, giver = next(giver)) {
        if (length(giver) != 0)
          copy(offset_by(target, output_offset(giver)), source(giver), length(giver), streaming);
      }
    }
  }

  /// For a giver whose block for this member has another length than this member expects.
  stretto_result report_count(int giver, std::size_t given, stretto_report& report) const {
    report = {nullptr, giver, signature(), signature()};
    report.ours.count = elements(count_from(giver));
    report.theirs.count = elements(given);
    return STRETTO_DIFFERS;
  }

 private:
  [[gnu::always_inline]] static void check_operator(stretto_result result) {
    if (result != STRETTO_DONE) raise(ErrorCode::aborted, "the operator failed");
  }
  [[nodiscard]] bool has(unsigned some) const { return (traits_ & some) != 0; }
  [[nodiscard]] std::size_t units(std::size_t elements) const {
    return reduces() ? elements : elements * call_.element_bytes;
  }
  [[nodiscard]] std::size_t offset_of(const stretto_block* blocks, int member) const {
    return (is_variable() ? blocks[member].offset : call_.count * member) * call_.element_bytes;
  }

  const stretto_collective& call_;
  unsigned traits_;
  int rank_;
  int size_;
};

}  // namespace stretto::detail
