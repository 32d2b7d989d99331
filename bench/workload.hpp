// The buffers of one benchmark case, what goes into them and what must come out. It uses neither
// Stretto nor MPI, so the very same code measures both.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <new>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "bench/case.hpp"

namespace bench {

using Allocator = std::function<std::shared_ptr<void>(std::size_t bytes)>;

inline std::shared_ptr<void> allocate_ordinary(std::size_t bytes) {
  static constexpr std::align_val_t page{4096};
  return {std::memset(::operator new(bytes, page), 0, bytes),
          [](void* memory) { ::operator delete(memory, page); }};
}

struct WrongResult : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The blocks of the longer buffer of a _v form, as Stretto and as MPI take them.
struct Layout {
  Layout(const Case& which, int rank) {
    for (int block = 0; is_variable(which.op) && block < which.ranks; ++block) {
      int_offsets.push_back(block == 0 ? 0 : static_cast<int>(int_offsets.back() + counts.back()));
      counts.push_back(which.block_count(rank, block));
      int_counts.push_back(static_cast<int>(counts.back()));
    }
  }

  std::vector<std::size_t> counts;
  std::vector<int> int_counts;
  std::vector<int> int_offsets;
};

/// Values are small whole numbers, so sums are exact in any order.
template <class T>
class Workload {
 public:
  Workload(const Case& which, int rank, const Allocator& allocate)
      : case_(which), rank_(rank), layout_(which, rank) {
    const std::size_t whole = case_.longer_count();
    const auto count = [&](bool has_blocks) {
      return has_blocks ? whole : case_.block_count(rank, rank);
    };
    const std::size_t input_count = count(case_.has_input_blocks());
    const std::size_t output_count = count(case_.has_output_blocks());
    memory_[0] = allocate((case_.in_place ? whole : input_count) * sizeof(T));
    memory_[1] = case_.in_place ? memory_[0] : allocate(output_count * sizeof(T));
    const auto view = [&](std::size_t index, std::size_t length) {
      const bool is_own_block = case_.in_place && length < whole;
      T* start = static_cast<T*>(memory_[index].get());
      return std::span(start + (is_own_block ? case_.block_offset(rank, rank) : 0), length);
    };
    in = view(0, input_count);
    out = view(1, output_count);

    const Op form = with_equal_blocks(case_.op);
    gives_ = rank == 0 || (form != Op::bcast && form != Op::scatter && form != Op::ping_pong);
    const bool takes = form == Op::ping_pong ? rank < 2
                       : form == Op::exclusive_scan
                           ? rank != 0
                           : rank == 0 || (form != Op::reduce && form != Op::gather);
    checked_ = takes ? out : std::span<T>();
    for (std::size_t phase = 0; phase < period; ++phase) {
      inputs_[phase] = encode(value(phase, rank));
      expected_[phase] = encode(expected(phase, case_.has_output_blocks() ? case_.ranks - 1 : 0));
    }
  }

  [[nodiscard]] const Case& which() const { return case_; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] const Layout& layout() const { return layout_; }

  /// An input that stayed the same would stay in the peer's cache, and flatter shared memory.
  void rewrite(std::size_t call) {
    // Compilers fill an array of 16-bit structs one element at a time.
    using Plain = std::conditional_t<sizeof(T) == 2, std::uint16_t, T>;
    const auto value = std::bit_cast<Plain>(inputs_[call % period]);
    if (gives_) std::fill_n(reinterpret_cast<Plain*>(in.data()), in.size(), value);
  }
  /// Looks at one element, which is all that fits between timed calls.
  void spot_check(std::size_t call) const {
    if (!checked_.empty()) check(out.size() - 1, expected_[call % period]);
  }

  /// Like rewrite, but every position differs from its neighbours.
  void write_pattern(std::size_t call) {
    for (std::size_t i = 0; gives_ && i < std::min(period, in.size()); ++i) {
      in[i] = inputs_[(call + i) % period];
    }
    for (std::size_t done = period; gives_ && done < in.size(); done *= 2) {
      std::copy_n(in.begin(), std::min(done, in.size() - done), in.begin() + done);
    }
  }
  void check_all(std::size_t call, bool has_pattern) const {
    for (std::size_t start = 0, block = 0; start < checked_.size(); ++block) {
      const int source = static_cast<int>(block);
      const std::size_t count =
          case_.has_output_blocks() ? case_.block_count(rank_, source) : out.size();
      const std::size_t first = case_.has_input_blocks() ? case_.block_offset(source, rank_) : 0;
      for (std::size_t i = 0; i < std::min(period, count); ++i) {
        check(start + i, encode(expected(call + (has_pattern ? first + i : 0), source)));
      }
      check_repeats(start, count);
      start += count;
    }
  }

  std::span<T> in;
  std::span<T> out;

 private:
  static constexpr std::size_t period = 7;

  static int value(std::size_t phase, int rank) {
    return static_cast<int>((phase + rank) % period);
  }
  static T encode(int number) {
    if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(number);
    } else {
      return static_cast<T>(static_cast<float>(number));
    }
  }

  [[nodiscard]] int expected(std::size_t phase, int block) const {
    if (case_.op == Op::send_recv) return value(phase, case_.previous(rank_));
    if (!reduces(case_.op)) return value(phase, block);
    const int ranks = case_.op == Op::scan             ? rank_ + 1
                      : case_.op == Op::exclusive_scan ? rank_
                                                       : case_.ranks;
    int sum = 0;
    for (int rank = 0; rank < ranks; ++rank) sum += value(phase, rank);
    return sum;
  }

  /// Each element must equal the one a period before it, which memcmp tells quickly.
  void check_repeats(std::size_t start, std::size_t count) const {
    if (count <= period) return;
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the bits must match
    if (std::memcmp(&out[start], &out[start + period], (count - period) * sizeof(T)) == 0) return;
    for (std::size_t i = start + period; i < start + count; ++i) check(i, out[i - period]);
  }
  void check(std::size_t index, T wanted) const {
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the bits must match
    if (std::memcmp(&out[index], &wanted, sizeof(T)) != 0) fail(index);
  }
  [[noreturn]] void fail(std::size_t index) const {
    throw WrongResult("wrong result on rank " + std::to_string(rank_) + " at element " +
                      std::to_string(index) + " of " + std::to_string(out.size()));
  }

  Case case_;
  int rank_;
  Layout layout_;
  bool gives_;
  std::span<T> checked_;  // `out`, on the ranks that get a result
  std::array<std::shared_ptr<void>, 2> memory_;
  std::array<T, period> inputs_{};
  std::array<T, period> expected_{};
};

}  // namespace bench
