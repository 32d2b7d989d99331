// The vector loops. An element is *stored* in the caller's type, or is *partial*: an unfinished
// result in the accumulator type, which is f32 for the narrower floats.
#pragma once

#include <array>
#include <cstddef>

#include "support/codes/operators.hpp"
#include "support/codes/types.hpp"

namespace stretto::detail {

struct KernelTargets {
  void* first = nullptr;
  void* second = nullptr;     // may be null
  std::size_t streaming = 0;  // how many of the two bypass the cache; call finish_streaming after
};

/// `parameter` is an average's divisor or a scale factor. A target may be an operand.
using Kernel = void (*)(const void* left, const void* right, const KernelTargets& targets,
                        std::size_t count, double parameter);

struct KernelSet {
  /// Indexed by whether the operands are partial, then by whether the result is.
  std::array<std::array<Kernel, 2>, 2> combine;
  /// Take the left operand alone, times the parameter. Indexed by whether the result is partial.
  std::array<Kernel, 2> lift;
  std::size_t partial_bytes;
};

struct KernelTable {
  /// By stretto_type and stretto_op. `partial_bytes` is 0 where the operator does not apply.
  std::array<std::array<KernelSet, operator_rows.size()>, element_types.size()> sets;
};

/// The kernels of the best vector target that this processor has.
const KernelTable& best_kernels();

/// Orders earlier streaming stores before later ordinary ones.
void finish_streaming();

}  // namespace stretto::detail
