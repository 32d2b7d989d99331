#include <algorithm>

#ifdef STRETTO_HAS_TBB
#include <oneapi/tbb/parallel_for.h>
#endif

#include "collectives/call/checks.hpp"
#include "stretto/threads.hpp"
#include "support/pieces.hpp"
#include "support/raise.hpp"

namespace stretto::detail {
namespace {

/// A task touches about this much of all replicas together.
constexpr std::size_t task_bytes = 256 * kib;

void check_alike_and_apart(std::span<const Call> replicas) {
  std::vector<std::pair<std::uintptr_t, std::size_t>> starts;
  for (const Call& replica : replicas) {
    if (replica.output_count != replicas[0].output_count) {
      reject("all_reduce_replicas: replica {} has {} elements, but replica 0 has {}", starts.size(),
             replica.output_count, replicas[0].output_count);
    }
    starts.emplace_back(reinterpret_cast<std::uintptr_t>(replica.output), starts.size());
  }
  std::sort(starts.begin(), starts.end());
  const std::size_t bytes = replicas[0].output_count * replicas[0].element_bytes;
  const auto clash = std::adjacent_find(
      starts.begin(), starts.end(), [bytes](auto a, auto b) { return b.first - a.first < bytes; });
  if (clash != starts.end()) {
    reject("all_reduce_replicas: replicas {} and {} overlap", clash[0].second, clash[1].second);
  }
}

}  // namespace

void all_reduce_replicas(std::span<const Call> replicas) {
  if (replicas.empty()) return;
  if (operator_of(replicas[0].op.builtin.code).has(OperatorRow::has_weight))
    reject("all_reduce_replicas: op weighted_sum needs ranks, each with its weight");
  check_alike_and_apart(replicas);
  BufferRule buffers;
  Collective whole = check_collective(replicas[0], 0, static_cast<int>(replicas.size()), buffers);
  buffers.bind(replicas[0], whole);
  const std::size_t task_count = divide_up(
      std::max(task_bytes / replicas.size(), Reduction::block_bytes), whole.element_bytes);
  const Pieces cut(whole.count, task_count);
  const auto run_task = [&](std::size_t task) {
    const auto [first, count] = cut[task];
    std::vector<void*> pieces;
    pieces.reserve(replicas.size());
    for (const Call& replica : replicas) {
      pieces.push_back(offset_by(replica.output, first * whole.element_bytes));
    }
    whole.reduction.apply({{pieces.data(), pieces.size()}}, {pieces}, count);
  };
  const std::size_t tasks = whole.count == 0 ? 0 : cut.size();
#ifdef STRETTO_HAS_TBB
  if (tasks > 1) {
    tbb::parallel_for(std::size_t{0}, tasks, run_task);
    return;
  }
#endif
  for (std::size_t task = 0; task < tasks; ++task) run_task(task);
}

}  // namespace stretto::detail
