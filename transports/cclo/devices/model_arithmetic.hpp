// The model's arithmetic. Like a card's, it takes subnormal f32 and f64 values for zero, and its
// max is a plain comparison.
#pragma once

#include <cfenv>
#include <cmath>
#include <cstring>
#include <vector>

#include "stretto/types.hpp"
#include "transports/cclo/devices/model_firmware.hpp"

namespace stretto::detail::fpga {

using Octets = std::vector<std::byte>;

/// Calls `function` with the i-th element of each input, for every i, and returns the results.
template <class In, class Function, class... Inputs>
Octets transform(Function function, const Octets& first, const Inputs&... others) {
  const auto element = [](const Octets& octets, std::size_t i) {
    In value;
    std::memcpy(&value, &octets[i * sizeof value], sizeof value);
    return value;
  };
  using Out = decltype(function(element(first, 0), element(others, 0)...));
  std::fenv_t callers;
  if (std::fegetenv(&callers) != 0 || std::fesetenv(FE_DFL_ENV) != 0) defect("fesetenv failed");
  Octets result(first.size() / sizeof(In) * sizeof(Out));
  for (std::size_t i = 0; i < first.size() / sizeof(In); ++i) {
    const Out value = function(element(first, i), element(others, i)...);
    std::memcpy(&result[i * sizeof value], &value, sizeof value);
  }
  if (std::fesetenv(&callers) != 0) defect("fesetenv failed");
  return result;
}

inline Octets convert(Octets octets, bool is_narrow, bool to_narrow) {
  if (is_narrow == to_narrow) return octets;
  return to_narrow ? transform<float>([](float value) { return f16(value); }, octets)
                   : transform<f16>([](f16 value) { return static_cast<float>(value); }, octets);
}

/// Integers are summed unsigned, so that they wrap.
template <class T, class Wide = T, class Summed = Wide>
Octets combine_as(bool is_max, const Octets& left, const Octets& right) {
  const auto flushed = [](Wide value) {
    if constexpr (std::is_floating_point_v<T>) {
      if (std::fpclassify(value) == FP_SUBNORMAL) return std::copysign(T(0), value);
    }
    return value;
  };
  const auto function = [&](T first, T second) {
    const Wide a = flushed(static_cast<Wide>(first));
    const Wide b = flushed(static_cast<Wide>(second));
    if (is_max) return static_cast<T>(a > b ? a : b);
    return static_cast<T>(
        flushed(static_cast<Wide>(static_cast<Summed>(a) + static_cast<Summed>(b))));
  };
  return transform<T>(function, left, right);
}

inline Octets combine(std::uint32_t route, const Octets& left, const Octets& right) {
  if (route >= 2 * route_types) defect("route {} would be taken for an f32 sum", route);
  const bool is_max = route >= route_types;
  switch (route % route_types) {
    case f32_route: return combine_as<float>(is_max, left, right);
    case f64_route: return combine_as<double>(is_max, left, right);
    case i32_route:
      return combine_as<std::int32_t, std::int32_t, std::uint32_t>(is_max, left, right);
    case i64_route:
      return combine_as<std::int64_t, std::int64_t, std::uint64_t>(is_max, left, right);
    default: return combine_as<f16, float>(is_max, left, right);
  }
}

}  // namespace stretto::detail::fpga
