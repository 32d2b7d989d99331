#include "support/copy.hpp"

#include <algorithm>
#include <cstdint>

#include "support/caches.hpp"
#include "support/system.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "support/copy.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace stretto::detail::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Whole cache lines of the target. With a `refill`, each vector of the source is then replaced.
template <bool Streams, bool Refills>
HWY_INLINE void copy_lines(std::uint8_t* to, std::uint8_t* from, const std::uint8_t* refill,
                           std::size_t bytes) {
  const hn::CappedTag<std::uint8_t, cache_line> d;
  constexpr std::size_t ahead = 16 * cache_line;
  const std::size_t claimed = !Streams && bytes > long_copy_bytes && is_intel_server() ? bytes : 0;
  prefetch_to_write(to, std::min(ahead, claimed));
  for (std::size_t line = 0; line < bytes; line += cache_line) {
    if (line + ahead < claimed) prefetch_to_write(to + line + ahead);
    for (std::size_t lane = 0; lane < cache_line; lane += hn::Lanes(d)) {
      const std::size_t i = line + lane;
      const auto value = hn::LoadU(d, from + i);
      Streams ? hn::Stream(value, d, to + i) : hn::Store(value, d, to + i);
      if constexpr (Refills) hn::StoreU(hn::LoadU(d, refill + i), d, from + i);
    }
  }
}

template <bool Refills>
HWY_INLINE void copy_any(void* target, void* source, const void* refill, std::size_t bytes,
                         bool streaming) {
  auto* to = static_cast<std::uint8_t*>(target);
  auto* from = static_cast<std::uint8_t*>(source);
  const auto* next = static_cast<const std::uint8_t*>(refill);
  const auto copy_ragged = [&](std::size_t offset, std::size_t length) {
    copy_bytes(to + offset, from + offset, length);
    if constexpr (Refills) copy_bytes(from + offset, next + offset, length);
  };
  const std::size_t head = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % cache_line);
  const std::size_t body = (bytes - head) / cache_line * cache_line;
  copy_ragged(0, head);
  if (streaming) {
    copy_lines<true, Refills>(to + head, from + head, next + head, body);
  } else {
    copy_lines<false, Refills>(to + head, from + head, next + head, body);
  }
  copy_ragged(head + body, bytes - head - body);
  if (streaming) hwy::FlushStream();
}

void copy_kernel(void* to, const void* from, std::size_t bytes, bool streaming) {
  copy_any<false>(to, const_cast<void*>(from), from, bytes, streaming);
}

void relay_kernel(void* target, void* cell, const void* source, std::size_t bytes, bool streaming) {
  copy_any<true>(target, cell, source, bytes, streaming);
}

}  // namespace
}  // namespace stretto::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stretto::detail {

HWY_EXPORT(copy_kernel);
HWY_EXPORT(relay_kernel);

void copy_long(void* to, const void* from, std::size_t bytes, bool streaming) {
  HWY_DYNAMIC_DISPATCH(copy_kernel)(to, from, bytes, streaming);
}

void relay(void* target, void* cell, const void* source, std::size_t bytes, bool streaming) {
  HWY_DYNAMIC_DISPATCH(relay_kernel)(target, cell, source, bytes, streaming);
}

}  // namespace stretto::detail
#endif
