// Steps that know nothing of trees.
#pragma once

#include "workloads/morton/steps/primitives.hpp"

namespace morton::steps {

struct Sequence {
  Index first;
  Index stride;
  Index* out;

  MORTON_SHARED void operator()(std::size_t i) const { out[i] = first + i * stride; }
};

template <class T>
struct Gather {
  const T* in;
  /// The index of in[0].
  Index first;
  const Index* indices;
  T* out;

  MORTON_SHARED void operator()(std::size_t i) const { out[i] = in[indices[i] - first]; }
};

struct Widen {
  const std::uint32_t* in;
  Code* out;

  MORTON_SHARED void operator()(std::size_t i) const { out[i] = in[i]; }
};

struct CountBelow {
  const Code* codes;
  std::size_t size;
  const Code* probes;
  Index* counts;

  MORTON_SHARED void operator()(std::size_t i) const {
    counts[i] = count_below(codes, size, probes[i]);
  }
};

}  // namespace morton::steps
