// All that the library does with an FPGA card, short of lending it to kernels: collectives, copies
// and combinations on buffers that stay in the card's memory. What the card declines is fetched to
// the host for the other engines.
#pragma once

#include "collectives/engines/team_engine.hpp"
#include "collectives/network/fabric.hpp"
#include "support/card.hpp"

namespace stretto::detail {

/// Null unless the fabric's remote link has a card.
CardDriver* card_of(const Fabric& fabric);

class CardEngine final : public Engine {
 public:
  /// `team` is null unless the card runs it.
  CardEngine(CardDriver* card, TeamEngine* team) : card_(card), team_(team) {}

  stretto_result advance(Work& work) override;
  void list_awaited(std::vector<int>& ranks) const override {
    if (team_ != nullptr) team_->list_awaited(ranks);
  }
  void cancel() override {}  // the team's engine withdraws it

 private:
  CardDriver* card_;
  TeamEngine* team_;
};

/// Does a copy or a combine on buffers that are on a card, and returns true; or fetches them.
bool run_on_card(const Call& call, Locations& locations, CardDriver* card, Order order,
                 const Timeout& timeout);

}  // namespace stretto::detail
