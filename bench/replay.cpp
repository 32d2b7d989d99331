// Replays one of Stretto's schedules as MPI messages, or makes the MPI's own call. It is built for
// SimGrid, which gives both the same network. No data is computed, so none is checked.
//
// usage: replay stretto|mpi OP RANKS_PER_HOST LATENCY_SECONDS BYTES_PER_SECOND BYTES...
#include <mpi.h>

#include <cstdio>
#include <simgrid/s4u/Actor.hpp>
#include <string>
#include <vector>

#include "collectives/schedules/selection.hpp"

namespace {

using namespace stretto::detail;

// Errors end the job, as MPI's default handler has it.

void replay(const Schedule& schedule, char* memory) {
  std::vector<MPI_Request> requests;
  for (Cursor cursor(schedule); !cursor.at_end(); cursor.advance()) {
    const Step& step = cursor.step();
    const auto bytes = static_cast<int>(cursor.count() * step.region.element_bytes);
    if (step.action == Action::send) {
      MPI_Isend(memory, bytes, MPI_BYTE, step.peer, 0, MPI_COMM_WORLD, &requests.emplace_back());
    } else if (step.action == Action::receive) {
      MPI_Irecv(memory, bytes, MPI_BYTE, step.peer, 0, MPI_COMM_WORLD, &requests.emplace_back());
    } else if (step.action == Action::wait) {
      for (MPI_Request& request : requests) MPI_Wait(&request, MPI_STATUS_IGNORE);
      requests.clear();
    }
  }
}

void call_mpi(stretto_kind kind, int count, char* in, char* out) {
  MPI_Comm world = MPI_COMM_WORLD;
  if (kind == STRETTO_ALL_REDUCE) MPI_Allreduce(in, out, count, MPI_FLOAT, MPI_SUM, world);
  if (kind == STRETTO_REDUCE_SCATTER)
    MPI_Reduce_scatter_block(in, out, count, MPI_FLOAT, MPI_SUM, world);
  if (kind == STRETTO_ALL_GATHER) MPI_Allgather(in, count, MPI_FLOAT, out, count, MPI_FLOAT, world);
  if (kind == STRETTO_ALL_TO_ALL) MPI_Alltoall(in, count, MPI_FLOAT, out, count, MPI_FLOAT, world);
  if (kind == STRETTO_BCAST) MPI_Bcast(out, count, MPI_FLOAT, 0, world);
}

/// From when the first rank starts until the last ends. Simulated ranks share one clock.
template <class Call>
double time_of(const Call& call) {
  constexpr double quiet_time = 1;
  call();  // an MPI may make communicators in its first call
  double start = MPI_Wtime() + quiet_time;
  MPI_Allreduce(MPI_IN_PLACE, &start, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  simgrid::s4u::this_actor::sleep_until(start);
  call();
  double time = MPI_Wtime() - start;
  MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return time;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const std::vector<std::string> arguments(argv, argv + argc);
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const Kind& kind = *std::ranges::find(kinds, arguments.at(2), &Kind::name);
  std::vector<int> hosts(size);
  for (int other = 0; other < size; ++other) hosts[other] = other / std::stoi(arguments.at(3));
  const Placement placement(hosts);
  const LinkModel link{std::stod(arguments.at(4)), std::stod(arguments.at(5))};
  for (std::size_t index = 6; index < arguments.size(); ++index) {
    const std::size_t bytes = std::stoul(arguments[index]);
    const std::size_t count = bytes / 4 / (kind.has(Kind::blocks_in | Kind::blocks_out) ? size : 1);
    const Shape shape{static_cast<stretto_kind>(kind.code), count, 0, 4, 4};
    const Problem problem{placement, shape, link};
    const Algorithm& algorithm = select_algorithm(problem);
    char* in = static_cast<char*>(SMPI_SHARED_MALLOC(bytes));
    char* out = static_cast<char*>(SMPI_SHARED_MALLOC(bytes));
    double time = 0;
    if (arguments.at(1) == "mpi") {
      time = time_of([&] { call_mpi(shape.kind, static_cast<int>(count), in, out); });
    } else {
      time = time_of(
          [&, schedule = build_schedule(algorithm, problem, rank)] { replay(schedule, out); });
    }
    if (rank == 0) std::printf("%zu %g %s\n", bytes, time * 1e6, algorithm.name);
    SMPI_SHARED_FREE(in);
    SMPI_SHARED_FREE(out);
  }
  MPI_Finalize();
  return 0;
}
