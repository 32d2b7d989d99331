#include "bench/plain_sum.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/plain_sum.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace bench::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
T sum_vectors(const T* x, const T* y, std::size_t count) {
  const hn::ScalableTag<T> tag;
  const std::size_t lanes = hn::Lanes(tag);
  const auto add = [&](auto sum, std::size_t i) HWY_ATTR {
    return y == nullptr ? hn::Add(sum, hn::LoadU(tag, x + i))
                        : hn::MulAdd(hn::LoadU(tag, x + i), hn::LoadU(tag, y + i), sum);
  };
  auto a = hn::Zero(tag);
  auto b = a;
  auto c = a;
  auto d = a;
  std::size_t i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) {
    a = add(a, i);
    b = add(b, i + lanes);
    c = add(c, i + 2 * lanes);
    d = add(d, i + 3 * lanes);
  }
  T sum = i == 0 ? 0 : hn::GetLane(hn::SumOfLanes(tag, hn::Add(hn::Add(a, b), hn::Add(c, d))));
  for (; i < count; ++i) sum += y == nullptr ? x[i] : x[i] * y[i];
  return sum;
}

double sum_doubles(const double* x, const double* y, std::size_t count) {
  return sum_vectors(x, y, count);
}
float sum_floats(const float* x, const float* y, std::size_t count) {
  return sum_vectors(x, y, count);
}

}  // namespace bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bench {

HWY_EXPORT(sum_doubles);
HWY_EXPORT(sum_floats);

double plain_sum(const double* x, const double* y, std::size_t count) {
  return HWY_DYNAMIC_DISPATCH(sum_doubles)(x, y, count);
}

float plain_sum(const float* x, const float* y, std::size_t count) {
  return HWY_DYNAMIC_DISPATCH(sum_floats)(x, y, count);
}

}  // namespace bench
#endif
