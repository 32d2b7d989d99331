// In the promised order of a scan, at each distance d = 1, 2, 4, ..., rank i puts the value of rank
// i - d to the left of its own. No two ranks' results share their partial results, so a host cannot
// reduce its ranks to one value. It can wait less often, or send each element fewer times.
#include "collectives/arithmetic/order.hpp"
#include "collectives/schedules/algorithms.hpp"
#include "collectives/schedules/selection.hpp"
#include "collectives/schedules/variants.hpp"

namespace stretto::detail {
namespace {

/// Combines values as a scan does for the last of them, up to its last two operands.
std::pair<Region, Region> last_operands(Builder& steps, std::span<const Region> values,
                                        std::vector<Region>& free, std::size_t count) {
  const auto combine = [&](std::span<const Region> side) {
    if (side.size() == 1) return side.front();
    const auto [left, right] = last_operands(steps, side, free, count);
    const Region both = free.back();
    free.pop_back();
    steps.reduce({left, right}, both, count);
    return both;
  };
  const std::size_t split = left_subtree_of_scan(values.size());
  const Region left = combine(values.first(split));
  return {left, combine(values.subspan(split))};
}

/// A step that leaves the host takes `wide` - 1 values, and so does the work of several.
void scan_by_doubling(Builder& steps, int wide, Region from, Region to, std::size_t count) {
  const int rank = steps.rank();
  const auto partials = [&](int number) {
    std::vector<Region> regions(number);
    for (Region& region : regions) region = steps.scratch(count, true);
    return regions;
  };
  const std::vector<Region> landings = partials(wide - 1);
  const std::vector<Region> spares = partials(wide - 2);
  std::vector<Region> sums = partials(2);
  Region mine = from;
  for (int distance = 1, radix = 2; distance < steps.size(); distance *= radix) {
    radix = scan_radix(steps.placement(), distance, wide);
    std::vector<Region> values;
    for (int hops = std::min(radix - 1, rank / distance); hops > 0; --hops) {
      const int peer = rank - hops * distance;
      Region& theirs = values.emplace_back(landings[hops - 1]);
      if (distance == 1 || peer == 0) theirs = {theirs.offset, from.element_bytes};
      steps.receive(peer, theirs, count);
    }
    for (int hops = 1; hops < radix && rank + hops * distance < steps.size(); ++hops)
      steps.send(rank + hops * distance, mine, count);
    steps.wait();
    if (values.empty()) continue;
    values.push_back(mine);
    std::vector<Region> free = spares;
    const auto [left, right] = last_operands(steps, values, free, count);
    // A finished rank still passes on its value unrounded.
    const bool is_finished = rank < radix * distance;
    if (!is_finished || rank + radix * distance < steps.size())
      steps.reduce({left, right}, sums[0], count);
    if (is_finished) steps.reduce({left, right}, to, count);
    mine = sums[0];
    std::swap(sums[0], sums[1]);
  }
  if (rank == 0) steps.reduce({from}, to, count);
}

bool is_exclusive(const Builder& steps) { return steps.shape().kind == STRETTO_EXCLUSIVE_SCAN; }

void double_from(Builder& steps, std::size_t start) {
  const std::size_t length = steps.shape().count - start;
  const int wide = choose_variant(steps, length).radix;
  steps.in_segments(length, steps.segment(2UL * wide), [&](std::size_t first, std::size_t count) {
    const Region output = steps.output(start + first);
    const Region inclusive = is_exclusive(steps) ? steps.scratch(count, false) : output;
    scan_by_doubling(steps, wide, steps.input(start + first), inclusive, count);
    if (!is_exclusive(steps)) return;
    if (steps.rank() > 0) steps.receive(steps.rank() - 1, output, count);
    if (steps.rank() + 1 < steps.size()) steps.send(steps.rank() + 1, inclusive, count);
  });
}

/// Scans a row of one slice from each rank. All the slices take each distance in one step.
void scan_row(Builder& steps, Region row, Region results, std::size_t slice) {
  const std::size_t length = slice * steps.size();
  Region values = steps.scratch(length, true);
  Region next = steps.scratch(length, true);
  steps.reduce({row}, values, length);
  steps.reduce({row}, results, slice);
  for (std::size_t shift = slice; shift < length; shift *= 2) {
    steps.reduce({values, values.at(shift)}, results.at(shift), std::min(shift, length - shift));
    if (2 * shift >= length) break;
    steps.copy(values, next, shift);
    steps.reduce({values, values.at(shift)}, next.at(shift), length - shift);
    std::swap(values, next);
  }
}

}  // namespace

int scan_radix(const Placement& placement, int distance, int wide) {
  return placement.host_of(distance) != placement.host_of(0) ? wide : 2;
}

void doubling_scan(Builder& steps) { double_from(steps, 0); }

// Each rank works out every rank's result for one slice of the elements. So an element crosses the
// network twice, and not once for each distance. What does not divide among the ranks doubles.
void sliced_scan(Builder& steps) {
  const Shape& shape = steps.shape();
  const std::size_t size = steps.size();
  const std::size_t sliced = shape.count / size * size;
  steps.in_segments(
      sliced, steps.segment(4 * size) * size, [&](std::size_t first, std::size_t count) {
        const std::size_t slice = count / size;
        const Shape slices{STRETTO_ALL_TO_ALL, slice, 0, shape.stored_bytes, shape.stored_bytes};
        const Region row = steps.scratch(count, false);
        const Region results = steps.scratch(count + slice, false);
        add_collective(steps, slices, steps.input(first), row);
        scan_row(steps, row, results.at(is_exclusive(steps) ? slice : 0), slice);
        const bool has_result = !is_exclusive(steps) || steps.rank() > 0;
        if (is_exclusive(steps)) steps.copy(row, results, slice);  // so that no stale memory leaves
        add_collective(steps, slices, results, has_result ? steps.output(first) : row);
      });
  if (sliced < shape.count) double_from(steps, sliced);
}

}  // namespace stretto::detail
