#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "stretto/transport.h"
#include "support/caches.hpp"
#include "support/copy.hpp"
#include "support/raise.hpp"
#include "support/system.hpp"

namespace stretto::detail {

/// A range of elements.
struct Slice {
  std::size_t first;
  std::size_t count;
};

/// One member's view of a collective: who gives, who takes, and where the blocks lie. The eager,
/// staged and direct engines differ only in how a giver's block reaches a taker.
class Pattern {
 public:
  /// Scans and the _v forms are left to schedules.
  static bool covers(unsigned kind) { return kind <= STRETTO_ALL_REDUCE; }

  Pattern(const stretto_collective& call, int rank, int size)
      : call_(call), kind_(1U << call.signature.kind), rank_(rank), size_(size) {}

  [[nodiscard]] const stretto_signature& signature() const { return call_.signature; }
  [[nodiscard]] const char* preference() const { return call_.algorithm; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] int root() const { return call_.signature.root; }
  [[nodiscard]] std::size_t count() const { return call_.count; }
  [[nodiscard]] std::size_t bytes(std::size_t elements) const {
    return elements * call_.element_bytes;
  }
  [[nodiscard]] const void* input() const { return call_.input; }
  [[nodiscard]] void* output() const { return call_.output; }

  [[nodiscard]] bool only_root_gives() const { return is(STRETTO_BCAST) || is(STRETTO_SCATTER); }
  [[nodiscard]] bool only_root_takes() const { return is(STRETTO_GATHER) || is(STRETTO_REDUCE); }
  [[nodiscard]] bool has_root() const { return only_root_gives() || only_root_takes(); }
  [[nodiscard]] bool gives(int member) const { return !only_root_gives() || member == root(); }
  [[nodiscard]] bool takes(int member) const { return !only_root_takes() || member == root(); }

  /// Whether an input holds a block for each taker.
  [[nodiscard]] bool is_personal() const {
    return is(STRETTO_SCATTER) || is(STRETTO_ALL_TO_ALL) || is(STRETTO_REDUCE_SCATTER);
  }
  /// Whether an output holds a block from each giver.
  [[nodiscard]] bool collects() const {
    return is(STRETTO_GATHER) || is(STRETTO_ALL_GATHER) || is(STRETTO_ALL_TO_ALL);
  }
  [[nodiscard]] bool reduces() const { return is_sliced() || is(STRETTO_REDUCE_SCATTER); }
  /// Whether members share the arithmetic of one block, a slice each.
  [[nodiscard]] bool is_sliced() const { return is(STRETTO_REDUCE) || is(STRETTO_ALL_REDUCE); }

  [[nodiscard]] std::size_t input_bytes() const {
    return bytes(count()) * (is_personal() ? size_ : 1);
  }
  [[nodiscard]] std::size_t output_bytes() const {
    return bytes(count()) * (collects() ? size_ : 1);
  }
  /// Whether results should bypass the cache. This may be one piece of a much longer call, though
  /// not of a compressed one, whose results are read again at once.
  [[nodiscard]] bool outgrows_cache() const {
    const std::size_t whole = signature().wire == signature().type ? signature().count : count();
    return bytes(whole) * (collects() ? size_ : 1) >= streaming_bytes();
  }
  /// Where in an input the block for `taker` starts, in bytes.
  [[nodiscard]] std::size_t input_offset(int taker) const {
    return is_personal() ? bytes(count()) * taker : 0;
  }
  [[nodiscard]] std::size_t output_offset(int giver) const {
    return collects() ? bytes(count()) * giver : 0;
  }

  /// The elements in a cache line, where that is a whole number.
  [[nodiscard]] std::size_t grain() const {
    return cache_line % bytes(1) == 0 ? cache_line / bytes(1) : 1;
  }

  /// A member's share of `whole`. Shares start on cache lines where the element size allows.
  [[nodiscard]] Slice slice_of(Slice whole, int member) const {
    const std::size_t share = round_up(divide_up(whole.count, size_), grain());
    const std::size_t begin = std::min(share * member, whole.count);
    return {whole.first + begin, std::min(share, whole.count - begin)};
  }

  void reduce(std::span<const void* const> sources, std::span<void* const> targets,
              std::size_t elements, std::size_t streaming) const {
    if (call_.reduce(&call_, sources.data(), sources.size(), targets.data(), targets.size(),
                     elements, streaming) != STRETTO_DONE) {
      raise(ErrorCode::aborted, "the operator failed");
    }
  }

  /// Fills `part` of this member's output, given where that part of each giver's block is.
  template <class Locate>
  void take(Slice part, std::span<const void*> sources, bool streaming, Locate locate) const {
    void* target = offset_by(output(), bytes(part.first));
    if (reduces()) {
      for (int giver = 0; giver < size_; ++giver) sources[giver] = locate(giver);
      reduce(sources, {&target, 1}, part.count, streaming ? 1 : 0);
    } else if (only_root_gives()) {
      copy(target, locate(root()), part.count, streaming);
    } else {
      // Each member starts with a different giver, so that they do not all read one at once.
      for (int step = 0, giver = rank_; step < size_; ++step, giver = next(giver)) {
        copy(offset_by(target, output_offset(giver)), locate(giver), part.count, streaming);
      }
    }
  }

  void copy(void* to, const void* from, std::size_t elements, bool streaming) const {
    copy_data(to, from, bytes(elements), streaming);
  }

  [[nodiscard]] int next(int member) const { return member + 1 == size_ ? 0 : member + 1; }

 private:
  [[nodiscard]] bool is(stretto_kind kind) const { return (kind_ & 1U << kind) != 0; }

  const stretto_collective& call_;
  unsigned kind_;  // as a bit, so that a test of several kinds is one instruction
  int rank_;
  int size_;
};

}  // namespace stretto::detail
