// What the library keeps for the whole process.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

namespace stretto::detail {

class Fabric;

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

 private:
  unsigned depth_;
};

template <class T, class... Args>
std::shared_ptr<T> make_unless_forked(Args&&... args) {
  return {new T(std::forward<Args>(args)...), [birthplace = Birthplace()](T* object) {
            if (birthplace.is_here()) delete object;
          }};
}

/// Lists a fabric that has one rank in this process. Later communicators may share it, and if it is
/// still open at a successful exit, its peers are told that this rank has left.
void list_fabric(const std::shared_ptr<Fabric>& fabric);
std::vector<std::shared_ptr<Fabric>> listed_fabrics();

}  // namespace stretto::detail
