// Solves Poisson's equation in the unit cube by conjugate gradients. With exact dot products, every
// iteration has the same bits on any number of ranks.
//
//   mpirun -n 4 poisson CELLS_PER_SIDE exact|plain
//   poisson CELLS_PER_SIDE exact|plain THREADS
#include <array>
#include <bit>
#include <chrono>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <span>
#include <stretto/stretto.hpp>
#include <string>
#include <utility>
#include <vector>

namespace {

using Field = std::vector<double>;

/// One rank's planes of the grid. A field has a layer of cells round them, which is zero at the
/// cube's faces and elsewhere a copy of the neighbour's plane.
class Slab {
 public:
  Slab(stretto::Communicator& comm, long side)
      : comm_(comm),
        side_(side),
        row_(side + 2),
        plane_(row_ * row_),
        first_(side * comm.rank() / comm.size()),
        planes_(side * (comm.rank() + 1) / comm.size() - first_) {}

  [[nodiscard]] Field zeros() const { return Field((planes_ + 2) * plane_); }
  [[nodiscard]] std::span<double> own(Field& field) const {
    return std::span(field).subspan(plane_, planes_ * plane_);
  }

  /// Calls `visit(index in a field, number in the whole grid, x, y, z)`.
  template <class Visit>
  void for_each_cell(Visit visit) const {
    const auto at = [&](long i) { return static_cast<double>(i) / static_cast<double>(side_ + 1); };
    for (long k = 1; k <= planes_; ++k) {
      for (long j = 1; j <= side_; ++j) {
        for (long i = 1; i <= side_; ++i) {
          const long index = k * plane_ + j * row_ + i;
          visit(index, index + first_ * plane_, at(i), at(j), at(first_ + k));
        }
      }
    }
  }

  /// out = minus the Laplacian of u, times the square of the spacing.
  void apply(Field& u, Field& out) const {
    exchange_halos(u);
    for_each_cell([&](long i, auto...) {
      out[i] = 6 * u[i] - (u[i - 1] + u[i + 1]) - (u[i - row_] + u[i + row_]) -
               (u[i - plane_] + u[i + plane_]);
    });
  }

 private:
  void exchange_halos(Field& u) const {
    const int rank = comm_.rank();
    const int below = rank > 0 ? rank - 1 : stretto::null_rank;
    const int above = rank + 1 < comm_.size() ? rank + 1 : stretto::null_rank;
    const auto plane = [&](long k) { return std::span(u).subspan(k * plane_, plane_); };
    stretto::wait_all(
        std::array{comm_.async().send_recv(plane(1), below, plane(planes_ + 1), above),
                   comm_.async().send_recv(plane(planes_), above, plane(0), below)});
  }

  stretto::Communicator& comm_;
  long side_;
  long row_;
  long plane_;
  long first_;
  long planes_;
};

// The solution is bump(x) * bump(y) * bump(z), for which the stencil makes no error.
double bump(double x) { return x * (1 - x); }

std::uint64_t hash(long cell, double value) {
  const std::uint64_t mixed = (std::bit_cast<std::uint64_t>(value) + cell) * 0x9e3779b97f4a7c15;
  return mixed ^ mixed >> 29U;
}

void solve(stretto::Communicator& comm, long side, bool is_exact) {
  if (side < comm.size()) throw std::invalid_argument("each rank needs a plane of cells");
  const Slab slab(comm, side);
  const auto dot = [&](Field& a, Field& b) {
    const std::span x = slab.own(a);
    const std::span y = slab.own(b);
    if (is_exact) return comm.exact_dot(x, y);
    return comm.all_reduce(std::transform_reduce(x.begin(), x.end(), y.begin(), 0.0), stretto::sum);
  };

  Field u = slab.zeros();
  Field residual = slab.zeros();
  const double spacing = 1 / static_cast<double>(side + 1);
  slab.for_each_cell([&](long i, long /*cell*/, double x, double y, double z) {
    residual[i] =
        2 * spacing * spacing * (bump(x) * bump(y) + bump(y) * bump(z) + bump(z) * bump(x));
  });
  Field direction = residual;
  Field image = slab.zeros();

  const auto start = std::chrono::steady_clock::now();
  double norm = dot(residual, residual);
  int iterations = 0;
  for (const double goal = norm * 1e-20; norm > goal; ++iterations) {
    slab.apply(direction, image);
    const double step = norm / dot(direction, image);
    slab.for_each_cell([&](long i, auto...) { u[i] += step * direction[i]; });
    slab.for_each_cell([&](long i, auto...) { residual[i] -= step * image[i]; });
    const double old_norm = std::exchange(norm, dot(residual, residual));
    const double turn = norm / old_norm;
    slab.for_each_cell([&](long i, auto...) { direction[i] = residual[i] + turn * direction[i]; });
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;

  std::uint64_t bits = 0;
  stretto::WithPlace<double> worst{-1, 0};
  slab.for_each_cell([&](long i, long cell, double x, double y, double z) {
    bits += hash(cell, u[i]);
    const double error = std::abs(u[i] - bump(x) * bump(y) * bump(z));
    if (error > worst.value) worst = {error, cell};
  });
  bits = comm.all_reduce(bits, stretto::sum);
  worst = comm.all_reduce(worst, stretto::max);
  if (comm.rank() != 0) return;
  std::printf("%d iterations, solution %016" PRIx64 ", error %.3g at cell %" PRId64 "\n",
              iterations, bits, worst.value, worst.place);
  std::printf("%.3f s with %d ranks on %s\n", time.count(), comm.size(),
              std::string(comm.transport()).c_str());
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() < 2 || (words[1] != "exact" && words[1] != "plain"))
    throw std::invalid_argument("usage: poisson CELLS_PER_SIDE exact|plain [THREADS]");
  const auto run = [&](stretto::Communicator& comm) {
    solve(comm, std::stol(words[0]), words[1] == "exact");
  };
  if (words.size() > 2) {
    stretto::run_threads(std::stoi(words[2]), run);
  } else {
    auto world = stretto::Communicator::world();
    run(world);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
