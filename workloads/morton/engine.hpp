// What a CPU and a GPU each do in their own way. All else is written once, on top of this.
#pragma once

#include <cstddef>
#include <memory>
#include <variant>
#include <vector>

#include "workloads/morton/steps/arrays.hpp"
#include "workloads/morton/steps/encoding.hpp"
#include "workloads/morton/steps/leaf_sums.hpp"
#include "workloads/morton/steps/radix_tree.hpp"
#include "workloads/morton/steps/reduction.hpp"

namespace morton {
namespace steps {

/// The work on one element of an array.
using Step =
    std::variant<Sequence, Gather<std::uint32_t>, Gather<std::uint64_t>, Gather<Point>, Widen,
                 CountBelow, Enclose<Point>, Enclose<Box>, Encode, CheckCodes, IndexMap, SumBlocks,
                 SumLeaves, ExtendLeaf, Climb, DescribeBranch, SetSpanningNode>;
/// Gives a value for an element, or `none`.
using Filter = std::variant<SplitTable, Round>;

}  // namespace steps

/// A code's bucket is given by this many of its leading bits. With more, writing to all buckets at
/// once overflows the cache and takes four times as long.
inline constexpr int bucket_bits = 9;

struct SortInput {
  const Code* codes;
  /// If null, they count up from `first_tag`.
  const Index* tags;
  Index first_tag;
  std::size_t size;
  /// Codes are below 2^bits.
  int bits;
};

struct SortOutput {
  Code* codes;
  Index* tags;
};

/// Pointers are to the engine's own memory. Calls take effect in order, but only those that say so
/// wait: processes that share a GPU need a turn on it for each wait.
class Engine {
 public:
  virtual ~Engine() = default;

  /// Uninitialised. It may outlive the engine.
  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
  /// Either side may be on the host. It waits.
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;
  /// From its own memory, or from host memory that is not pinned, which is free again on return.
  virtual void post(void* to, const void* from, std::size_t bytes) { copy(to, from, bytes); }
  virtual void wait() {}

  /// Calls `step` with each index below `count`, in any order.
  virtual void for_each(std::size_t count, const steps::Step& step) = 0;
  /// Writes the filter's values in order, but for `none`, and waits to count them.
  virtual std::size_t select(std::size_t count, const steps::Filter& filter, Index* out) = 0;

  /// A stable sort by bucket alone.
  virtual void group(const SortInput& in, const SortOutput& out) = 0;
  /// A stable sort. `runs`, if any, are the lengths of the parts of `in`, each already grouped.
  virtual void sort(const SortInput& in, const SortOutput& out,
                    const std::vector<std::size_t>& runs) = 0;
};

std::shared_ptr<Engine> cpu_engine();
std::shared_ptr<Engine> gpu_engine(int device);

}  // namespace morton

/// What a GPU vendor's module exports. It gives null if it is of another version.
extern "C" [[gnu::visibility("default")]] morton::Engine* stretto_morton_engine(const char* version,
                                                                                int device);
