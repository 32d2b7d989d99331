#pragma once

#include <cstddef>
#include <cstring>
#include <memory>

namespace stretto::detail {

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = kib * kib;
inline constexpr std::size_t cache_line = 64;

constexpr std::size_t divide_up(std::size_t value, std::size_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr std::size_t round_up(std::size_t value, std::size_t multiple) {
  return divide_up(value, multiple) * multiple;
}

inline const std::byte* offset_by(const void* pointer, std::size_t bytes) {
  return static_cast<const std::byte*>(pointer) + bytes;
}

inline std::byte* offset_by(void* pointer, std::size_t bytes) {
  return static_cast<std::byte*>(pointer) + bytes;
}

/// memcpy that accepts an empty range with a null pointer, and a copy onto itself.
inline void copy_bytes(void* to, const void* from, std::size_t bytes) {
  if (bytes != 0 && to != from) std::memcpy(to, from, bytes);
}

/// Aligned working memory that only grows. Growing discards the contents.
class Scratch {
 public:
  std::byte* reserve(std::size_t bytes) {
    if (bytes > capacity_) {
      lines_ = std::make_unique_for_overwrite<Line[]>(divide_up(bytes, cache_line));
      capacity_ = bytes;
    }
    return data();
  }

  /// For memory that something outside may still write to.
  void leak() {
    static_cast<void>(lines_.release());  // NOLINT(bugprone-unused-return-value)
    capacity_ = 0;
  }

  [[nodiscard]] std::byte* data() const { return reinterpret_cast<std::byte*>(lines_.get()); }
  [[nodiscard]] std::size_t capacity() const { return capacity_; }

 private:
  struct alignas(cache_line) Line {
    std::byte bytes[cache_line];
  };
  std::unique_ptr<Line[]> lines_;
  std::size_t capacity_ = 0;
};

}  // namespace stretto::detail
