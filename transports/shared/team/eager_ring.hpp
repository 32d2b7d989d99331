// Moves a collective in one round. Each giver leaves its data in its arena, a piece at a time, and
// may return before any has been taken.
//
// A piece holds the same range of each of the giver's shares. The slot says where the first is, and
// the later ones follow it round the arena. Counters in the seats say how many each member has
// given and taken. So members need not know each other's lengths, which suits the _v forms.
#pragma once

#include <span>

#include "transports/shared/team/pattern.hpp"
#include "transports/shared/team/rounds.hpp"
#include "transports/shared/team/workspace.hpp"

namespace stretto::detail {

/// Waits until those whose data this member needs have posted the round.
[[gnu::always_inline]] inline stretto_result await_posts(Rounds& rounds, const Pattern& pattern,
                                                         stretto_report& report) {
  if (!pattern.is_one_way()) return rounds.await_all(report);
  const Members givers = pattern.givers();
  return rounds.await_givers(givers.first, givers.end, report);
}

class EagerRing {
 public:
  EagerRing(Rounds& rounds, WorkspaceLoan& loan, const TeamSizes& sizes,
            std::span<const void*> sources)
      : rounds_(rounds), loan_(loan), sizes_(sizes), sources_(sources) {}

  /// Whether a piece can hold a unit of each share.
  [[nodiscard]] bool fits(const Pattern& pattern) const { return piece_units(pattern) != 0; }

  void begin(const Pattern& pattern);
  /// Gives a piece and takes one, as far as it can.
  stretto_result advance(const Pattern& pattern, stretto_report& report);

 private:
  /// Where a giver's pieces lie in its arena. It is the payload of its slot.
  struct Track {
    std::uint32_t start;
    std::uint32_t stride;
    std::uint32_t lap;  // a piece that would end past this starts at 0
  };

  /// In a _v form each piece begins with one of these for each share.
  struct ShareEntry {
    std::uint64_t count;  // of the whole share
    std::uint64_t offset;
  };

  [[nodiscard]] std::size_t piece_units(const Pattern& pattern) const;
  /// What a share takes of each piece.
  [[nodiscard]] std::size_t room_for(const Pattern& pattern, std::size_t count) const;

  stretto_result give(const Pattern& pattern, stretto_report& report);
  stretto_result claim(Arena& arena, int taker, stretto_report& report);
  stretto_result await_takers(const Arena::Piece& piece, stretto_report& report);
  void fill(const Pattern& pattern, std::byte* piece, AdaptiveCopy* writer) const;

  stretto_result take(const Pattern& pattern, stretto_report& report);
  /// The giver's piece that this member takes next.
  [[nodiscard]] std::span<const std::byte> piece_of(int giver) const;
  [[nodiscard]] ShareEntry entry_in(std::span<const std::byte> piece, const Pattern& pattern,
                                    int giver) const;

  Rounds& rounds_;
  WorkspaceLoan& loan_;
  const TeamSizes& sizes_;
  std::span<const void*> sources_;

  std::uint64_t calls_ = 0;
  std::size_t piece_units_ = 0;  // of each share
  std::size_t stride_ = 0;       // bytes of one of this member's pieces
  std::size_t lap_ = 0;
  std::size_t pieces_to_give_ = 0;
  std::size_t pieces_to_take_ = 0;
  std::size_t given_ = 0;
  std::size_t taken_ = 0;
};

}  // namespace stretto::detail
