#pragma once

#include "collectives/health/monitor.hpp"

namespace stretto::detail {

/// For its lifetime, a communicator that is being made from another hears of ranks that failed to
/// get that far, and is aborted with its parent.
class Parentage {
 public:
  Parentage(Monitor& parent, Monitor& offspring) : parent_(parent) { set(&offspring); }
  Parentage(const Parentage&) = delete;
  Parentage& operator=(const Parentage&) = delete;
  ~Parentage() { set(nullptr); }

 private:
  void set(Monitor* offspring) {
    const Lock lock = parent_.fabric().lock();
    parent_.set_offspring(offspring);
  }

  Monitor& parent_;
};

}  // namespace stretto::detail
