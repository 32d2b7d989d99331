#include "workloads/morton/generate.hpp"

#include <oneapi/tbb/parallel_for.h>

#include <algorithm>
#include <cmath>

namespace morton {
namespace {

/// SplitMix64, from a state of its own for each point.
class Random {
 public:
  Random(std::uint64_t seed, Index index) : state_(mix(mix(seed) + index)) {}

  /// From 0 up to 1.
  double operator()() {
    state_ += 0x9e3779b97f4a7c15;
    return static_cast<double>(mix(state_) >> 11) * 0x1p-53;
  }

 private:
  static std::uint64_t mix(std::uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }

  std::uint64_t state_;
};

/// The mass within r is t^3, for t = r / sqrt(1 + r^2), so t is the length of a point that is
/// uniform in the unit ball. This needs no function whose last bit differs between C libraries.
Point plummer_point(Random& random) {
  constexpr double largest_t_squared = 0.99933;  // 0.999^(2/3)
  for (;;) {
    const double x = 2 * random() - 1;
    const double y = 2 * random() - 1;
    const double z = 2 * random() - 1;
    const double t_squared = x * x + y * y + z * z;
    if (t_squared > largest_t_squared) continue;
    const double scale = 1 / std::sqrt(1 - t_squared);
    return {{x * scale, y * scale, z * scale}};
  }
}

}  // namespace

Array<Point> generate(Context& context, Distribution distribution, Index total,
                      std::uint64_t seed) {
  const Context::Timer timer(context, "generate");
  const Index first = share_start(total, context.rank(), context.size());
  auto points = host_array<Point>(share_start(total, context.rank() + 1, context.size()) - first);
  tbb::parallel_for(std::size_t{0}, points.size(), [&](std::size_t i) {
    Random random(seed, first + i);
    Point point = distribution == Distribution::plummer ? plummer_point(random)
                                                        : Point{{random(), random(), random()}};
    point.mass = 1 / static_cast<double>(total);
    points.data()[i] = point;
  });
  return points;
}

}  // namespace morton
