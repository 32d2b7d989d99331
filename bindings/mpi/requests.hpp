// Non-blocking and persistent collectives.
//
// The program holds a request by a handle of the host MPI's own: that of a persistent receive which
// is never started. So it converts to Fortran like any other, and in an array the host MPI skips
// it.
//
// Requests advance in every call that this library takes over. MPI has other calls that block, so a
// thread of ours advances requests that the program has neglected for some milliseconds.
#pragma once

#include <mpi.h>

#include <atomic>
#include <thread>
#include <variant>

#include "bindings/mpi/process.hpp"
#include "bindings/mpi/task.hpp"

namespace stretto::preload {

struct Request {
  enum class State : std::uint8_t { spare, inactive, running, ended };

  MPI_Request handle = {};
  /// Apart from this, a running request's fields are read and written under the requests' lock.
  std::atomic<State> state = State::spare;
  Name name = {};
  std::shared_ptr<Communicator> comm;
  /// A persistent request's, since ranks may start theirs in different orders.
  Channel own_channel;
  /// A type made from the one that a user's function is given, which the program may free.
  std::optional<MPI_Datatype> type_holder;
  Transfer transfer;

  std::variant<std::monostate, InPieces, Framed> task;
  stretto_request* awaited = nullptr;
  Request* next = nullptr;

  [[nodiscard]] bool has_ended() const {
    return state.load(std::memory_order_acquire) == State::ended;
  }
  [[nodiscard]] bool is_active() const { return state != State::inactive; }
};

/// How many the program holds, and how many of those have started and not ended.
inline std::atomic<std::size_t> lent_requests = 0;
inline std::atomic<std::size_t> running_requests = 0;

inline bool has_running_requests() { return running_requests.load(std::memory_order_acquire) != 0; }

/// An inactive request, which `release` takes back once it is not running.
Request& lend_request(Name name, Communicator& comm);
void release(Request& request);
void start(Request& request);

/// Lists the handles in the array that are ours, by their indices.
void find_requests(const MPI_Request* handles, int count,
                   std::vector<std::pair<int, Request*>>& ours);

/// Ends an ended request: a persistent one becomes inactive, and any other is released and its
/// handle made null. Returns the code of its failure, which has been reported, or MPI_SUCCESS.
int complete(Request& request, MPI_Request* handle);

void advance_requests();

/// Advances Stretto and the host MPI until `is_done`.
template <class IsDone>
void advance_until(IsDone is_done) {
  constexpr unsigned turns_between_probes = 16;
  constexpr unsigned turns_before_yielding = 2048;
  for (unsigned turns = 1; !is_done(); ++turns) {
    if (turns % turns_between_probes == 0) {
      advance_host_mpi();
      if (turns >= turns_before_yielding) std::this_thread::yield();
    }
    advance_requests();
  }
}

/// Precedes a blocking Stretto call on the channel, which must take its turn after them.
void await_requests_on(const Channel& channel);

void finish_requests();

}  // namespace stretto::preload
