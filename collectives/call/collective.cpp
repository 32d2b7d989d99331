#include "collectives/call/collective.hpp"

#include <bit>

#include "support/bytes.hpp"
#include "support/per_thread.hpp"
#include "support/signature.hpp"

namespace stretto::detail {
namespace {

const Reduction& reduction_of(const stretto_collective* self) {
  return static_cast<const Collective*>(self)->reduction;
}

[[gnu::noinline]] stretto_result reduce_whole(const stretto_collective* self,
                                              const void* const* sources, std::size_t source_count,
                                              void* const* targets, std::size_t target_count,
                                              std::size_t count, std::size_t streaming) {
  return as_callback([&]() __attribute__((always_inline)) {
    apply_operator(reduction_of(self), {{sources, source_count}},
                   {{targets, target_count}, streaming}, count);
  });
}

/// One or two operands for one target, as in a pair's short calls, skip the general case's set-up.
stretto_result reduce_plainly(const stretto_collective* self, const void* const* sources,
                              std::size_t source_count, void* const* targets,
                              std::size_t target_count, std::size_t count, std::size_t streaming) {
  if (source_count > 2 || target_count != 1 || streaming != 0)
    return reduce_whole(self, sources, source_count, targets, target_count, count, streaming);
  if (source_count == 2) {
    reduction_of(self).combine_plainly(sources[0], sources[1], targets[0], count);
  } else {
    reduction_of(self).pass_plainly(sources[0], targets[0], count);
  }
  return STRETTO_DONE;
}

stretto_result reduce_subtree(const stretto_collective* self, const void* const* sources,
                              std::size_t source_count, unsigned partial_sources, void* target,
                              int is_target_partial, std::size_t count) {
  return as_callback([&] {
    apply_operator(reduction_of(self), {{sources, source_count}, partial_sources},
                   {{&target, 1}, 0, is_target_partial != 0}, count);
  });
}

// Not inlined, or the compiler could move the conversion out of the caller's guard.
[[gnu::noinline]] std::uint32_t bits_of_factor(const Operator& op) {
  return std::bit_cast<std::uint32_t>(static_cast<float>(op.factor));
}

/// C++ names a compound type only where an operator needs it, and C may do so anywhere.
bool is_only_bytes(const Call& call) {
  const stretto_op op = call.op.builtin.code;
  return call.type == STRETTO_OPAQUE ||
         (is_compound(call.type) && (op == STRETTO_NO_OP || op == STRETTO_USER_OP));
}

std::uint32_t detail_of(const Call& call) {
  if (!operator_of(call.op.builtin.code).has(OperatorRow::has_factor))
    return is_only_bytes(call) ? call.element_bytes : 0;
  const DefaultFloatMode mode;
  return bits_of_factor(call.op.builtin);
}

}  // namespace

Collective::Collective(const Call& call, std::size_t block_count, int size)
    : stretto_collective{}, reduction(best_kernels(), call, size) {
  signature = {block_count,
               0,
               detail_of(call),
               call.peer,
               call.kind,
               call.type,
               static_cast<std::uint8_t>(reduction.is_weighted() ? STRETTO_WEIGHTED_SUM
                                                                 : call.op.builtin.code),
               call.wire};
  if (is_only_bytes(call) && !is_compressed(call)) signature.type = signature.wire = STRETTO_OPAQUE;
  count = block_count;
  element_bytes = call.element_bytes;
  partial_bytes = reduction.partial_bytes();
  reduce = reduction.is_plain() ? reduce_plainly : reduce_whole;
  reduce_partial = reduce_subtree;
}

std::exception_ptr& caught_in_callback() { return per_thread<std::exception_ptr, Collective>(); }

Collective question_before(const Collective& collective, std::byte* answers, std::size_t bytes_each,
                           int rank, int size) {
  Collective question({.kind = STRETTO_ALL_GATHER}, bytes_each, size);
  question.signature = as_question(collective.signature);
  question.input = answers + rank * bytes_each;
  question.output = answers;
  return question;
}

}  // namespace stretto::detail
