#pragma once

#include <stretto/stretto.h>

#include <cstdint>
#include <memory>
#include <vector>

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

  // How long the next frames are; see frames.hpp. 0 stands for the shortest.
  std::uint16_t bcast_frame = 0;
  std::uint16_t scatter_frame = 0;
  std::vector<std::uint16_t> frames_to;
  std::vector<std::uint16_t> frames_from;

  // Those in flight. Only the first has begun.
  Request* first_request = nullptr;
  Request* last_request = nullptr;
};

}  // namespace stretto::preload
