#pragma once

#include "collectives/arithmetic/exact_sum.hpp"
#include "stretto/exact.hpp"
#include "support/timeout.hpp"

namespace stretto::detail {

/// Adds checked terms from wherever they lie. Those on one GPU are summed there. `timeout` is asked
/// only if there is a GPU to wait for.
void add_from_anywhere(ExactSum& sum, const Terms& terms, const std::function<Timeout()>& timeout);

}  // namespace stretto::detail
