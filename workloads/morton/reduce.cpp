#include "workloads/morton/phases.hpp"

namespace morton::detail {
namespace {

template <class T>
void check_memory(const Context& context, const Codes<T>& codes) {
  if (codes.size == 0 || codes.is_on_gpu == context.is_on_gpu()) return;
  throw std::invalid_argument(codes.is_on_gpu ? "the codes are on a GPU, but the context is not"
                                              : "the context is on a GPU, but the codes are not");
}

Reduction reduce_wide(Context& context, const Code* codes, std::size_t size, int level) {
  Engine& engine = context.engine();
  Reduction result;
  result.positions = locate(context, size);
  if (result.positions.total == 0) refuse("there are no codes to reduce");

  auto starts = context.allocate<steps::Start>(size);
  Fault fault(context);
  const Code before = find_neighbours(context, codes, size).before.value_or(0);
  std::size_t count = engine.select(
      size, steps::SplitTable{codes, result.positions.first, before, fault.slot()}, starts.data());
  if (const auto bad = fault.first(result.positions)) {
    refuse("the codes are not sorted: code {}, counted from 0, is below the one before", *bad);
  }

  auto survivors = context.allocate<steps::Start>(count);
  for (int round = 0; round < level; ++round) {
    const auto [left, right] = find_neighbours(context, starts.data(), count);
    const steps::Round step{starts.data(), count, left.value_or(0), right.value_or(0)};
    count = engine.select(count, step, survivors.data());
    std::swap(starts, survivors);
  }

  result.leaves = locate(context, count);
  const bool is_last = context.rank() + 1 == context.size();
  const std::array<Index, 2> ending{result.positions.total, 0};
  result.index_map = context.allocate<Index>(count + (is_last ? ending.size() : 0));
  engine.for_each(count, steps::IndexMap{starts.data(), result.index_map.data()});
  if (is_last) engine.post(result.index_map.data() + count, ending.data(), sizeof ending);
  return result;
}

}  // namespace

template <class T>
Reduction reduce_codes(Context& context, Codes<T> codes, int level) {
  if (level < 0 || level > highest_level) refuse("level {} is not in 0..{}", level, highest_level);
  const Context::Timer timer(context, "reduce");
  context.together([&] { check_memory(context, codes); });
  if constexpr (std::is_same_v<T, Code>) {
    return reduce_wide(context, codes.data, codes.size, level);
  } else {
    auto wide = context.allocate<Code>(codes.size);
    context.engine().for_each(codes.size, steps::Widen{codes.data, wide.data()});
    return reduce_wide(context, wide.data(), codes.size, level);
  }
}

template <class T>
Array<T> remap_codes(Context& context, Codes<T> codes, const Reduction& reduction) {
  const Context::Timer timer(context, "remap");
  check_memory(context, codes);
  if (codes.size != reduction.positions.size ||
      reduction.index_map.is_on_gpu() != context.is_on_gpu()) {
    throw std::invalid_argument("remap needs the codes and the context of the reduction");
  }
  auto leaf_codes = context.allocate<T>(reduction.leaves.size);
  context.engine().for_each(leaf_codes.size(),
                            steps::Gather<T>{codes.data, reduction.positions.first,
                                             reduction.index_map.data(), leaf_codes.data()});
  return leaf_codes;
}

template Reduction reduce_codes(Context&, Codes<std::uint32_t>, int);
template Reduction reduce_codes(Context&, Codes<std::uint64_t>, int);
template Array<std::uint32_t> remap_codes(Context&, Codes<std::uint32_t>, const Reduction&);
template Array<std::uint64_t> remap_codes(Context&, Codes<std::uint64_t>, const Reduction&);

}  // namespace morton::detail
