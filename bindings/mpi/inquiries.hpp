// Ranks that disagree in a pairwise call may send each other nothing, so no message shows it. A
// rank that has waited 100 ms therefore asks its peer, through the host MPI, whether the wait can
// end.
//
// It cannot if the peer has gone on to a joint call without beginning its half of the message. If
// the peer waits in a pairwise call itself, it passes the inquiry on to the rank that it waits for.
// One that comes back to its origin has found a circle. Otherwise there is no answer, and the rank
// asks again later.
#pragma once

#include <chrono>
#include <utility>

#include "bindings/mpi/communicators.hpp"

namespace stretto::preload {

/// Lives while this thread waits for one half of a message.
class PairWait {
 public:
  PairWait(Communicator& comm, int peer, Way way)
      : comm_(comm),
        half_{peer, way, comm.ledger.begun(peer, way).load(std::memory_order_relaxed)} {}
  PairWait(const PairWait&) = delete;
  PairWait& operator=(const PairWait&) = delete;
  ~PairWait() {
    current_ = outer_;
    if (has_inquired_) withdraw();
  }

  /// For Stretto to call in any wait. If it is one that cannot end, the communicator fails.
  static void tend();

 private:
  using Clock = std::chrono::steady_clock;

  void inquire();
  void withdraw();

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local PairWait* current_ =
      nullptr;

  Communicator& comm_;
  Half half_;
  PairWait* outer_ = std::exchange(current_, this);
  Clock::time_point next_inquiry_;
  bool has_inquired_ = false;
};

/// Deals with those that have come.
void answer_inquiries();

/// Leaves none in flight. Collective.
void finish_inquiries();

}  // namespace stretto::preload
