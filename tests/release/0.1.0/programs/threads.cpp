// Ranks as threads, a user's own operator, and a call that overlaps with other work.
#include <array>
#include <iostream>
#include <stretto/stretto.hpp>

struct Best {
  double loss;
  int rank;
};

int main() {
  stretto::run_threads(4, [](stretto::Communicator& comm) {
    const double distance = comm.rank() - 2;
    std::array best{Best{1 + distance * distance, comm.rank()}};
    stretto::Request search = comm.async().all_reduce(
        best,
        [](const Best& left, const Best& right) { return right.loss < left.loss ? right : left; });

    std::array<int, 1> neighbour{};
    comm.send_recv(std::array{comm.rank()}, (comm.rank() + 1) % comm.size(), neighbour,
                   stretto::any_source);

    search.wait();
    if (comm.rank() == 0) {
      std::cout << "rank " << best[0].rank << " is best; rank " << neighbour[0]
                << " is behind me\n";
    }
  });
}
