// What each collective means, as the documentation has it.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "stretto/codes.h"

namespace test {

inline bool is_any_of(stretto_kind kind, std::initializer_list<stretto_kind> kinds) {
  return std::find(kinds.begin(), kinds.end(), kind) != kinds.end();
}

/// Whether the input holds a block for each rank.
inline bool is_personal(stretto_kind kind) {
  return is_any_of(kind, {STRETTO_SCATTER, STRETTO_ALL_TO_ALL, STRETTO_REDUCE_SCATTER,
                          STRETTO_SCATTER_V, STRETTO_ALL_TO_ALL_V, STRETTO_REDUCE_SCATTER_V});
}

/// Whether the output holds a block from each rank.
inline bool collects(stretto_kind kind) {
  return is_any_of(kind, {STRETTO_GATHER, STRETTO_ALL_GATHER, STRETTO_ALL_TO_ALL, STRETTO_GATHER_V,
                          STRETTO_ALL_GATHER_V, STRETTO_ALL_TO_ALL_V});
}

inline bool is_scan(stretto_kind kind) {
  return kind == STRETTO_SCAN || kind == STRETTO_EXCLUSIVE_SCAN;
}

inline bool reduces(stretto_kind kind) {
  return is_scan(kind) || is_any_of(kind, {STRETTO_REDUCE, STRETTO_REDUCE_SCATTER,
                                           STRETTO_ALL_REDUCE, STRETTO_REDUCE_SCATTER_V});
}

inline bool gives(stretto_kind kind, int rank, int root) {
  return rank == root || !is_any_of(kind, {STRETTO_BCAST, STRETTO_SCATTER, STRETTO_SCATTER_V});
}

inline bool takes(stretto_kind kind, int rank, int root) {
  return rank == root || !is_any_of(kind, {STRETTO_REDUCE, STRETTO_GATHER, STRETTO_GATHER_V});
}

inline bool has_root(stretto_kind kind) { return !gives(kind, 1, 0) || !takes(kind, 1, 0); }

}  // namespace test
