// Replays Stretto's schedules as MPI messages, or makes the MPI's own calls. It is built for
// SimGrid, which gives both the same network. No data is computed, so none is checked.
//
// usage: replay (OP BYTES ALGORITHM)...     where ALGORITHM is a schedule's name, auto, or mpi
//
// SimGrid runs all ranks in one process, one at a time, so they share the static variables.
#include <mpi.h>

#include <cstdio>
#include <simgrid/s4u/Actor.hpp>
#include <simgrid/s4u/Barrier.hpp>
#include <simgrid/s4u/Engine.hpp>
#include <simgrid/s4u/Host.hpp>
#include <string>
#include <vector>

#include "bench/fat_tree.hpp"
#include "collectives/schedules/selection.hpp"

namespace {

using namespace stretto::detail;
namespace s4u = simgrid::s4u;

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

/// From when all ranks start until the last ends. SimGrid's own barrier takes no time.
template <class Call>
double time_of(int ranks, const Call& call) {
  static const s4u::BarrierPtr barrier = s4u::Barrier::create(ranks);
  barrier->wait();
  const double start = s4u::Engine::get_clock();
  call();
  barrier->wait();
  return s4u::Engine::get_clock() - start;
}

struct Point {
  stretto_kind kind;
  std::size_t bytes;
  std::string algorithm;
};

std::vector<Point> points_in(const std::vector<std::string>& words) {
  std::vector<Point> points;
  for (std::size_t word = 0; word < words.size(); word += 3) {
    points.push_back(
        {static_cast<stretto_kind>(std::ranges::find(kinds, words[word], &Kind::name)->code),
         std::stoul(words.at(word + 1)), words.at(word + 2)});
  }
  return points;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const std::vector<Point> points = points_in({argv + 1, argv + argc});
  const fat_tree::Job job;
  const int size = job.hosts * job.ranks_per_host;
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  // SimGrid copies no message into or out of such memory.
  const std::size_t most_bytes = std::ranges::max(points, {}, &Point::bytes).bytes;
  static char* const in = static_cast<char*>(SMPI_SHARED_MALLOC(2 * most_bytes));
  char* const out = in + most_bytes;

  // The MPIs learn in their first such call which ranks share a host, and make communicators for
  // them. For that, a host's ranks start on one core, and move to their own afterwards.
  for (const Point& point : points) {
    if (point.algorithm == "mpi" && !kind_of(point.kind).has(Kind::blocks_in | Kind::blocks_out))
      time_of(size, [&] { call_mpi(point.kind, 1, in, out); });
  }
  s4u::this_actor::set_host(s4u::Host::by_name(fat_tree::core_name(rank)));

  static const Placement placement = [&] {
    std::vector<int> hosts(size);
    for (int other = 0; other < size; ++other) hosts[other] = other / job.ranks_per_host;
    return Placement(hosts);
  }();
  for (const Point& point : points) {
    const Kind& kind = kind_of(point.kind);
    const std::size_t blocks = kind.has(Kind::blocks_in | Kind::blocks_out) ? size : 1;
    const Shape shape{point.kind, point.bytes / sizeof(float) / blocks, 0, 4, 4};
    const Problem problem{
        placement, shape, {4 * fat_tree::link_latency, fat_tree::bytes_per_second}};
    const bool is_mpi = point.algorithm == "mpi";
    const Schedule schedule =
        is_mpi ? Schedule{"mpi", {}, {}, {}}
               : build_schedule(select_algorithm(problem, point.algorithm), problem, rank);
    const double time = time_of(size, [&] {
      is_mpi ? call_mpi(point.kind, static_cast<int>(shape.count), in, out) : replay(schedule, out);
    });
    if (rank != 0) continue;
    std::printf("%s %zu %g %s\n", std::string(kind.name).c_str(), point.bytes, time * 1e6,
                schedule.algorithm);
    std::fflush(stdout);  // a later point may run out of time
  }
  MPI_Finalize();
  return 0;
}
