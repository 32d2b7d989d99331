#include "collectives/plan/plans.hpp"

namespace stretto::detail {

[[gnu::noinline]] void Plans::find_or_make(const Call& call) {
  const auto hash = static_cast<std::uint32_t>(call.input_count + call.output_count) * 0x9e3779b1U;
  const std::size_t place = call.kind + call.peer + (hash >> 29U);
  Entry& first = entries_[place % entries_.size()];
  Entry& second = entries_[(place + 1) % entries_.size()];
  // Two calls that alternate must not evict each other.
  const bool takes_second =
      !first.key.matches(call) && (&first == recent_ || second.key.matches(call));
  Entry& entry = takes_second ? second : first;
  recent_ = &entry;
  if (entry.key.matches(call)) return;
  entry.key.kind = Key::no_kind;
  Plan& plan = entry.plan;
  plan.collective = check_collective(call, members_.rank(), members_.size(), plan.buffers);
  const bool uses_streams = call.extras != nullptr && !kind_of(call.kind).has(Kind::variable);
  plan.routine =
      selector_.plan(plan.collective, !uses_streams && !is_compressed(call) && !is_observed_);
  if (uses_streams) return;  // not cached, since the key lacks the stream ids
  entry.key = {call.kind,
               call.type,
               call.wire,
               call.extras != nullptr,
               call.element_bytes,
               call.peer,
               call.op.builtin.code,
               call.input_count,
               call.output_count,
               std::bit_cast<std::uint64_t>(call.op.builtin.factor),
               call.op.user};
}

void Plans::bind_blocks(const Call& call, Plan& plan) {
  if (kind_of(call.kind).has(Kind::variable))
    check_blocks(call, members_.rank(), members_.size(), plan.collective, blocks_);
}

}  // namespace stretto::detail
