#include "collectives/enqueued/errand.hpp"

#include <bit>

#include "collectives/call/checks.hpp"
#include "support/codes/operators.hpp"
#include "support/codes/types.hpp"
#include "support/raise.hpp"

namespace stretto::detail::enqueued {

Errand::Errand(const Call& given, int rank, int size) : call(given) {
  const Kind& kind = kind_of(call.kind);
  call.extras = nullptr;
  if (kind.has(Kind::uses_stream) || is(call, Verb::combine) ||
      (call.kind == STRETTO_REDUCE && given.extras != nullptr)) {
    reject("{}: streams and combine have no enqueued form", kind.name);
  }
  if (kind.has(Kind::collective)) {
    take_collective(given, rank, size);
  } else if (kind.has(Kind::local)) {
    check_local(given);
  } else {
    check_message(given, size);
    const bool receives = kind.has(Kind::matches);
    if (receives) source = given.extras->source;
    if (source == any_source || call.tag != 0 || (receives && given.extras->source_tag != 0))
      reject("{}: an enqueued message has no tag, and names its peer", kind.name);
  }
  // A kernel faults on an element that is misaligned, and takes the whole context with it.
  if (!kind.has(Kind::reduces) && !is_compressed(call)) return;
  for (const void* pointer :
       {call.input, static_cast<const void*>(call.output), static_cast<const void*>(weight_at)}) {
    if (reinterpret_cast<std::uintptr_t>(pointer) % call.element_bytes != 0)
      reject("{}: {} is not aligned for {}", kind.name, pointer, type_of(call.type).name);
  }
}

void Errand::take_collective(const Call& given, int rank, int size) {
  const Kind& kind = kind_of(call.kind);
  BufferRule buffers;
  Collective collective = check_collective(given, rank, size, buffers);
  buffers.bind(given, collective);
  if (kind.has(Kind::variable)) check_blocks(given, rank, size, collective, blocks);
  call.input = collective.input;
  call.output = collective.output;
  signature = collective.signature;
  if (!kind.has(Kind::reduces)) return;
  const OperatorRow& op = operator_of(call.op.builtin.code);
  if (!op.has(OperatorRow::runs_on_gpu) || call.op.user != nullptr || call.type > STRETTO_F8_E5M2) {
    reject("{}: op {} on {} runs only on the host, so it has no enqueued form", kind.name, op.name,
           type_of(call.type).name);
  }
  take_weight();
}

void Errand::take_weight() {
  const Operator op = call.op.builtin;
  weight_at = static_cast<const char*>(address_of_weight(op));
  if (weight_at != nullptr) return;
  const bool is_scaled = op.code == STRETTO_SCALED_SUM || op.code == STRETTO_WEIGHTED_SUM;
  const double factor = is_scaled ? op.factor : 1;
  if (call.type > STRETTO_BOOL) {
    weight = std::bit_cast<std::uint64_t>(factor);
  } else {
    weight = static_cast<std::uint64_t>(
        weight_from_number(static_cast<stretto_type>(call.type), factor));
  }
}

}  // namespace stretto::detail::enqueued
