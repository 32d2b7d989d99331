// The parts of `build`, and what they share.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "workloads/morton/morton.hpp"

namespace morton {

/// For what all ranks know to be wrong.
template <class... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw workloads::SharedError(fmt::format(format, std::forward<Arguments>(arguments)...));
}

/// Collective.
inline Part locate(Context& context, std::size_t size) {
  Part part{.size = size};
  const auto sizes = context.all_gather(size);
  for (int rank = 0; rank < context.size(); ++rank) {
    if (rank == context.rank()) part.first = part.total;
    part.total += sizes[rank];
  }
  return part;
}

/// Where steps report bad elements.
class Fault {
 public:
  explicit Fault(Context& context)
      : context_(context), lowest_(context.post(std::array{steps::none})) {}

  [[nodiscard]] Index* slot() { return lowest_.data(); }

  /// Collective: the first bad element of all ranks.
  std::optional<Index> first(const Part& part) {
    const Index mine = context_.fetch(lowest_.data());
    const Index lowest =
        std::ranges::min(context_.all_gather(mine == steps::none ? mine : part.first + mine));
    return lowest == steps::none ? std::nullopt : std::optional(lowest);
  }

 private:
  Context& context_;
  Array<Index> lowest_;
};

/// The elements next to this rank's, which may be many ranks away.
struct Neighbours {
  std::optional<std::uint64_t> before;
  std::optional<std::uint64_t> after;
};

/// Collective.
inline Neighbours find_neighbours(Context& context, const std::uint64_t* values, std::size_t size) {
  const auto ends =
      context.all_gather(size == 0 ? std::array<std::uint64_t, 3>{}
                                   : std::array{std::uint64_t{size}, context.fetch(values),
                                                context.fetch(values + size - 1)});
  Neighbours found;
  for (int rank = 0; rank < context.size() && !found.after; ++rank) {
    const auto [count, first, last] = ends[rank];
    if (count != 0 && rank < context.rank()) found.before = last;
    if (count != 0 && rank > context.rank()) found.after = first;
  }
  return found;
}

/// For each probe, how many of the codes are below it.
inline std::vector<Index> count_below(Context& context, const Array<Code>& codes,
                                      const std::vector<Code>& probes) {
  const auto asked = context.post(probes);
  auto counts = context.allocate<Index>(probes.size());
  context.engine().for_each(
      probes.size(), steps::CountBelow{codes.data(), codes.size(), asked.data(), counts.data()});
  counts = context.download(std::move(counts));
  return {counts.data(), counts.data() + counts.size()};
}

/// Sorts the tree's codes and points, if it has any, into even shares, and sets their order.
void sort(Context& context, Tree& tree, const Part& input, bool has_points);
/// Sets the leaves' moments.
void sum_leaves(Context& context, Tree& tree);
/// Sets the nodes and the top tree.
void link_nodes(Context& context, Tree& tree, bool has_points);

}  // namespace morton
