#include <bit>
#include <cmath>

#include "workloads/morton/host_memory.hpp"
#include "workloads/morton/phases.hpp"

namespace morton {
namespace {

/// Below this, a cell's width would lose bits.
constexpr double least_extent = 1e-300;

void check_box(const Box& box) {
  for (int axis = 0; axis < 3; ++axis) {
    const double extent = box.high[axis] - box.low[axis];
    if (extent >= least_extent && std::isfinite(extent)) continue;
    refuse("the box must have a finite, positive width, but goes from {} to {} in {}",
           box.low[axis], box.high[axis], "xyz"[axis]);
  }
}

bool differ(const Settings& a, const Settings& b) {
  using Words = std::array<std::uint64_t, 6>;
  return a.bits != b.bits || a.level != b.level ||
         std::bit_cast<Words>(a.box.value_or(Box{})) != std::bit_cast<Words>(b.box.value_or(Box{}));
}

Part check_input(Context& context, std::size_t size, const Settings& settings) {
  const auto all = context.all_gather(settings);
  if (const auto other = std::ranges::adjacent_find(all, differ); other != all.end()) {
    refuse("the settings of rank {} differ from rank 0's", other - all.begin() + 1);
  }
  if (settings.box) check_box(*settings.box);
  if (settings.bits != 32 && settings.bits != 64) {
    refuse("codes have 32 or 64 bits, not {}", settings.bits);
  }
  const Part input = locate(context, size);
  if (input.total == 0) refuse("a tree needs at least one point");
  return input;
}

template <class T>
Array<Box> enclose(Context& context, const Array<T>& items, Fault& fault) {
  constexpr std::size_t fan_in = steps::Enclose<T>::fan_in;
  auto boxes =
      context.allocate<Box>(std::max<std::size_t>((items.size() + fan_in - 1) / fan_in, 1));
  context.engine().for_each(
      boxes.size(), steps::Enclose<T>{items.data(), items.size(), boxes.data(), fault.slot()});
  return boxes;
}

Box tight_box(Context& context, const Array<Point>& points, const Part& input) {
  Fault fault(context);
  Array<Box> boxes = enclose(context, points, fault);
  while (boxes.size() > 1) boxes = enclose(context, boxes, fault);
  if (const auto bad = fault.first(input)) {
    refuse("point {}, counted from 0, has a value that is not {}", *bad, usable_range);
  }
  Box box;
  for (const Box& part : context.all_gather(context.fetch(boxes.data()))) box.add(part);
  for (int axis = 0; axis < 3; ++axis) {
    const bool is_flat = box.high[axis] - box.low[axis] < least_extent;
    if (is_flat) box.high[axis] = box.low[axis] + std::max(std::abs(box.low[axis]), 1.0);
  }
  return box;
}

Array<Code> encode(Context& context, const Array<Point>& points, const Settings& settings) {
  const Context::Timer timer(context, "encode");
  auto codes = context.allocate<Code>(points.size());
  const std::int32_t cells = 1 << bits_per_axis(settings.bits);
  steps::Encode step{points.data(), *settings.box, {}, cells - 1, codes.data()};
  for (int axis = 0; axis < 3; ++axis) {
    step.cell[axis] = (step.box.high[axis] - step.box.low[axis]) / cells;
  }
  context.engine().for_each(points.size(), step);
  return codes;
}

void build_from_codes(Context& context, Tree& tree, const Part& input, bool has_points) {
  sort(context, tree, input, has_points);
  static_cast<Reduction&>(tree) = reduce(context, tree.codes, tree.settings.level);
  tree.leaf_codes = remap(context, tree.codes, tree);
  if (has_points) sum_leaves(context, tree);
  link_nodes(context, tree, has_points);
}

}  // namespace

Tree build(Context& context, Array<Point> points, Settings settings) {
  const cpu::Recycling recycling;
  Tree tree;
  tree.points = context.upload(std::move(points));
  Part input;
  {
    const Context::Timer timer(context, "box");
    input = check_input(context, tree.points.size(), settings);
    settings.box = settings.box.value_or(tight_box(context, tree.points, input));
  }
  tree.settings = settings;
  tree.codes = encode(context, tree.points, settings);
  build_from_codes(context, tree, input, true);
  return tree;
}

Tree build(Context& context, Array<Code> codes, Settings settings) {
  const cpu::Recycling recycling;
  Tree tree;
  tree.codes = context.upload(std::move(codes));
  tree.settings = {settings.bits, settings.level};
  Part input;
  {
    const Context::Timer timer(context, "check");
    input = check_input(context, tree.codes.size(), tree.settings);
    Fault fault(context);
    const Code largest = largest_code(settings.bits);
    context.engine().for_each(input.size,
                              steps::CheckCodes{tree.codes.data(), largest, fault.slot()});
    if (const auto bad = fault.first(input)) {
      refuse("code {}, counted from 0, is above {:x}", *bad, largest);
    }
  }
  build_from_codes(context, tree, input, false);
  return tree;
}

void download(Context& context, Tree& tree) {
  const auto download_each = [&](auto&... arrays) {
    ((arrays = context.download(std::move(arrays))), ...);
  };
  download_each(tree.index_map, tree.codes, tree.order, tree.points, tree.leaf_codes,
                tree.leaf_moments, tree.nodes, tree.node_moments);
}

}  // namespace morton
