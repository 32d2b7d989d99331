// A team goes by a signature's kind, root and arithmetic, and compares all of it. In a stage those
// are the stage's own. What they replace goes into spare bits, so that members whose whole calls
// differ are still found out, and the error can say how.
#pragma once

#include "collectives/call/collective.hpp"

namespace stretto::detail {

/// The number of the call gives up its upper bits to the kind and the root.
inline constexpr int most_ranks_of_stages = (1 << 20) - 2;

inline stretto_signature as_stage(stretto_signature call, stretto_kind kind, int root) {
  call.call = static_cast<std::uint32_t>(call.root + 1) << 12U | (call.kind + 1U) << 8U |
              (call.call & 0xffU);
  call.kind = kind;
  call.root = root;
  return call;
}

/// For a call whose `detail` is unused.
inline stretto_signature with_arithmetic(stretto_signature call, std::uint8_t type,
                                         std::uint8_t op) {
  call.detail =
      std::bit_cast<std::uint32_t>(std::array{call.type, call.op, call.wire, std::uint8_t{1}});
  call.type = call.wire = type;
  call.op = op;
  return call;
}

/// Undoes both. `recent_call` is the number of any call that was made at about the same time.
inline stretto_signature whole_of_stage(stretto_signature stage, std::uint32_t recent_call) {
  if (stage.detail != 0 && stage.type != STRETTO_OPAQUE &&
      !operator_of(stage.op).has(OperatorRow::has_factor)) {
    const auto codes = std::bit_cast<std::array<std::uint8_t, 4>>(std::exchange(stage.detail, 0));
    stage.type = codes[0];
    stage.op = codes[1];
    stage.wire = codes[2];
  }
  stage.root = static_cast<std::int32_t>(stage.call >> 12U) - 1;
  stage.kind = static_cast<std::uint8_t>((stage.call >> 8U & 0xfU) - 1);
  stage.call = recent_call + static_cast<std::int8_t>(stage.call - recent_call);
  return stage;
}

}  // namespace stretto::detail
