// A stable radix sort from the leading bits. One pass through memory leaves buckets that fit the
// cache. One more pass there leaves each code nearly in its place, and insertion does the rest.
#include "workloads/morton/cpu_sort.hpp"

#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <span>
#include <utility>

#include "workloads/morton/host_memory.hpp"

namespace morton::cpu {
namespace {

constexpr std::size_t bucket_count = std::size_t{1} << bucket_bits;
constexpr std::size_t cache_limit = std::size_t{1} << 16;
constexpr std::size_t insertion_limit = 24;

SortOutput from(const SortOutput& pairs, std::size_t offset) {
  return {pairs.codes + offset, pairs.tags + offset};
}

SortInput slice(const SortInput& in, std::size_t begin, std::size_t end) {
  return {in.codes + begin, in.tags != nullptr ? in.tags + begin : nullptr, in.first_tag + begin,
          end - begin, in.bits};
}

SortInput as_input(const SortOutput& pairs, std::size_t size, int bits = 64) {
  return {pairs.codes, pairs.tags, 0, size, bits};
}

void concatenate(std::span<const SortInput> pieces, SortOutput out) {
  for (const SortInput& piece : pieces) {
    std::copy_n(piece.codes, piece.size, out.codes);
    if (piece.tags != nullptr) {
      std::copy_n(piece.tags, piece.size, out.tags);
    } else {
      std::iota(out.tags, out.tags + piece.size, piece.first_tag);
    }
    out = from(out, piece.size);
  }
}

/// The codes agree in all higher bits.
int varying_bits(const Code* codes, std::size_t size) {
  Code varying = 0;
  for (std::size_t i = 0; i < size; ++i) varying |= codes[i] ^ codes[0];
  return static_cast<int>(std::bit_width(varying));
}

/// The leading `width` of a code's `bits`.
class Digit {
 public:
  Digit(int bits, int width) : shift_(std::max(bits - width, 0)), mask_((Code{1} << width) - 1) {}
  std::size_t operator()(Code code) const { return code >> shift_ & mask_; }

