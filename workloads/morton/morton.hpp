// A distributed Morton tree. docs/morton.md defines it.
//
// Functions are collective unless they say otherwise. Bad input throws workloads::SharedError on
// all ranks, and the context stays usable. An array is this rank's part: in rank order, the parts
// make up the whole.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "workloads/common/together.hpp"
#include "workloads/morton/context.hpp"

namespace morton {

/// No radix tree of codes is higher.
inline constexpr int highest_level = 64;

/// The same on all ranks.
struct Settings {
  /// 32 or 64.
  int bits = 64;
  /// Rounds of reduction. A leaf holds at most 2^level distinct codes.
  int level = 3;
  /// Points outside it take the nearest cell. By default it is the tight box round all points.
  std::optional<Box> box = {};
};

/// Where a rank's part of an array lies in the whole.
struct Part {
  Index first = 0;
  std::size_t size = 0;
  Index total = 0;

  [[nodiscard]] Index end() const { return first + size; }
};

/// A leaf belongs to the rank that holds its first code.
struct Reduction {
  Part positions;
  Part leaves;
  /// Where each leaf starts. The last rank appends the number of codes, and 0.
  Array<Index> index_map;
};

/// The tree above the ranks' branches, which every rank has on the host. Its leaves are the
/// branches, and its nodes those that span ranks.
struct TopTree {
  std::vector<Branch> branches;
  std::vector<int> owners;
  std::vector<Node> nodes;
  std::vector<Moments> moments;
};

/// A tree of codes alone has no box, points or moments.
struct Tree : Reduction {
  Settings settings;
  /// By position: sorted by code, and then by place in the input, which `order` gives.
  Array<Code> codes;
  Array<Index> order;
  Array<Point> points;
  Array<Code> leaf_codes;
  Array<Moments> leaf_moments;
  /// A node belongs to the rank of the leaf with its index. The last leaf has none.
  Array<Node> nodes;
  Array<Moments> node_moments;
  TopTree top;

  [[nodiscard]] const Moments& root() const {
    return top.moments.empty() ? top.branches.front().moments : top.moments.front();
  }
};

/// Any number of points on each rank, in any order. They are freed as early as possible.
Tree build(Context& context, Array<Point> points, Settings settings = {});
Tree build(Context& context, Array<Code> codes, Settings settings = {});

/// Brings a tree from the GPU to the host. Not collective.
void download(Context& context, Tree& tree);

/// For each of this rank's queries, the number of points on all ranks within `radius` of it, the
/// bound included. The tree must be on the host.
Array<Index> count_neighbours(Context& context, const Tree& tree, std::span<const Point> queries,
                              double radius);

namespace detail {

template <class T>
struct Codes {
  static_assert(std::is_same_v<T, std::uint32_t> || std::is_same_v<T, std::uint64_t>);

  template <class Range>
  Codes(const Range& range) : data(std::data(range)), size(std::size(range)) {
    if constexpr (requires { range.is_on_gpu(); }) is_on_gpu = range.is_on_gpu();
    if constexpr (requires { Range::is_on_device; }) is_on_gpu = Range::is_on_device;
  }

  const T* data;
  std::size_t size;
  bool is_on_gpu = false;
};
template <class Range>
Codes(const Range& range) -> Codes<std::remove_cvref_t<decltype(*std::data(range))>>;

template <class T>
Reduction reduce_codes(Context& context, Codes<T> codes, int level);
template <class T>
Array<T> remap_codes(Context& context, Codes<T> codes, const Reduction& reduction);

}  // namespace detail

/// The leaves of codes that are sorted over all ranks. Ranks may hold any number of them, of either
/// width, where the context works: in a host range, a DeviceBuffer, a DeviceSpan or an Array.
template <class Range>
Reduction reduce(Context& context, const Range& codes, int level) {
  return detail::reduce_codes(context, detail::Codes(codes), level);
}

/// Each leaf's first code, from the codes that `reduce` was given. Not collective.
template <class Range>
auto remap(Context& context, const Range& codes, const Reduction& reduction) {
  return detail::remap_codes(context, detail::Codes(codes), reduction);
}

}  // namespace morton
