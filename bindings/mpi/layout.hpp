// Where the bytes of a datatype lie. Packed, they are end to end in the datatype's order, which is
// all that ranks must agree on. Any range of the packed bytes can be copied, without calling MPI.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace stretto::preload {

struct Layout;

/// `count` items, `stride` apart. Each is `bytes` plain bytes, or else laid out as `inner` says.
struct Run {
  std::ptrdiff_t offset;
  std::size_t count;
  std::ptrdiff_t stride;
  std::size_t bytes;
  const Layout* inner = nullptr;
  /// In a layout, the packed bytes of the runs before it.
  std::size_t start = 0;
};

/// Offsets from `low` up to, and not including, `high`.
struct Bounds {
  std::ptrdiff_t low = PTRDIFF_MAX;
  std::ptrdiff_t high = PTRDIFF_MIN;

  void include(Bounds other) {
    low = low < other.low ? low : other.low;
    high = high > other.high ? high : other.high;
  }
  [[nodiscard]] bool overlaps(Bounds other) const { return low < other.high && other.low < high; }
  /// Of `count` copies, at least one, of which the first is moved by `offset`.
  [[nodiscard]] Bounds repeated(std::ptrdiff_t offset, std::size_t count,
                                std::ptrdiff_t stride) const {
    const std::ptrdiff_t last = static_cast<std::ptrdiff_t>(count - 1) * stride;
    return {offset + low + (last < 0 ? last : 0), offset + high + (last > 0 ? last : 0)};
  }
};

struct Layout {
  std::size_t bytes = 0;  // of one element, packed
  std::ptrdiff_t lower_bound = 0;
  std::ptrdiff_t extent = 0;
  Bounds bounds;
  std::vector<Run> runs;
  std::vector<std::shared_ptr<const Layout>> inners;

  /// Appends `count` elements of `part`.
  void add(std::ptrdiff_t offset, std::size_t count, std::ptrdiff_t stride,
           const std::shared_ptr<const Layout>& part);
  void add_bytes(std::ptrdiff_t offset, std::size_t length);

  /// Whether this many elements lie in memory as they do when packed, from `bounds.low` on.
  [[nodiscard]] bool is_dense(std::size_t count = 2) const {
    return runs.size() == 1 && runs[0].count == 1 && runs[0].inner == nullptr &&
           (count <= 1 || extent == static_cast<std::ptrdiff_t>(bytes));
  }

 private:
  void append(Run run);
};

/// By integers, since MPI_BOTTOM is a null pointer.
inline std::byte* displaced(const void* address, std::ptrdiff_t bytes) {
  return std::bit_cast<std::byte*>(std::bit_cast<std::uintptr_t>(address) + bytes);
}

/// Copy `bytes` packed bytes, from number `first` on, of the elements that begin at `origin`.
void pack(const Layout& layout, const std::byte* origin, std::size_t first, std::size_t bytes,
          std::byte* packed);
void unpack(const Layout& layout, std::byte* origin, std::size_t first, std::size_t bytes,
            const std::byte* packed);

}  // namespace stretto::preload
