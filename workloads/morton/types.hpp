// What a tree is made of. The GPU compilers read this too, as C++17.
#pragma once

#include <cmath>
#include <cstdint>

#if defined(__CUDACC__) || defined(__HIP__)
#define MORTON_SHARED __attribute__((host, device))
#else
#define MORTON_SHARED
#endif

namespace morton {

/// Holds a code of either width.
using Code = std::uint64_t;
/// A position, leaf or node, counted over all ranks.
using Index = std::uint64_t;

constexpr int bits_per_axis(int bits) { return bits / 3; }
constexpr int used_bits(int bits) { return 3 * bits_per_axis(bits); }
constexpr Code largest_code(int bits) { return (Code{1} << used_bits(bits)) - 1; }

/// No sum of products of such numbers overflows. A NaN is not usable.
MORTON_SHARED inline bool is_usable(double value) { return value >= -1e100 && value <= 1e100; }
inline constexpr const char* usable_range = "a number from -1e100 to 1e100";

struct alignas(16) Point {
  double position[3];
  double mass = 1;
};

/// Starts empty.
struct Box {
  double low[3] = {HUGE_VAL, HUGE_VAL, HUGE_VAL};
  double high[3] = {-HUGE_VAL, -HUGE_VAL, -HUGE_VAL};

  MORTON_SHARED void add(const Point& point) { enclose(point.position, point.position); }
  MORTON_SHARED void add(const Box& box) { enclose(box.low, box.high); }

 private:
  MORTON_SHARED void enclose(const double* from, const double* to) {
    for (int axis = 0; axis < 3; ++axis) {
      low[axis] = from[axis] < low[axis] ? from[axis] : low[axis];
      high[axis] = to[axis] > high[axis] ? to[axis] : high[axis];
    }
  }
};

/// What the points under a leaf or node add up to.
struct Moments {
  Index count = 0;
  double mass = 0;
  /// The sum of mass times position.
  double weighted[3] = {};
  Box box;

  MORTON_SHARED void add(const Point& point) {
    ++count;
    mass += point.mass;
    for (int axis = 0; axis < 3; ++axis) weighted[axis] += point.mass * point.position[axis];
    box.add(point);
  }

  MORTON_SHARED void add(const Moments& other) {
    count += other.count;
    mass += other.mass;
    for (int axis = 0; axis < 3; ++axis) weighted[axis] += other.weighted[axis];
    box.add(other.box);
  }

  /// The centre of mass, or of the box if there is no mass.
  [[nodiscard]] MORTON_SHARED double centre(int axis) const {
    return mass != 0 ? weighted[axis] / mass : (box.low[axis] + box.high[axis]) / 2;
  }
};

/// An inner node in Karras's numbering: it covers the leaves from its own index to `range_end`.
struct Node {
  /// The last leaf under the left child, and so that child's index.
  Index left;
  Index range_end;

  [[nodiscard]] MORTON_SHARED Index right() const { return left + 1; }
  [[nodiscard]] MORTON_SHARED bool left_is_leaf(Index own) const {
    return left == (own < range_end ? own : range_end);
  }
  [[nodiscard]] MORTON_SHARED bool right_is_leaf(Index own) const {
    return right() == (own < range_end ? range_end : own);
  }
};

/// A largest subtree whose leaves all belong to one rank.
struct Branch {
  Index first_leaf;
  Index last_leaf;
  /// The index of its top node, unless it is a single leaf.
  Index root;
  Index first_position;
  Code first_code;
  Moments moments;
};

}  // namespace morton
