// An exchange between two members, a piece a round.
//
// Each gives its piece in a buffer that the other then keeps, and gives its next piece in. So each
// writes to lines that it has just read and still holds. Between distant cores that is twice as
// fast as writing to lines that the peer read last.
#pragma once

#include <span>

#include "transports/shared/team/pattern.hpp"
#include "transports/shared/team/rounds.hpp"
#include "transports/shared/team/workspace.hpp"

namespace stretto::detail {

class PairExchange {
 public:
  PairExchange(Rounds& rounds, WorkspaceLoan& loan, const TeamSizes& sizes,
               std::span<const void*> sources)
      : rounds_(rounds), loan_(loan), sizes_(sizes), sources_(sources) {}

  /// Whether the call is an exchange in a pair, and a piece can hold a unit.
  [[nodiscard]] bool fits(const Pattern& pattern) const {
    return pattern.size() == 2 && !pattern.is_one_way() && pattern.bytes(1) <= sizes_.exchange;
  }

  void begin(const Pattern& pattern);
  /// One round, or a part of one. STRETTO_DONE after the last.
  stretto_result advance(const Pattern& pattern, stretto_report& report);

 private:
  stretto_result give(const Pattern& pattern, stretto_report& report);

  Rounds& rounds_;
  WorkspaceLoan& loan_;
  const TeamSizes& sizes_;
  std::span<const void*> sources_;

  Pieces pieces_;  // of the longer of the two shares
  std::size_t index_ = 0;
  bool is_in_slots_ = false;
  bool has_given_ = false;
};

}  // namespace stretto::detail
