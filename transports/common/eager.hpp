// Moves a collective through the team's own block, a piece a round. It needs no other rounds.
//
// A few bytes ride in the slots. In an exchange, more go through a buffer for each member. With a
// root they go through the giver's arena, a ring in which it may be several pieces ahead.
#pragma once

#include <array>
#include <vector>

#include "transports/common/handoff.hpp"
#include "transports/common/pattern.hpp"
#include "transports/common/rounds.hpp"
#include "transports/common/team_sizes.hpp"

namespace stretto::detail {

class EagerEngine {
 public:
  static std::size_t block_bytes(const TeamSizes& sizes, std::size_t members) {
    return members * sizes.arena + sizes.exchange * (members == 2 ? 2 : 2 * members);
  }

  EagerEngine(Rounds& rounds, std::byte* block, const TeamSizes& sizes)
      : rounds_(rounds),
        arenas_(block),
        buffers_(block + rounds.size() * sizes.arena),
        sizes_(sizes),
        sources_(rounds.size()) {}

  /// Whether the call is too short to be worth an opening round.
  [[nodiscard]] bool suits(const Pattern& pattern) const {
    const std::size_t bytes = pattern.bytes(pattern.count()) * shares(pattern);
    if (bytes <= Rounds::payload_bytes) return true;
    // Here the two copies overlap. One direct copy is at most a tenth faster, and between distant
    // cores half as fast, since the giver must take its buffer back line by line.
    if (pattern.size() == 2 && pattern.has_root() && !pattern.reduces()) return fits(pattern);
    // An eager all-reduce has every member do all of the arithmetic.
    const std::size_t pair_limit = pattern.is_sliced() ? sizes_.common_cell : sizes_.short_call;
    const std::size_t longest = pattern.has_root()    ? sizes_.short_call
                                : pattern.size() == 2 ? pair_limit
                                                      : sizes_.exchange;
    return bytes <= longest && fits(pattern);
  }
  /// Whether it beats staging at any length, since all data flows one way from one member.
  [[nodiscard]] bool suits_long(const Pattern& pattern) const {
    return pattern.has_root() && shares(pattern) == 1 && fits(pattern);
  }
  /// Whether a piece can hold an element.
  [[nodiscard]] bool fits(const Pattern& pattern) const { return piece_fits(pattern, 1); }

  void begin(const Pattern& pattern) {
    piece_ = {0, pattern.count()};
    if (!piece_fits(pattern, piece_.count)) shorten_piece(pattern);
  }

  /// One round, or a part of one. STRETTO_DONE after the last.
  stretto_result advance(const Pattern& pattern, stretto_report& report);

 private:
  enum class Path : std::uint8_t { slots, buffers, arena };

  /// A round's place in an arena, in bytes since the team was opened. All members keep this
  /// account, so that a tree has them wait alike.
  struct Use {
    std::uint64_t round = 0;
    std::uint64_t start = 0;
  };

  static std::size_t shares_given(const Pattern& pattern) {
    return pattern.is_personal() ? pattern.size() - 1 : 1;
  }
  /// The blocks that one member gives, or that the root takes.
  static std::size_t shares(const Pattern& pattern) {
    return pattern.only_root_takes() ? pattern.size() - 1 : shares_given(pattern);
  }
  /// A quarter of an arena at most, so that a piece never lands on the one before.
  [[nodiscard]] std::size_t room(const Pattern& pattern) const {
    return pattern.has_root() ? std::min(sizes_.common_cell, sizes_.arena / 4) : sizes_.exchange;
  }

  /// In an arena, each share starts a cache line.
  [[nodiscard]] bool piece_fits(const Pattern& pattern, std::size_t count) const {
    const std::size_t bytes = pattern.bytes(count);
    return (pattern.has_root() ? round_up(bytes, cache_line) : bytes) * shares_given(pattern) <=
           room(pattern);
  }

  void shorten_piece(const Pattern& pattern);
  stretto_result post(const Pattern& pattern, stretto_report& report);
  stretto_result claim_arena(std::size_t bytes, stretto_report& report);
  void prepare_next(std::size_t given_bytes) const;
  void take(const Pattern& pattern);
  [[nodiscard]] std::byte* locate(const Pattern& pattern, int giver, int taker) const;

  Rounds& rounds_;
  std::byte* arenas_;
  std::byte* buffers_;
  TeamSizes sizes_;
  std::vector<const void*> sources_;
  Handoff handoff_;

  Slice piece_{};
  bool has_posted_ = false;
  int flow_ = -1;  // the last round's root and direction, if it had a root
  bool continues_run_ = false;
  Path path_ = Path::slots;
  std::uint64_t round_ = 0;
  std::size_t stride_ = 0;  // from one share to the next

  std::size_t exchanges_ = 0;
  std::uint64_t arena_end_ = 0;
  std::array<Use, Rounds::ring> uses_{};
  std::size_t use_count_ = 0;
  std::size_t oldest_use_ = 0;  // that has not been written over
};

}  // namespace stretto::detail
