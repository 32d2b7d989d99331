// One collective as engine calls that avoid the engine's defects.
//
// A block goes in pieces of one receive buffer, and a round holds as many pieces as the round
// memory and the peers' buffers have room for. Pieces are padded so that every message is whole
// 64-byte words, which the engine's depacketisers assume. In an all-reduce that makes a word for
// each rank, and so also avoids the lengths on which it hangs.
#pragma once

#include <vector>

#include "transports/cclo/offload_rule.hpp"

namespace stretto::detail::fpga {

/// Card memory for one round's input, and as much for its output.
struct RoundMemory {
  explicit RoundMemory(const Engine& engine);

  std::size_t half_bytes;
  std::shared_ptr<CardMemory> memory;
};

class Offload {
 public:
  Offload(const Engine& engine, const RoundMemory& round_memory, const OffloadRule& rule,
          const stretto_collective& collective, const CardOperands& operands, int rank, int ranks);

  /// Whether the engine gives the promised result for this rank's operands.
  [[nodiscard]] bool suits_engine(bool any_order) const;
  [[nodiscard]] bool uses_card_buffers() const { return input_.card || output_.card; }
  /// From now on `load` copies even card buffers at once, and lists no call that uses them.
  void let_go() {
    is_letting_go_ = true;
    output_.card = {};
  }
  /// Copies in the input of the next round, and lists its calls, whose communicator is left unset.
  void load(std::vector<EngineCall>& calls) const;
  /// Fetches the round's output. Returns whether there is another round.
  bool unload();

 private:
  /// The input or the output.
  struct Side {
    std::byte* host = nullptr;  // null if this rank does not use it
    CardSlice card;
    std::size_t blocks = 1;
    std::size_t first_slot = 0;  // in the round memory
  };

  struct Piece {
    std::size_t index;   // in the round
    std::size_t offset;  // in each block
    std::size_t bytes;
    std::size_t padded_bytes;
  };

  template <class Visit>
  void for_each_piece(Visit visit) const;
  /// Calls `visit(offset in the buffer, offset in the round memory)` for each block that has to
  /// be copied.
  template <class Visit>
  void for_each_copied(const Side& side, const Piece& piece, Visit visit) const;
  [[nodiscard]] bool is_used_in_place(const Side& side, const Piece& piece) const;
  [[nodiscard]] std::size_t slot_of(const Side& side, const Piece& piece) const;
  [[nodiscard]] std::uint64_t address_of(const Side& side, const Piece& piece) const;

  const Engine& engine_;
  CardMemory& round_memory_;
  OffloadRule rule_;
  int root_;
  bool is_on_gpu_;
  bool is_letting_go_ = false;
  Side input_;
  Side output_;
  std::size_t block_bytes_;
  std::size_t granule_bytes_;  // a piece is padded to a multiple of this
  std::size_t piece_bytes_;
  std::size_t pieces_;  // in a round
  std::size_t done_ = 0;
};

}  // namespace stretto::detail::fpga
