// The one table of operations: the collectives of stretto_kind, and the other calls of Verb. Ask it
// what an operation does. Nothing follows from the order of the numbers.
#pragma once

#include <array>
#include <string_view>

#include "stretto/codes.h"
#include "stretto/detail/call.hpp"
#include "support/codes/table.hpp"

namespace stretto::detail {

struct Kind {
  enum Trait : unsigned {
    collective = 1U << 0,
    root_gives = 1U << 1,  // and no other rank does
    root_takes = 1U << 2,
    one_buffer = 1U << 3,  // every rank passes the same range as input and output
    blocks_in = 1U << 4,   // an input holds a block for each rank
    blocks_out = 1U << 5,  // an output holds a block from each rank
    reduces = 1U << 6,
    scans = 1U << 7,  // a rank takes from lower ranks only
    leaves_out_own = 1U << 8,
    variable = 1U << 9,           // a _v form: blocks have lengths of their own
    may_end_in_first = 1U << 10,  // in place, the result may also replace the first block
    sends = 1U << 11,             // to the rank `peer`
    matches = 1U << 12,           // a message, by `source` and `source_tag`
    uses_stream = 1U << 13,       // the one that `tag` names
    local = 1U << 14,             // involves no other rank
    may_be_compressed = 1U << 15,
  };

  unsigned code = 0;
  std::string_view name = "unknown";
  unsigned traits = 0;

  /// Whether it has any of them.
  [[nodiscard]] constexpr bool has(unsigned some) const { return (traits & some) != 0; }
  [[nodiscard]] constexpr bool has_root() const { return has(root_gives | root_takes); }
};

constexpr unsigned code_of(Verb verb) { return static_cast<unsigned>(verb); }

inline constexpr auto kinds = [] {
  using enum Kind::Trait;
  constexpr unsigned fixed = collective | may_be_compressed;
  constexpr unsigned varying = collective | variable;
  return std::to_array<Kind>({
      {STRETTO_BARRIER, "barrier", fixed},
      {STRETTO_BCAST, "bcast", fixed | root_gives | one_buffer},
      {STRETTO_SCATTER, "scatter", fixed | root_gives | blocks_in},
      {STRETTO_GATHER, "gather", fixed | root_takes | blocks_out},
      {STRETTO_ALL_GATHER, "all_gather", fixed | blocks_out},
      {STRETTO_ALL_TO_ALL, "all_to_all", fixed | blocks_in | blocks_out},
      {STRETTO_REDUCE, "reduce", fixed | root_takes | reduces},
      {STRETTO_REDUCE_SCATTER, "reduce_scatter", fixed | blocks_in | reduces | may_end_in_first},
      {STRETTO_ALL_REDUCE, "all_reduce", fixed | reduces},
      {STRETTO_SCAN, "scan", fixed | reduces | scans},
      {STRETTO_EXCLUSIVE_SCAN, "exclusive_scan", fixed | reduces | scans | leaves_out_own},
      {STRETTO_SCATTER_V, "scatter_v", varying | root_gives | blocks_in},
      {STRETTO_GATHER_V, "gather_v", varying | root_takes | blocks_out},
      {STRETTO_ALL_GATHER_V, "all_gather_v", varying | blocks_out},
      {STRETTO_ALL_TO_ALL_V, "all_to_all_v", varying | blocks_in | blocks_out},
      {STRETTO_REDUCE_SCATTER_V, "reduce_scatter_v", varying | blocks_in | reduces},
      {code_of(Verb::send), "send", sends | may_be_compressed},
      {code_of(Verb::recv), "recv", matches | may_be_compressed},
      {code_of(Verb::send_recv), "send_recv", sends | matches | may_be_compressed},
      {code_of(Verb::copy), "copy", local},
      {code_of(Verb::combine), "combine", local | reduces},
      {code_of(Verb::stream_put), "stream_put", sends | uses_stream},
      {code_of(Verb::pull), "pull", uses_stream},
      {code_of(Verb::probe), "probe", matches},
  });
}();
static_assert(is_indexed_by_code(kinds));

constexpr const Kind& kind_of(unsigned code) { return row_of(kinds, code); }

constexpr bool is(const Call& call, Verb verb) { return call.kind == code_of(verb); }
constexpr bool is_compressed(const Call& call) { return call.wire != call.type; }

}  // namespace stretto::detail
