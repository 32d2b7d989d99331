// Without a team, ranks that disagree in their last calls may exchange nothing that shows it. So a
// rank that ends a communicator tells its two neighbours which calls it has made. If any ranks
// differ then some neighbours do, and the later of those two to leave says so.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "collectives/call/descriptions.hpp"
#include "support/signature.hpp"

namespace stretto::detail {

struct Farewell {
  std::uint64_t history;   // CallHistory::stamp
  stretto_signature last;  // all zeros if there was no call
  std::int64_t rank;

  /// Nothing if the two ranks agree.
  [[nodiscard]] std::optional<std::string> find_mismatch_with(const Farewell& other) const {
    if (history == other.history) return std::nullopt;
    if (!are_equal(last, other.last))
      return describe_mismatch(static_cast<int>(rank), last, static_cast<int>(other.rank),
                               other.last);
    return describe_earlier_mismatch(last, static_cast<int>(rank), static_cast<int>(other.rank));
  }
};

/// This rank's farewells of communicators that it has ended, until its neighbours' have come.
class Farewells {
 public:
  void await(std::uint32_t group, const Farewell& own, int neighbours) {
    if (neighbours > 0) awaited_[group] = {own, neighbours};
  }

  std::optional<std::string> compare(std::uint32_t group, const Farewell& theirs) {
    const auto found = awaited_.find(group);
    if (found == awaited_.end()) return std::nullopt;
    const Farewell own = found->second.own;
    if (--found->second.neighbours == 0) awaited_.erase(found);
    return own.find_mismatch_with(theirs);
  }

 private:
  struct Awaited {
    Farewell own;
    int neighbours;
  };

  std::map<std::uint32_t, Awaited> awaited_;
};

}  // namespace stretto::detail
