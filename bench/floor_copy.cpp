#include "bench/floor_copy.hpp"

#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/floor_copy.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace bench::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

void copy_vectors(float* to, const float* from, const float* addend, std::size_t count,
                  bool streams) {
  const hn::ScalableTag<float> tag;
  const std::size_t lanes = hn::Lanes(tag);
  std::size_t i = 0;
  const auto copy_one = [&] { to[i] = addend == nullptr ? from[i] : from[i] + addend[i]; };
  for (; i < count && reinterpret_cast<std::uintptr_t>(to + i) % (lanes * sizeof(float)) != 0 &&
         (streams || count > 16 * lanes);
       ++i) {
    copy_one();
  }
  for (; i + lanes <= count; i += lanes) {
    auto value = hn::LoadU(tag, from + i);
    if (addend != nullptr) value = hn::Add(value, hn::LoadU(tag, addend + i));
    if (streams) {
      hn::Stream(value, tag, to + i);
    } else {
      hn::StoreU(value, tag, to + i);
    }
  }
  for (; i < count; ++i) copy_one();
  if (streams) hwy::FlushStream();
}

}  // namespace bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bench {

HWY_EXPORT(copy_vectors);

void copy_floats(float* to, const float* from, const float* addend, std::size_t count,
                 Stores stores) {
  if (stores == Stores::memcpy && addend == nullptr) {
    std::memcpy(to, from, count * sizeof(float));
  } else {
    HWY_DYNAMIC_DISPATCH(copy_vectors)(to, from, addend, count, stores == Stores::streaming);
  }
}

}  // namespace bench
#endif
