// From points to codes.
#pragma once

#include <type_traits>

#include "workloads/morton/steps/primitives.hpp"

namespace morton::steps {

/// One box round each `fan_in` points or boxes.
template <class T>
struct Enclose {
  static constexpr std::size_t fan_in = 128;

  const T* in;
  std::size_t size;
  Box* out;
  Index* fault;

  MORTON_SHARED void operator()(std::size_t group) const {
    Box box;
    for (std::size_t i = group * fan_in; i < (group + 1) * fan_in && i < size; ++i) {
      const T item = in[i];
      if constexpr (std::is_same_v<T, Point>) {
        const double* at = item.position;
        if (!(is_usable(at[0]) && is_usable(at[1]) && is_usable(at[2]) && is_usable(item.mass))) {
          report(fault, i);
        }
      }
      box.add(item);
    }
    out[group] = box;
  }
};

struct Encode {
  const Point* points;
  Box box;
  double cell[3];
  std::int32_t last_cell;
  Code* codes;

  MORTON_SHARED void operator()(std::size_t i) const {
    const Point point = points[i];
    Code code = 0;
    for (int axis = 0; axis < 3; ++axis) {
      double at = point.position[axis];
      at = at < box.low[axis] ? box.low[axis] : at;
      at = at > box.high[axis] ? box.high[axis] : at;
      // A reciprocal would change the codes on the edges of cells.
      const auto index = static_cast<std::int32_t>((at - box.low[axis]) / cell[axis]);
      code = code << 1 | spread(index < last_cell ? index : last_cell);
    }
    codes[i] = code;
  }

  /// Moves bit k to bit 3k.
  MORTON_SHARED static Code spread(Code bits) {
    bits = (bits | bits << 32) & 0x001f00000000ffff;
    bits = (bits | bits << 16) & 0x001f0000ff0000ff;
    bits = (bits | bits << 8) & 0x100f00f00f00f00f;
    bits = (bits | bits << 4) & 0x10c30c30c30c30c3;
    return (bits | bits << 2) & 0x1249249249249249;
  }
};

struct CheckCodes {
  const Code* codes;
  Code largest;
  Index* fault;

  MORTON_SHARED void operator()(std::size_t i) const {
    if (codes[i] > largest) report(fault, i);
  }
};

}  // namespace morton::steps