 private:
  int shift_;
  Code mask_;
};

template <class Count>
void count_digits(SortInput in, Digit digit, Count* counts) {
  for (std::size_t i = 0; i < in.size; ++i) ++counts[digit(in.codes[i])];
}

/// With `IsFar` the output is not in the cache, and has more streams than prefetchers follow.
template <bool IsFar, class Count>
void scatter(SortInput in, Digit digit, Count* places, SortOutput out, std::size_t end) {
  for (std::size_t i = 0; i < in.size; ++i) {
    const Code code = in.codes[i];
    const Count place = places[digit(code)]++;
    if constexpr (IsFar) {
      const std::size_t next_line = std::min(place + 64 / sizeof(Code), end);
      __builtin_prefetch(out.codes + next_line, 1, 2);
      __builtin_prefetch(out.tags + next_line, 1, 2);
    }
    out.codes[place] = code;
    out.tags[place] = in.tags != nullptr ? in.tags[i] : in.first_tag + i;
  }
}

/// Leaves no code more than `insertion_limit` from its place. `in` is used up.
void nearly_sort(SortOutput in, std::size_t size, SortOutput out) {
  const SortInput source = as_input(in, size, varying_bits(in.codes, size));
  if (size <= insertion_limit || source.bits == 0) return concatenate({&source, 1}, out);

  const int width = std::min({source.bits, static_cast<int>(std::bit_width(size)) + 1, 16});
  const Digit digit(source.bits, width);
  std::vector<std::uint32_t> places(std::size_t{1} << width);
  count_digits(source, digit, places.data());
  const bool has_crowd = std::ranges::max(places) > insertion_limit;
  std::exclusive_scan(places.begin(), places.end(), places.begin(), std::uint32_t{0});
  scatter<false>(source, digit, places.data(), out, size);
  if (!has_crowd) return;

  std::size_t begin = 0;
  for (const std::size_t end : places) {
    if (end - begin > insertion_limit) {
      const SortInput crowd = as_input(from(out, begin), end - begin);
      concatenate({&crowd, 1}, in);
      nearly_sort(in, crowd.size, from(out, begin));
    }
    begin = end;
  }
}

void insertion_sort(SortOutput pairs, std::size_t size) {
  for (std::size_t i = 1; i < size; ++i) {
    const Code code = pairs.codes[i];
    if (code >= pairs.codes[i - 1]) continue;
    const Index tag = pairs.tags[i];
    std::size_t place = i;
    for (; place > 0 && code < pairs.codes[place - 1]; --place) {
      pairs.codes[place] = pairs.codes[place - 1];
      pairs.tags[place] = pairs.tags[place - 1];
    }
    pairs.codes[place] = code;
    pairs.tags[place] = tag;
  }
}

void sort_buckets(const SortOutput& pairs, const std::vector<std::size_t>& starts);

/// The pieces may lie in `out`.
void sort_bucket(std::span<const SortInput> pieces, const SortOutput& out) {
  std::size_t size = 0;
  for (const SortInput& piece : pieces) size += piece.size;
  if (size == 0) return;
  auto memory = allocate(2 * size * sizeof(Code));
  const SortOutput copy{static_cast<Code*>(memory.get()), static_cast<Index*>(memory.get()) + size};
  concatenate(pieces, copy);
  const int bits = size > cache_limit ? varying_bits(copy.codes, size) : 0;
  if (bits == 0) {
    nearly_sort(copy, size, out);
    insertion_sort(out, size);
    return;
  }
  const auto starts = group(as_input(copy, size, bits), out);
  memory.reset();
  sort_buckets(out, starts);
}

void sort_buckets(const SortOutput& pairs, const std::vector<std::size_t>& starts) {
  tbb::parallel_for(std::size_t{0}, bucket_count, [&](std::size_t bucket) {
    const SortOutput place = from(pairs, starts[bucket]);
    const SortInput piece = as_input(place, starts[bucket + 1] - starts[bucket]);
    sort_bucket({&piece, 1}, place);
  });
}

}  // namespace

std::vector<std::size_t> group(const SortInput& in, const SortOutput& out) {
  const Digit digit(in.bits, bucket_bits);
  const std::size_t parts =
      std::min<std::size_t>(tbb::this_task_arena::max_concurrency(), in.size / cache_limit + 1);
  const auto part = [&](std::size_t i) {
    return slice(in, in.size * i / parts, in.size * (i + 1) / parts);
  };
  std::vector<std::array<std::size_t, bucket_count>> places(parts);
  tbb::parallel_for(std::size_t{0}, parts,
                    [&](std::size_t i) { count_digits(part(i), digit, places[i].data()); });

  std::vector<std::size_t> starts(bucket_count + 1, in.size);
  std::size_t place = 0;
  for (std::size_t bucket = 0; bucket < bucket_count; ++bucket) {
    starts[bucket] = place;
    for (auto& of_part : places) place += std::exchange(of_part[bucket], place);
  }
  tbb::parallel_for(std::size_t{0}, parts, [&](std::size_t i) {
    scatter<true>(part(i), digit, places[i].data(), out, in.size);
  });
  return starts;
}

void sort(const SortInput& in, const SortOutput& out, const std::vector<std::size_t>& runs) {
  if (in.size <= cache_limit) return sort_bucket({&in, 1}, out);
  if (runs.empty()) return sort_buckets(out, group(in, out));

  const int shift = in.bits - bucket_bits;
  tbb::parallel_for(std::size_t{0}, bucket_count, [&](Code bucket) {
    std::vector<SortInput> pieces;
    std::size_t run = 0;
    std::size_t place = 0;
    for (const std::size_t size : runs) {
      const std::size_t begin = steps::count_below(in.codes + run, size, bucket << shift);
      const std::size_t end = steps::count_below(in.codes + run, size, (bucket + 1) << shift);
      pieces.push_back(slice(in, run + begin, run + end));
      place += begin;
      run += size;
    }
    sort_bucket(pieces, from(out, place));
  });
}

}  // namespace morton::cpu
