// One benchmark case: an operation, and the lengths of its buffers.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>

namespace bench {

enum class Op : std::uint8_t {
  all_reduce,
  reduce,
  reduce_scatter,
  scan,
  exclusive_scan,
  bcast,
  scatter,
  gather,
  all_gather,
  all_to_all,
  barrier,
  scatter_v,
  gather_v,
  all_gather_v,
  all_to_all_v,
  reduce_scatter_v,
  ping_pong,
  send_recv,
};

inline const std::map<std::string, Op>& ops_by_name() {
  static const std::map<std::string, Op> ops{{"all_reduce", Op::all_reduce},
                                             {"reduce", Op::reduce},
                                             {"reduce_scatter", Op::reduce_scatter},
                                             {"scan", Op::scan},
                                             {"exclusive_scan", Op::exclusive_scan},
                                             {"bcast", Op::bcast},
                                             {"scatter", Op::scatter},
                                             {"gather", Op::gather},
                                             {"all_gather", Op::all_gather},
                                             {"all_to_all", Op::all_to_all},
                                             {"barrier", Op::barrier},
                                             {"scatter_v", Op::scatter_v},
                                             {"gather_v", Op::gather_v},
                                             {"all_gather_v", Op::all_gather_v},
                                             {"all_to_all_v", Op::all_to_all_v},
                                             {"reduce_scatter_v", Op::reduce_scatter_v},
                                             {"ping_pong", Op::ping_pong},
                                             {"send_recv", Op::send_recv}};
  return ops;
}

/// A _v form's counterpart with equal blocks, or any other operation itself.
constexpr Op with_equal_blocks(Op op) {
  switch (op) {
    case Op::scatter_v: return Op::scatter;
    case Op::gather_v: return Op::gather;
    case Op::all_gather_v: return Op::all_gather;
    case Op::all_to_all_v: return Op::all_to_all;
    case Op::reduce_scatter_v: return Op::reduce_scatter;
    default: return op;
  }
}

constexpr bool is_variable(Op op) { return with_equal_blocks(op) != op; }
constexpr bool is_collective(Op op) { return op != Op::ping_pong && op != Op::send_recv; }
constexpr bool is_tunable(Op op) { return is_collective(op) && !is_variable(op); }
constexpr bool reduces(Op op) {
  return op == Op::all_reduce || op == Op::reduce || op == Op::scan || op == Op::exclusive_scan ||
         with_equal_blocks(op) == Op::reduce_scatter;
}

/// Rank 0 is the root, and plays ping-pong with rank 1. send_recv passes data to the next rank.
struct Case {
  Op op = Op::all_reduce;
  int ranks = 1;
  std::size_t count = 0;  // elements in one rank's block, on average
  bool in_place = false;

  /// As in nccl-tests, `bytes` is the size of the larger buffer.
  static Case of_size(Op op, int ranks, std::size_t bytes, std::size_t element_bytes,
                      bool in_place) {
    if (in_place && op == Op::send_recv) throw std::runtime_error("send_recv cannot be in place");
    Case result{op, ranks, 1, in_place || op == Op::bcast};
    const std::size_t elements = bytes / element_bytes / result.longer_count();
    result.count = op == Op::barrier ? 0 : std::max<std::size_t>(elements, 1);
    return result;
  }

  [[nodiscard]] bool has_input_blocks() const {
    const Op form = with_equal_blocks(op);
    return form == Op::reduce_scatter || form == Op::scatter || form == Op::all_to_all;
  }
  [[nodiscard]] bool has_output_blocks() const {
    const Op form = with_equal_blocks(op);
    return form == Op::gather || form == Op::all_gather || form == Op::all_to_all;
  }
  [[nodiscard]] std::size_t longer_count() const {
    return count * (has_input_blocks() || has_output_blocks() ? ranks : 1);
  }

  [[nodiscard]] int next(int rank) const { return rank + 1 == ranks ? 0 : rank + 1; }
  [[nodiscard]] int previous(int rank) const { return (rank == 0 ? ranks : rank) - 1; }

  /// The length of a block in `rank`'s longer buffer. In the _v forms, blocks are a quarter longer
  /// and a quarter shorter by turns, and two ranks send each other equal amounts.
  [[nodiscard]] std::size_t block_count(int rank, int block) const {
    const int place = op == Op::all_to_all_v ? (rank + block) % ranks : block;
    if (!is_variable(op) || (place ^ 1) == ranks) return count;
    return place % 2 == 0 ? count + count / 4 : count - count / 4;
  }
  [[nodiscard]] std::size_t block_offset(int rank, int block) const {
    if (!is_variable(op)) return block * count;
    // The longer and shorter blocks cancel in pairs.
    const auto surplus_before = [&](int place) { return place % ranks % 2 * (count / 4); };
    const int first = op == Op::all_to_all_v ? rank : 0;
    return block * count + surplus_before(first + block) - surplus_before(first);
  }

  /// Bus bandwidth over algorithm bandwidth: the share of the buffer that a rank's link carries.
  [[nodiscard]] double bus_factor() const {
    const double others = (ranks - 1.0) / ranks;
    if (op == Op::all_reduce) return 2 * others;
    return has_input_blocks() || has_output_blocks() ? others : 1;
  }
};

}  // namespace bench
