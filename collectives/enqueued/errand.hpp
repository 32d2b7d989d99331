#pragma once

#include <vector>

#include "stretto/detail/call.hpp"
#include "stretto/transport.h"
#include "support/codes/kinds.hpp"

namespace stretto::detail::enqueued {

/// A checked call that needs nothing more from its caller, so that a batch can keep it.
struct Errand {
  /// Throws invalid_argument for a call that is wrong, or that has no enqueued form.
  Errand(const Call& given, int rank, int size);

  [[nodiscard]] bool sends() const {
    return kind_of(call.kind).has(Kind::sends) && call.peer != null_rank;
  }
  [[nodiscard]] bool receives() const {
    return kind_of(call.kind).has(Kind::matches) && source != null_rank;
  }

  /// Without the buffers that this rank ignores, and without its extras.
  Call call;
  stretto_signature signature{};
  int source = 0;
  /// Of a _v form: the input's, and then the output's.
  std::vector<stretto_block> blocks;
  /// Where a broadcast's root wants the data too, if anywhere.
  void* own_copy = nullptr;
  /// As in a Round.
  std::uint64_t weight = 0;
  const char* weight_at = nullptr;
  /// Whether the host could read the output where it lies.
  bool may_write_to_host = false;

 private:
  void take_collective(const Call& given, int rank, int size);
  void take_weight();
};

}  // namespace stretto::detail::enqueued
