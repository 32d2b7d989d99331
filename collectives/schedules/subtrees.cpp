#include "collectives/schedules/subtrees.hpp"

#include "collectives/arithmetic/order.hpp"

namespace stretto::detail {
namespace {

using Run = std::span<const Operand>;

/// How many of the operands lie in the left half of the subtree from `begin` to `end`.
std::size_t count_on_left(Run operands, int begin, int end) {
  const int middle = begin + static_cast<int>(left_subtree(end - begin));
  return std::ranges::lower_bound(operands, middle, {}, &Operand::begin) - operands.begin();
}

void find_runs(Run operands, int begin, int end, std::vector<Run>& runs) {
  if (operands.empty()) return;
  if (const Operand all = extent_of(operands); all.end - all.begin == end - begin) {
    runs.push_back(operands);
    return;
  }
  const std::size_t left = count_on_left(operands, begin, end);
  const int middle = begin + static_cast<int>(left_subtree(end - begin));
  find_runs(operands.first(left), begin, middle, runs);
  find_runs(operands.subspan(left), middle, end, runs);
}

}  // namespace

std::vector<Run> whole_subtrees(const Builder& steps, std::vector<Operand>& operands) {
  if (!steps.shape().any_order) return whole_subtrees(steps.size(), operands);
  std::ranges::sort(operands, {}, &Operand::begin);
  return {operands};
}

std::vector<Run> whole_subtrees(int size, std::vector<Operand>& operands) {
  std::ranges::sort(operands, {}, &Operand::begin);
  std::vector<Run> runs;
  find_runs(operands, 0, size, runs);
  return runs;
}

Operand extent_of(Run run) {
  Operand all{run.front().begin, run.front().begin};
  for (const Operand& operand : run) all.end += operand.end - operand.begin;
  return all;
}

void combine_run(Builder& steps, Run run, Region to, Length length) {
  if (std::ranges::none_of(run, &Operand::is_partial)) {
    std::vector<Region> regions;
    for (const Operand& operand : run) regions.push_back(operand.region);
    steps.reduce(regions, to, length);
    return;
  }
  const std::size_t left = steps.shape().any_order
                               ? left_subtree(run.size())
                               : count_on_left(run, run.front().begin, run.back().end);
  steps.reduce({reduce_run(steps, run.first(left), length).region,
                reduce_run(steps, run.subspan(left), length).region},
               to, length);
}

Operand reduce_run(Builder& steps, Run run, Length length) {
  if (run.size() == 1) return run.front();
  Operand all = extent_of(run);
  // A partial result is never the input, and is read before it is written.
  const auto spent = std::ranges::find_if(run, &Operand::is_partial);
  all.region = spent != run.end() ? spent->region : steps.scratch(length.count, true);
  combine_run(steps, run, all.region, length);
  return all;
}

}  // namespace stretto::detail
