#include "collectives/arithmetic/compound.hpp"

#include <cmath>
#include <cstring>
#include <limits>

#include "collectives/arithmetic/exact_sum.hpp"
#include "stretto/types.hpp"
#include "support/bytes.hpp"

namespace stretto::detail {
namespace {

/// As for plain values, a NaN beats every number, and -0 is below +0.
template <class T, stretto_op Op>
bool beats(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(a) || std::isnan(b)) return !std::isnan(b);
    if (a == b) return std::signbit(a) != std::signbit(b) && std::signbit(a) == (Op == STRETTO_MIN);
  }
  return Op == STRETTO_MIN ? a < b : a > b;
}

void copy_to_second(const KernelTargets& targets, std::size_t bytes) {
  if (targets.second != nullptr) std::memmove(targets.second, targets.first, bytes);
}

}  // namespace

template <class T, stretto_op Op>
void keep_winners(const void* left, const void* right, const KernelTargets& targets,
                  std::size_t count, double /*parameter*/) {
  using Element = WithPlace<T>;
  static_assert(sizeof(Element) == type_of(STRETTO_F64_WITH_PLACE).bytes);
  for (std::size_t offset = 0; offset < count * sizeof(Element); offset += sizeof(Element)) {
    Element a;
    Element b;
    std::memcpy(&a, offset_by(left, offset), sizeof a);
    std::memcpy(&b, offset_by(right, offset), sizeof b);
    if (beats<T, Op>(b.value, a.value) || (!beats<T, Op>(a.value, b.value) && b.place < a.place))
      a = b;
    if constexpr (std::is_floating_point_v<T>) {
      if (std::isnan(a.value)) a.value = std::numeric_limits<T>::quiet_NaN();
    }
    // Field by field, so that all ranks get the same padding too.
    void* winner = std::memset(offset_by(targets.first, offset), 0, sizeof a);
    std::memcpy(winner, &a.value, sizeof a.value);
    std::memcpy(offset_by(winner, offsetof(Element, place)), &a.place, sizeof a.place);
  }
  copy_to_second(targets, count * sizeof(Element));
}

using KernelFunction = std::remove_pointer_t<Kernel>;
template KernelFunction keep_winners<std::int32_t, STRETTO_MIN>;
template KernelFunction keep_winners<std::int32_t, STRETTO_MAX>;
template KernelFunction keep_winners<std::int64_t, STRETTO_MIN>;
template KernelFunction keep_winners<std::int64_t, STRETTO_MAX>;
template KernelFunction keep_winners<float, STRETTO_MIN>;
template KernelFunction keep_winners<float, STRETTO_MAX>;
template KernelFunction keep_winners<double, STRETTO_MIN>;
template KernelFunction keep_winners<double, STRETTO_MAX>;

void merge_accumulators(const void* left, const void* right, const KernelTargets& targets,
                        std::size_t count, double /*parameter*/) {
  merge_exact_sums(left, right, targets.first, count);
  copy_to_second(targets, count * sizeof(ExactSum));
}

void copy_accumulators(const void* left, const void* /*right*/, const KernelTargets& targets,
                       std::size_t count, double /*parameter*/) {
  std::memmove(targets.first, left, count * sizeof(ExactSum));
  copy_to_second(targets, count * sizeof(ExactSum));
}

}  // namespace stretto::detail
