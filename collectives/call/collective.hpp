#pragma once

#include <exception>

#include "collectives/arithmetic/reduction.hpp"
#include "collectives/arithmetic/weights.hpp"
#include "stretto/transport.h"
#include "support/codes/kinds.hpp"

namespace stretto::detail {

/// A checked collective. A transport sees the base, whose callbacks lead back here.
struct Collective : stretto_collective {
  Collective() = default;
  /// With no buffers yet, and the number 0.
  Collective(const Call& call, std::size_t block_count, int size);

  [[nodiscard]] const Kind& kind() const { return kind_of(signature.kind); }
  /// How many blocks each buffer holds.
  [[nodiscard]] std::size_t blocks_in(int size) const {
    return kind().has(Kind::blocks_in) ? size : 1;
  }
  [[nodiscard]] std::size_t blocks_out(int size) const {
    return kind().has(Kind::blocks_out) ? size : 1;
  }
  /// Of the longer buffer, which tuning rules and thresholds go by. All ranks agree on it, but in a
  /// _v form.
  [[nodiscard]] std::size_t larger_bytes(int size) const {
    return count * element_bytes * std::max(blocks_in(size), blocks_out(size));
  }
  /// Whether the call writes to this rank's output.
  [[nodiscard]] bool has_result(int rank) const {
    return output != nullptr && !(kind().has(Kind::one_buffer) && rank == signature.root) &&
           !(kind().has(Kind::leaves_out_own) && rank == 0);
  }

  Reduction reduction;
  /// This rank's, in a weighted sum. One at an address is read when the call begins to run.
  Weight weight{};
};

/// What a callback of a Collective last caught on this thread. It cannot throw through a transport.
std::exception_ptr& caught_in_callback();

/// Wraps what a user's operator threw, to tell it from the library's own errors.
struct OperatorThrew {
  std::exception_ptr cause;
};

/// Reduction::apply, which throws OperatorThrew.
[[gnu::always_inline]] inline void apply_operator(const Reduction& reduction,
                                                  const Sources& sources, const Targets& targets,
                                                  std::size_t count) {
  try {
    reduction.apply(sources, targets, count);
  } catch (...) {
    if (reduction.op().user == nullptr) throw;
    throw OperatorThrew{std::current_exception()};
  }
}

/// The body of a callback.
template <class Body>
[[gnu::always_inline]] inline stretto_result as_callback(Body body) noexcept {
  try {
    body();
    return STRETTO_DONE;
  } catch (...) {
    caught_in_callback() = std::current_exception();
    return STRETTO_FAILED;
  }
}

/// An all-gather in place that goes before `collective`, by which ranks tell each other something
/// about it. Each has `bytes_each` of `answers`.
Collective question_before(const Collective& collective, std::byte* answers, std::size_t bytes_each,
                           int rank, int size);

}  // namespace stretto::detail
