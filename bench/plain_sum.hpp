#pragma once

#include <cstddef>

namespace bench {

/// The rounded sum of each x[i], or of each x[i] * y[i] if there is a `y`, in the widest vectors.
double plain_sum(const double* x, const double* y, std::size_t count);
float plain_sum(const float* x, const float* y, std::size_t count);

}  // namespace bench
