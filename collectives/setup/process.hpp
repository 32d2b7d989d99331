// What the library knows of the whole process.
#pragma once

#include <atomic>
#include <memory>

#include "support/short_lock.hpp"

namespace stretto::detail {

/// Whether an MPI that the program can see is between MPI_Init and MPI_Finalize.
bool is_mpi_running();
/// Set if it was world() that started it.
inline std::atomic<bool> has_started_mpi = false;
/// Set once a rank has died or been given up on. MPI_Finalize would wait for it.
inline std::atomic<bool> is_a_rank_missing = false;

/// Grows by one in every forked child.
inline std::atomic<unsigned> fork_depth = 0;

/// Remembers which process made an object. A forked child must neither use nor tear down what it
/// inherits, since that is shared with the parent's peers.
class Birthplace {
 public:
  Birthplace();
  [[nodiscard]] bool is_here() const {
    return depth_ == fork_depth.load(std::memory_order_relaxed);
  }
  /// Also false in a signal handler that has interrupted the library and called `exit`.
  [[nodiscard]] bool allows_teardown() const { return is_here() && !CriticalSection::is_entered(); }

 private:
  unsigned depth_;
};

/// The object is leaked where tearing it down is not allowed.
template <class T, class... Args>
std::shared_ptr<T> make_in_this_process(Args&&... args) {
  return {new T(std::forward<Args>(args)...), [birthplace = Birthplace()](T* object) {
            if (birthplace.allows_teardown()) delete object;
          }};
}

}  // namespace stretto::detail
