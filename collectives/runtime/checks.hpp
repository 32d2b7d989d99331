// Checks a call's arguments before anything is sent, and describes it for the engines.
#pragma once

#include <array>
#include <exception>

#include "collectives/arithmetic/reduction.hpp"
#include "collectives/schedules/schedule.hpp"
#include "stretto/detail/call.hpp"
#include "stretto/transport.h"

namespace stretto::detail {

inline constexpr int stream_count = 247;
inline constexpr std::size_t stream_capacity_bytes = std::size_t{64} << 20;

constexpr bool is_collective(const Call& call) { return call.kind <= STRETTO_REDUCE_SCATTER_V; }
constexpr bool is_variable(unsigned kind) {
  return kind >= STRETTO_SCATTER_V && kind <= STRETTO_REDUCE_SCATTER_V;
}
constexpr bool is(const Call& call, Verb verb) { return call.kind == static_cast<unsigned>(verb); }
constexpr bool is_local(const Call& call) {
  return is(call, Verb::copy) || is(call, Verb::combine);
}
constexpr bool is_compressed(const Call& call) { return call.wire != call.type; }

namespace trait {

enum Trait : std::uint8_t {
  rooted = 1,
  root_gives = 2,
  root_takes = 4,
  many_in = 8,
  many_out = 16,
  reduces = 32,
};

/// By stretto_kind.
inline constexpr auto traits = std::to_array<std::uint8_t>({
    0,                               // barrier
    rooted,                          // bcast
    rooted | root_gives | many_in,   // scatter
    rooted | root_takes | many_out,  // gather
    many_out,                        // all_gather
    many_in | many_out,              // all_to_all
    rooted | root_takes | reduces,   // reduce
    many_in | reduces,               // reduce_scatter
    reduces,                         // all_reduce
    reduces,                         // scan
    reduces,                         // exclusive_scan
    rooted | root_gives | many_in,   // scatter_v
    rooted | root_takes | many_out,  // gather_v
    many_out,                        // all_gather_v
    many_in | many_out,              // all_to_all_v
    many_in | reduces,               // reduce_scatter_v
});

}  // namespace trait

/// Whether a kind's input, and its output, hold a block for every rank.
constexpr bool has_input_blocks(unsigned kind) {
  return (trait::traits[kind] & trait::many_in) != 0;
}
constexpr bool has_output_blocks(unsigned kind) {
  return (trait::traits[kind] & trait::many_out) != 0;
}

/// A checked collective. A transport sees the base, and `reduce` leads back here.
struct Collective : stretto_collective {
  Collective() = default;
  /// Leaves the blocks of a _v form unchecked.
  Collective(const Call& call, int rank, int size, const KernelTable& kernels,
             std::uint32_t number = 0);

  Reduction reduction;
  /// What a user's operator threw.
  mutable std::exception_ptr exception;
};

/// Whether the call writes to this rank's output.
inline bool has_result(const Collective& collective, int rank) {
  const stretto_signature& signature = collective.signature;
  return collective.output != nullptr &&
         !(signature.kind == STRETTO_BCAST && rank == signature.root) &&
         !(signature.kind == STRETTO_EXCLUSIVE_SCAN && rank == 0);
}

/// Checks the blocks of a _v form into `shape`, and completes `collective`.
void check_blocks(const Call& call, int rank, int size, Collective& collective, Shape& shape);

/// For the calls that are not collective.
void check_message(const Call& call, int size);
void check_local(const Call& call, const KernelTable& kernels);

}  // namespace stretto::detail
