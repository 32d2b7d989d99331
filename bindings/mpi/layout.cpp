#include "bindings/mpi/layout.hpp"

#include <algorithm>
#include <cstring>

#include "bindings/mpi/memory.hpp"

namespace stretto::preload {
namespace {

/// The run of `count` elements, with as few levels as their regularity allows.
Run run_of(const Layout& layout, std::ptrdiff_t offset, std::size_t count, std::ptrdiff_t stride) {
  Run run{offset, count, stride, layout.bytes, &layout};
  if (layout.runs.size() == 1) {
    const Run& only = layout.runs[0];
    const bool continues = stride == only.stride * static_cast<std::ptrdiff_t>(only.count);
    if (only.count == 1 || count == 1 || continues) {
      run = {offset + only.offset, count * only.count, only.count == 1 ? stride : only.stride,
             only.bytes, only.inner};
    }
  }
  if (run.inner == nullptr && run.stride == static_cast<std::ptrdiff_t>(run.bytes)) {
    run.bytes *= run.count;
    run.count = 1;
  }
  return run;
}

/// Walks over laid-out memory and a packed buffer in step.
template <bool Packs>
class Copier {
 public:
  Copier(std::byte* packed, bool is_on_gpu) : packed_(packed), is_on_gpu_(is_on_gpu) {}

  void copy(const Run& run, std::byte* origin, std::size_t first, std::size_t bytes) {
    const std::size_t index = first == 0 ? 0 : first / run.bytes;
    std::size_t skipped = first - index * run.bytes;
    std::byte* item =
        displaced(origin, run.offset + static_cast<std::ptrdiff_t>(index) * run.stride);
    while (bytes != 0) {
      std::size_t items = 1;
      std::size_t length = std::min(bytes, run.bytes - skipped);
      if (run.inner != nullptr) {
        copy(*run.inner, item, skipped, length);
      } else if (length == run.bytes && length < bytes && !is_on_gpu_) {
        items = bytes / run.bytes;
        length *= items;
        copy_items(item, items, run.stride, run.bytes);
      } else {
        copy_plain(item + skipped, length);
      }
      item = displaced(item, static_cast<std::ptrdiff_t>(items) * run.stride);
      bytes -= length;
      skipped = 0;
    }
  }

 private:
  void copy(const Layout& layout, std::byte* origin, std::size_t first, std::size_t bytes) {
    auto run = layout.runs.begin();
    if (first != 0) run = std::ranges::upper_bound(layout.runs, first, {}, &Run::start) - 1;
    for (; bytes != 0; ++run) {
      const std::size_t skipped = first - run->start;
      const std::size_t length = std::min(bytes, run->count * run->bytes - skipped);
      if (run->count == 1 && run->inner == nullptr) {
        copy_plain(displaced(origin, run->offset) + skipped, length);
      } else {
        copy(*run, origin, skipped, length);
      }
      first += length;
      bytes -= length;
    }
  }

  void copy_plain(std::byte* memory, std::size_t bytes) {
    if (!is_on_gpu_) return copy_items(memory, 1, 0, bytes);
    copy_with_gpu(Packs ? packed_ : memory, Packs ? memory : packed_, bytes);
    packed_ += bytes;
  }

  /// With a constant length, a copy is a few instructions instead of a call.
  [[gnu::always_inline]] void copy_items(std::byte* item, std::size_t count, std::ptrdiff_t stride,
                                         std::size_t bytes) {
    const auto each = [&](auto length) __attribute__((always_inline)) {
      std::byte* packed = packed_;
      for (std::size_t i = 0; i < count; ++i, item += stride, packed += length) {
        std::memcpy(Packs ? packed : item, Packs ? item : packed, length);
      }
      packed_ = packed;
    };
    switch (bytes) {
      case 1: return each(std::integral_constant<int, 1>());
      case 2: return each(std::integral_constant<int, 2>());
      case 4: return each(std::integral_constant<int, 4>());
      case 8: return each(std::integral_constant<int, 8>());
      case 12: return each(std::integral_constant<int, 12>());
      case 16: return each(std::integral_constant<int, 16>());
      case 24: return each(std::integral_constant<int, 24>());
      default: return each(bytes);
    }
  }

  std::byte* packed_;
  bool is_on_gpu_;
};

template <bool Packs>
void copy_range(const Layout& layout, const std::byte* origin, std::size_t first, std::size_t bytes,
                const std::byte* packed) {
  if (bytes == 0) return;
  const bool is_gpus = is_on_gpu(displaced(origin, layout.bounds.low));
  if (layout.is_dense() && !is_gpus) {
    std::byte* memory = displaced(origin, layout.bounds.low) + first;
    std::memcpy(Packs ? const_cast<std::byte*>(packed) : memory, Packs ? memory : packed, bytes);
    return;
  }
  // Only the range says how many elements there are, and two show whether they join up.
  Run elements = run_of(layout, 0, 2, layout.extent);
  if (elements.count == 1) elements.bytes = first + bytes;
  Copier<Packs>(const_cast<std::byte*>(packed), is_gpus)
      .copy(elements, const_cast<std::byte*>(origin), first, bytes);
}

}  // namespace

void Layout::append(Run run) {
  const auto is_plain = [](const Run& one) { return one.count == 1 && one.inner == nullptr; };
  run.start = bytes;
  bytes += run.count * run.bytes;
  if (!runs.empty() && is_plain(runs.back()) && is_plain(run) &&
      runs.back().offset + static_cast<std::ptrdiff_t>(runs.back().bytes) == run.offset) {
    runs.back().bytes += run.bytes;
  } else {
    runs.push_back(run);
  }
}

void Layout::add(std::ptrdiff_t offset, std::size_t count, std::ptrdiff_t stride,
                 const std::shared_ptr<const Layout>& part) {
  if (count == 0 || part->bytes == 0) return;
  bounds.include(part->bounds.repeated(offset, count, stride));
  const Run run = run_of(*part, offset, count, stride);
  if (run.inner != nullptr && (inners.empty() || inners.back() != part)) inners.push_back(part);
  append(run);
}

void Layout::add_bytes(std::ptrdiff_t offset, std::size_t length) {
  if (length == 0) return;
  bounds.include({offset, offset + static_cast<std::ptrdiff_t>(length)});
  append({offset, 1, 0, length});
}

void pack(const Layout& layout, const std::byte* origin, std::size_t first, std::size_t bytes,
          std::byte* packed) {
  copy_range<true>(layout, origin, first, bytes, packed);
}

void unpack(const Layout& layout, std::byte* origin, std::size_t first, std::size_t bytes,
            const std::byte* packed) {
  copy_range<false>(layout, origin, first, bytes, packed);
}

}  // namespace stretto::preload
