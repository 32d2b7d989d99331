// Ways in which a program under mpirun may end. The argument names one.
#include <dlfcn.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <optional>
#include <stretto/stretto.hpp>
#include <string>
#include <thread>
#include <vector>

namespace {

using stretto::Communicator;

void print_sum(Communicator& comm) {
  std::array total{1};
  comm.all_reduce(total, stretto::sum);
  if (comm.rank() == 0)
    std::cout << "sum " << total[0] << std::endl;  // NOLINT(performance-avoid-endl)
}

struct Farewell {
  Communicator world = Communicator::world();
  ~Farewell() { print_sum(world); }
};

std::optional<Communicator> outlives_mpi;

int throw_on_most_ranks(bool catches) try {
  auto world = Communicator::world();
  if (world.rank() != 0) throw std::runtime_error("the first error");
  std::vector<int> all(world.size());
  world.all_gather(std::array{1}, all);
  return 0;
} catch (const std::exception& error) {
  if (!catches) throw;
  std::cerr << std::string(error.what()) + "\n";
  return 1;
}

/// Rank 1 of three is late for every call after the first.
void straggle(Communicator world) {
  const auto dawdle = [&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(world.rank() == 1 ? 600 : 0));
  };
  std::vector<float> values(100);
  world.barrier();
  dawdle();
  world.all_reduce(values, stretto::sum);
  dawdle();
  world.compressed<stretto::f16>().async().bcast(values, 0).wait();
  dawdle();
  world.gather_v(std::vector<float>(world.rank()), values, {std::vector<std::size_t>{0, 1, 2}}, 0);
}

/// Open MPI waits for a dead rank only now and then, so this tells whether it was given the chance.
void report_finalize() {
  const auto ask = reinterpret_cast<int (*)(int*)>(dlsym(RTLD_DEFAULT, "MPI_Finalized"));
  int is_finalized = 0;
  if (ask(&is_finalized) == 0) std::cout << (is_finalized != 0 ? "finalized\n" : "skipped\n");
}

void shrink(bool rank_1_dies) {
  if (std::atexit(report_finalize) != 0) std::abort();
  auto world = Communicator::world();
  if (rank_1_dies && world.rank() == 1) std::raise(SIGKILL);
  if (world.rank() != 1) world = world.shrink();
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::string way = argv[1];
  if (way == "throw" || way == "catch") return throw_on_most_ranks(way == "catch");
  if (way == "static") {
    static Farewell farewell;
    print_sum(farewell.world);
  } else if (way == "global") {
    print_sum(outlives_mpi.emplace(Communicator::world()));
  } else if (way == "exit") {
    auto world = Communicator::world();
    auto copy = world.duplicate();
    print_sum(copy);
    std::exit(0);
  } else if (way == "signals") {
    std::signal(SIGHUP, SIG_DFL);  // it is ignored under nohup
    auto world = Communicator::world();
    print_sum(world);
    return std::signal(SIGHUP, SIG_DFL) == SIG_DFL && std::signal(SIGSEGV, SIG_DFL) == SIG_DFL ? 0
                                                                                               : 1;
  } else if (way == "straggle") {
    straggle(Communicator::world());
  } else if (way == "death" || way == "departure") {
    shrink(way == "death");
  } else if (way == "late") {
    if (std::getenv("OMPI_COMM_WORLD_RANK") == std::string("1")) {
      auto first = Communicator::world();
      std::raise(SIGSTOP);
    }
    auto first = Communicator::world();
    auto second = Communicator::world();
  }
  return 0;
}
