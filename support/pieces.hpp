#pragma once

#include <algorithm>
#include <cstddef>

#include "support/bytes.hpp"

namespace stretto::detail {

/// A range of elements.
struct Slice {
  std::size_t first = 0;
  std::size_t count = 0;

  [[nodiscard]] constexpr std::size_t end() const { return first + count; }
  /// The part that lies within the first `length` elements.
  [[nodiscard]] constexpr Slice within(std::size_t length) const {
    return {first, first < length ? std::min(count, length - first) : 0};
  }
};

/// `count` elements, cut into pieces of `longest` and a rest. No elements make one empty piece, so
/// that an empty call is still made.
class Pieces {
 public:
  constexpr Pieces() = default;
  constexpr Pieces(std::size_t count, std::size_t longest)
      : count_(count), longest_(std::max<std::size_t>(longest, 1)) {}

  [[nodiscard]] constexpr std::size_t count() const { return count_; }
  [[nodiscard]] constexpr std::size_t longest() const { return longest_; }
  [[nodiscard]] constexpr std::size_t size() const {
    return count_ <= longest_ ? 1 : divide_up(count_, longest_);
  }
  /// Empty past the last.
  [[nodiscard]] constexpr Slice operator[](std::size_t index) const {
    return Slice{index * longest_, longest_}.within(count_);
  }

 private:
  std::size_t count_ = 0;
  std::size_t longest_ = 1;
};

}  // namespace stretto::detail
