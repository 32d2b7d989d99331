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
#include <map>
#include <memory>
#include <new>
#include <span>
#include <stdexcept>
#include <string>

namespace bench {

enum class Op : std::uint8_t {
  all_reduce,
  reduce,
  reduce_scatter,
  scan,
  bcast,
  scatter,
  gather,
  all_gather,
  all_to_all,
  barrier,
  ping_pong,
};

inline const std::map<std::string, Op>& ops_by_name() {
  static const std::map<std::string, Op> ops{{"all_reduce", Op::all_reduce},
                                             {"reduce", Op::reduce},
                                             {"reduce_scatter", Op::reduce_scatter},
                                             {"scan", Op::scan},
                                             {"bcast", Op::bcast},
                                             {"scatter", Op::scatter},
                                             {"gather", Op::gather},
                                             {"all_gather", Op::all_gather},
                                             {"all_to_all", Op::all_to_all},
                                             {"barrier", Op::barrier},
                                             {"ping_pong", Op::ping_pong}};
  return ops;
}

/// Rank 0 is the root, and plays ping-pong with rank 1.
struct Case {
  Op op = Op::all_reduce;
  int ranks = 1;
  std::size_t count = 0;  // elements in one rank's block
  bool in_place = false;

  /// As in nccl-tests, `bytes` is the size of the larger buffer.
  static Case of_size(Op op, int ranks, std::size_t bytes, std::size_t element_bytes,
                      bool in_place) {
    Case result{op, ranks, 1, in_place || op == Op::bcast};
    const std::size_t elements = bytes / element_bytes / result.longer_count();
    result.count = op == Op::barrier ? 0 : std::max<std::size_t>(elements, 1);
    return result;
  }

  [[nodiscard]] bool has_input_blocks() const {
    return op == Op::reduce_scatter || op == Op::scatter || op == Op::all_to_all;
  }
  [[nodiscard]] bool has_output_blocks() const {
    return op == Op::gather || op == Op::all_gather || op == Op::all_to_all;
  }
  [[nodiscard]] std::size_t input_count() const { return count * (has_input_blocks() ? ranks : 1); }
  [[nodiscard]] std::size_t output_count() const {
    return count * (has_output_blocks() ? ranks : 1);
  }
  [[nodiscard]] std::size_t longer_count() const { return std::max(input_count(), output_count()); }

  /// Bus bandwidth over algorithm bandwidth: the share of the buffer that a rank's link carries.
  [[nodiscard]] double bus_factor() const {
    const double others = (ranks - 1.0) / ranks;
    if (op == Op::all_reduce) return 2 * others;
    return has_input_blocks() || has_output_blocks() ? others : 1;
  }
};

using Allocator = std::function<std::shared_ptr<void>(std::size_t bytes)>;

inline std::shared_ptr<void> allocate_ordinary(std::size_t bytes) {
  static constexpr std::align_val_t page{4096};
  return {std::memset(::operator new(bytes, page), 0, bytes),
          [](void* memory) { ::operator delete(memory, page); }};
}

/// Values are small whole numbers, so sums are exact in any order.
template <class T>
class Workload {
 public:
  Workload(const Case& which, int rank, const Allocator& allocate) : case_(which), rank_(rank) {
    const std::size_t first_count = case_.in_place ? case_.longer_count() : case_.input_count();
    memory_[0] = allocate(first_count * sizeof(T));
    memory_[1] = case_.in_place ? memory_[0] : allocate(case_.output_count() * sizeof(T));
    const auto view = [&](std::size_t index, std::size_t count) {
      const bool is_own_block = case_.in_place && count < first_count;
      return std::span(static_cast<T*>(memory_[index].get()) + (is_own_block ? rank * count : 0),
                       count);
    };
    in = view(0, case_.input_count());
    out = view(1, case_.output_count());
    for (std::size_t phase = 0; phase < period; ++phase) {
      inputs_[phase] = encode(value(phase, rank));
      expected_[phase] = encode(expected(phase, 0));
    }
  }

  [[nodiscard]] const Case& which() const { return case_; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] bool takes() const {
    if (case_.op == Op::ping_pong) return rank_ < 2;
    return rank_ == 0 || (case_.op != Op::reduce && case_.op != Op::gather);
  }

  /// An input that stayed the same would stay in the peer's cache, and flatter shared memory.
  void rewrite(std::size_t call) {
    // Compilers fill an array of 16-bit structs one element at a time.
    using Plain = std::conditional_t<sizeof(T) == 2, std::uint16_t, T>;
    const auto value = std::bit_cast<Plain>(inputs_[call % period]);
    if (gives()) std::fill_n(reinterpret_cast<Plain*>(in.data()), in.size(), value);
  }
  /// Looks at one element, which is all that fits between timed calls.
  void spot_check(std::size_t call) const {
    if (takes() && case_.count != 0) check(case_.count - 1, expected_[call % period]);
  }

  /// Like rewrite, but every position differs from its neighbours.
  void write_pattern(std::size_t call) {
    for (std::size_t i = 0; gives() && i < in.size(); ++i) in[i] = inputs_[(call + i) % period];
  }
  void check_all(std::size_t call, bool has_pattern) const {
    const std::size_t first = case_.has_input_blocks() ? rank_ * case_.count : 0;
    for (std::size_t block = 0; takes() && block * case_.count < out.size(); ++block) {
      std::array<T, period> wanted{};
      for (std::size_t i = 0; i < period; ++i) {
        wanted[i] = encode(expected(call + (has_pattern ? first + i : 0), static_cast<int>(block)));
      }
      for (std::size_t i = 0; i < case_.count; ++i)
        check(block * case_.count + i, wanted[i % period]);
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

  [[nodiscard]] bool gives() const {
    const Op op = case_.op;
    return rank_ == 0 || (op != Op::bcast && op != Op::scatter && op != Op::ping_pong);
  }

  [[nodiscard]] int expected(std::size_t phase, int block) const {
    if (case_.op > Op::scan) return value(phase, block);
    int sum = 0;
    const int ranks = case_.op == Op::scan ? rank_ + 1 : case_.ranks;
    for (int rank = 0; rank < ranks; ++rank) sum += value(phase, rank);
    return sum;
  }

  void check(std::size_t index, T wanted) const {
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the bits must match
    if (std::memcmp(&out[index], &wanted, sizeof(T)) != 0) fail(index);
  }
  [[noreturn]] void fail(std::size_t index) const {
    throw std::runtime_error("wrong result on rank " + std::to_string(rank_) + " at element " +
                             std::to_string(index) + " of " + std::to_string(out.size()));
  }

  Case case_;
  int rank_;
  std::array<std::shared_ptr<void>, 2> memory_;
  std::array<T, period> inputs_{};
  std::array<T, period> expected_{};
};

}  // namespace bench
