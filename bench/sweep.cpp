#include "bench/sweep.hpp"

#include <sched.h>

#include <optional>
#include <system_error>

#include "bench/dtypes.hpp"
#include "bench/enqueued.hpp"
#include "bench/exact.hpp"
#include "bench/gpu.hpp"
#include "bench/plain_contender.hpp"
#include "bench/report.hpp"
#include "bench/stretto_contender.hpp"
#include "bench/timing.hpp"
#include "bench/tune.hpp"
#ifdef STRETTO_HAS_MPI
#include "bench/mpi_contender.hpp"
#include "bench/survey.hpp"
#endif

namespace bench {
namespace {

/// Runs `step`, and says that a wrong result in it is not Stretto's.
template <class Step>
auto as_rival(const Config& config, const Step& step) try {
  return step();
} catch (const WrongResult& error) {
  throw std::runtime_error("the rival, " + config.against + ", gave a " + error.what());
}

/// Slow calls get few rounds. All ranks have the same times, so they agree.
bool has_enough_for_survey(const std::vector<double>& means,
                           const std::vector<double>& rival_means) {
  constexpr double slow_call_seconds = 0.02;
  return means.size() == 3 &&
         std::max(quantile(means, 0.5), quantile(rival_means, 0.5)) > slow_call_seconds;
}

template <class T>
Row measure(const Config& config, stretto::Communicator& comm, const Case& which,
            PlainContender& plain) {
  StrettoContender ours(comm);
  Workload<T> workload(which, comm.rank(),
                       config.allocate ? ours.shared_allocator() : Allocator(allocate_ordinary));
  const double seconds = config.batch_ms / 1e3;
  verify(ours, workload);
  Row row{which, sizeof(T), is_collective(which.op) ? std::string(comm.last_algorithm()) : "-"};
  const std::size_t calls = calls_for(ours, workload, seconds);

  std::function<double()> rival;  // times one batch
  const auto prepare_rival = [&](auto& contender) {
    rival = as_rival(config, [&] { return prepare_batches(contender, workload, seconds); });
  };
  if (config.against == "plain") prepare_rival(plain);
#ifdef STRETTO_HAS_MPI
  MpiContender mpi;
  if (config.against == "mpi") prepare_rival(mpi);
#endif
  std::vector<double> means;
  std::vector<double> singles;
  std::vector<double> rival_means;
  for (int round = 0; round < config.rounds; ++round) {
    means.push_back(time_batch(ours, workload, calls));
    if (rival) rival_means.push_back(as_rival(config, rival));
    if (!config.survey.empty() && has_enough_for_survey(means, rival_means)) break;
  }
  for (std::size_t round = 0; round < (means.size() + 2) / 3; ++round) {
    time_each(ours, workload, calls, singles);
  }
  row.median = quantile(means, 0.5);
  row.tail = ours.slowest(quantile(singles, 0.99));
  if (rival) row.rival = quantile(rival_means, 0.5);
  return row;
}

void sweep(const Config& config, stretto::Communicator& comm, PlainContender& plain) {
  if (!config.tune.empty()) {
    return tune(config, comm, [&](const stretto::Options& options) {
      const auto all_gather = [&](auto mine, auto all) { comm.all_gather(mine, all); };
      return config.threads == 0
                 ? stretto::Communicator::world(options)
                 : stretto::Communicator({comm.rank(), comm.size(), all_gather}, options);
    });
  }
  if (config.is_exact()) return sweep_exact(config, comm);
  if (config.op == "ping_pong" && comm.size() < 2) {
    throw std::runtime_error("ping_pong needs two ranks: use mpirun or --threads");
  }
  std::optional<EnqueuedContender> enqueued;
  Measure measure_case;
  std::size_t element_bytes = 0;
  for_each_dtype([&]<class T>(const char* name, T /*element*/) {
    if (name != config.dtype) return;
    element_bytes = sizeof(T);
    measure_case = [&](const Case& which) {
      return enqueued                  ? enqueued->measure<T>(config, which)
             : config.memory == "host" ? measure<T>(config, comm, which, plain)
                                       : measure_on_gpu<T>(config, comm, which);
    };
  });
#ifdef STRETTO_HAS_MPI
  if (!config.survey.empty()) return survey(config, comm, measure_case, element_bytes);
#endif
  std::optional<Report> report;
  if (comm.rank() == 0) report.emplace(config, comm.size(), std::string(comm.transport()));
  if (config.stream != "idle") enqueued.emplace(comm, config.stream == "graph");
  for (const Case& which : config.cases(comm.size(), element_bytes)) {
    const Row row = measure_case(which);
    if (report) report->add(row);
  }
  if (report) report->finish();
}

/// Gives each thread a processor of its own where there are enough, as mpirun does for processes.
void pin_thread(int rank, int threads) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < threads) return;
  int cpu = -1;
  for (int found = 0; found <= rank; found += CPU_ISSET(cpu, &allowed) ? 1 : 0) ++cpu;
  CPU_ZERO(&allowed);
  CPU_SET(cpu, &allowed);
  if (sched_setaffinity(0, sizeof allowed, &allowed) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot pin a thread");
  }
}

}  // namespace

void run_sweep(const Config& config) {
  PlainContender plain(config.threads);
  if (config.threads > 0) {
    stretto::run_threads(
        config.threads,
        [&](stretto::Communicator& comm) {
          pin_thread(comm.rank(), comm.size());
          sweep(config, comm, plain);
        },
        config.options);
    return;
  }
#ifdef STRETTO_HAS_MPI
  // Started here, so that MPI runs at its fastest thread level.
  if (config.against == "mpi") MPI_Init(nullptr, nullptr);
#else
  if (config.against == "mpi") throw std::runtime_error("this build has no MPI");
#endif
  {
    auto world = stretto::Communicator::world(config.options);
    sweep(config, world, plain);
  }
#ifdef STRETTO_HAS_MPI
  if (config.against == "mpi") MPI_Finalize();
#endif
}

}  // namespace bench
