// With the method `streams`, the ranks' panels lie in memory that all their processes share. So a
// host sees how far the peers' kernels have come, and needs nothing of the peers' hosts.
#pragma once

#include <memory>
#include <optional>

#include "stretto/communicator.hpp"
#include "support/exchange.hpp"

namespace stretto::detail::enqueued {

class Panels {
 public:
  /// Collective. Nothing, on all ranks, if one cannot reach the memory.
  static std::optional<Panels> share(Communicator& comm);

  [[nodiscard]] std::shared_ptr<Panel> own() const { return {memory_, &of(rank_)}; }

  /// While this rank's doorbell rings: a peer that has not given the piece, or left the room, for
  /// which the stream waits.
  [[nodiscard]] std::optional<int> holding_up_stream() const;
  /// A peer that has not taken all that this rank has given it.
  [[nodiscard]] std::optional<int> yet_to_take() const;
  [[nodiscard]] std::uint32_t taken_by(int peer) const;

 private:
  struct Memory;

  Panels(std::shared_ptr<Memory> memory, int rank, int size)
      : memory_(std::move(memory)), rank_(rank), size_(size) {}

  [[nodiscard]] Panel& of(int rank) const;

  std::shared_ptr<Memory> memory_;
  int rank_;
  int size_;
};

}  // namespace stretto::detail::enqueued
