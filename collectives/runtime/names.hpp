// Words for codes, as errors and tools print them.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

#include "stretto/transport.h"

namespace stretto::detail {

/// By stretto_kind, then by Verb.
inline constexpr auto kind_names = std::to_array<std::string_view>(
    {"barrier",          "bcast",      "scatter",        "gather",       "all_gather",
     "all_to_all",       "reduce",     "reduce_scatter", "all_reduce",   "scan",
     "exclusive_scan",   "scatter_v",  "gather_v",       "all_gather_v", "all_to_all_v",
     "reduce_scatter_v", "send",       "recv",           "send_recv",    "copy",
     "combine",          "stream_put", "pull",           "probe"});

inline constexpr auto type_names =
    std::to_array<std::string_view>({"i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "bool",
                                     "f16", "bf16", "f32", "f64", "a user's type"});

inline constexpr auto op_names = std::to_array<std::string_view>(
    {"none", "sum", "product", "min", "max", "average", "scaled_sum", "bit_and", "bit_or",
     "bit_xor", "logical_and", "logical_or", "logical_xor", "a user's function"});

/// The code may come from a peer.
inline std::string_view name_in(std::span<const std::string_view> names, unsigned code) {
  return code < names.size() ? names[code] : "unknown";
}

/// For example "call 7 (all_reduce)".
std::string describe_call(const stretto_signature& signature);

/// For example "rank 3", or "ranks 0, 4-9". The ranks are in ascending order.
std::string describe_ranks(std::span<const int> ranks);

/// Names the first field that differs, with both values.
std::string describe_mismatch(int rank, const stretto_signature& ours, int peer,
                              const stretto_signature& theirs);

}  // namespace stretto::detail
