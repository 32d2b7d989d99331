// Seeded inputs that are hard in different ways, and plain references for what the baseline lacks.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "workloads/morton/types.hpp"

namespace morton::test {

using Random = std::mt19937_64;

inline constexpr int code_shapes = 7;

inline std::vector<Code> random_codes(Random& random, std::size_t size, int shape, int bits) {
  const Code largest = largest_code(bits);
  std::vector<Code> few(1 + random() % 9);
  for (Code& code : few) code = random() & largest;
  few[0] = std::array{Code{0}, largest, few[0]}[random() % 3];
  std::vector<Code> codes(size);
  std::ranges::generate(codes, [&]() -> Code {
    const Code any = random() & largest;
    const Code common = few[random() % few.size()];
    switch (shape) {
      case 0: return any;
      case 1: return common ^ (any >> random() % used_bits(bits));  // clusters within clusters
      case 2: return common;
      case 3: return few[0];
      case 4: return random() % 5 == 0 ? any : few[0];       // one long run
      case 5: return Code{1} << random() % used_bits(bits);  // the highest tree
      default: return any % size;                            // dense
    }
  });
  return codes;
}

inline constexpr int point_shapes = 5;

/// With `is_exact`, small multiples of 1/4, whose sums do not depend on their order.
inline std::vector<Point> random_points(Random& random, std::size_t size, int shape,
                                        bool is_exact) {
  const auto number = [&] {
    const double value = std::uniform_real_distribution(-8.0, 8.0)(random);
    return is_exact ? std::round(4 * value) / 4 : value;
  };
  const Point common{{number(), number(), number()}};
  std::vector<Point> points(size);
  for (Point& point : points) {
    point = {{number(), number(), number()}};
    const bool is_common = shape == 1 || (shape > 2 && random() % 8 != 0);
    if (is_common) point = common;
    if (shape == 2) point.position[1] = common.position[1];
    if (shape == 4) point.position[0] += number() * 0x1p-24;  // distinct, but mostly one code
    point.mass = number();
  }
  return points;
}

/// Where each rank's input starts, and then its end. Many ranks get nothing.
inline std::vector<std::size_t> random_cuts(Random& random, std::size_t size, int ranks) {
  std::vector<std::size_t> cuts{0, size};
  for (int rank = 1; rank < ranks; ++rank) {
    cuts.push_back(random() % 3 == 0 ? cuts[random() % cuts.size()] : random() % (size + 1));
  }
  std::ranges::sort(cuts);
  return cuts;
}

inline std::vector<Index> stable_order(const std::vector<Code>& codes) {
  std::vector<Index> order(codes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](Index a, Index b) { return codes[a] < codes[b]; });
  return order;
}

inline Code plain_code(const Point& point, const Box& box, int bits) {
  const int depth = bits == 32 ? 10 : 21;
  const double cells = std::ldexp(1.0, depth);
  Code code = 0;
  for (int axis = 0; axis < 3; ++axis) {
    const double at = std::clamp(point.position[axis], box.low[axis], box.high[axis]);
    const double cell = (box.high[axis] - box.low[axis]) / cells;
    const auto index =
        static_cast<Code>(std::min(std::trunc((at - box.low[axis]) / cell), cells - 1));
    for (int bit = 0; bit < depth; ++bit) code |= (index >> bit & 1) << (3 * bit + 2 - axis);
  }
  return code;
}

inline Moments plain_moments(const std::vector<Point>& points, Index begin, Index end) {
  Moments sum;
  sum.count = end - begin;
  for (Index i = begin; i < end; ++i) {
    sum.mass += points[i].mass;
    for (int axis = 0; axis < 3; ++axis) {
      const double at = points[i].position[axis];
      sum.weighted[axis] += points[i].mass * at;
      sum.box.low[axis] = std::min(sum.box.low[axis], at);
      sum.box.high[axis] = std::max(sum.box.high[axis], at);
    }
  }
  return sum;
}

inline Index brute_force_count(const std::vector<Point>& points, const Point& query,
                               double radius) {
  Index count = 0;
  for (const Point& point : points) {
    const double x = point.position[0] - query.position[0];
    const double y = point.position[1] - query.position[1];
    const double z = point.position[2] - query.position[2];
    count += x * x + y * y + z * z <= radius * radius ? 1 : 0;
  }
  return count;
}

}  // namespace morton::test
