// Runs a collective whose buffers the other engines cannot use as they are, because they are on a
// GPU or must be compressed. It becomes a series of collectives on host memory.
//
// Peers cannot tell that a rank does this with a call that fits one piece. So before a longer call
// all ranks ask each other whether any has a GPU buffer, and if so all go piece by piece.
#pragma once

#include <optional>

#include "collectives/devices/conveyors.hpp"
#include "collectives/engines/engine.hpp"

namespace stretto::detail {

/// Beyond this length a call takes over a hundred times as long as the question before it.
inline constexpr std::size_t longest_unannounced_bytes = 8 * mib;
/// Of a compressed call, as it travels.
inline constexpr std::size_t compressed_piece_bytes = mib;

class PieceEngine final : public Engine {
 public:
  PieceEngine(Planner& planner, int rank, int size) : planner_(planner), rank_(rank), size_(size) {}

  static bool is_long(const Collective& call, int size) {
    return !call.kind().has(Kind::variable) && call.larger_bytes(size) > longest_unannounced_bytes;
  }

  stretto_result advance(Work& work) override;
  void list_awaited(std::vector<int>& ranks) const override { part_.list_awaited(ranks); }
  /// After the engines that run the pieces have been cancelled.
  void cancel() override;

 private:
  /// STRETTO_DONE if some rank has a GPU buffer, and _DECLINED if none has.
  stretto_result ask(const Work& work);
  [[nodiscard]] Pieces pieces_of(const Work& work) const;
  void begin(const Work& work);
  void open_piece(const Work& work);

  Planner& planner_;
  int rank_;
  int size_;
  std::vector<std::byte> answers_;  // whether each rank has a GPU buffer
  Subwork part_;                    // the question, or a piece
  bool is_cutting_ = false;
  Pieces pieces_;
  std::size_t index_ = 0;
  std::optional<PieceReader> reader_;
  std::optional<PieceWriter> writer_;
};

}  // namespace stretto::detail
