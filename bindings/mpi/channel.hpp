#pragma once

#include <stretto/stretto.h>

#include <array>
#include <cstdint>
#include <memory>

namespace stretto::preload {

struct Request;

/// A Stretto communicator, on which MPI's collectives run one after another, and what its ranks
/// remember alike from earlier ones.
struct Channel {
  struct Free {
    void operator()(stretto_comm* comm) const { stretto_comm_free(comm); }
  };

  std::unique_ptr<stretto_comm, Free> comm;
  int rank = 0;
  int size = 0;

  /// For each stretto_kind, by how much its next frames exceed the shortest. See frames.hpp.
  std::array<std::uint16_t, STRETTO_REDUCE_SCATTER_V + 1> frame_growth{};

  // Those in flight. Only the first has begun.
  Request* first_request = nullptr;
  Request* last_request = nullptr;
};

}  // namespace stretto::preload
