#include <CLI/CLI.hpp>
#include <iostream>

#include "bench/dtypes.hpp"
#include "bench/simulator.hpp"
#include "bench/sweep.hpp"
#include "collectives/setup/settings.hpp"
#include "support/flags.hpp"

namespace bench {
namespace {

void add_model_options(CLI::App& app, Config& config) {
  CLI::Option* simulate =
      app.add_flag("--simulate", config.simulate, "Replay schedules on a model instead of running")
          ->group("Simulation")
          ->excludes("--threads", "--against", "--transport");
  const auto add = [&](const char* name, auto& value, const char* help) {
    return app.add_option(name, value, help)->group("Simulation")->needs(simulate);
  };
  Model& model = config.model;
  const CLI::Range rate(1e-6, 1e6);
  add("--ranks", model.ranks, "Ranks in all")->check(CLI::Range(1, 4096));
  add("--ranks-per-host", model.ranks_per_host, "Adjacent ranks on a host")
      ->check(CLI::Range(1, 4096));
  add("--latency", model.latency_us, "Between hosts, microseconds")->check(rate);
  add("--bandwidth", model.gigabytes_per_second, "Between hosts, GB/s")->check(rate);
  add("--local-latency", model.local_latency_us, "On a host, microseconds")->check(rate);
  add("--local-bandwidth", model.local_gigabytes_per_second, "On a host, GB/s")->check(rate);
  add("--compute-rate", model.compute_gigabytes_per_second, "Copying and reducing, GB/s")
      ->check(rate);
}

void add_survey_options(CLI::App& app, Config& config) {
  CLI::Option* survey =
      app.add_option("--survey", config.survey,
                     "Time every operation beside the host MPI, unless --op names one, and write "
                     "the results and the hosts' topology to this JSON file")
          ->group("Survey")
          ->check([](const std::string& name) { return name.empty() ? "needs a file name" : ""; })
          ->excludes("--against", "--in-place", "--json", "--memory", "--simulate", "--stream",
                     "--threads", "--tune");
  app.add_option("--seconds", config.survey_seconds,
                 "Leave out the long sizes that would make the survey take longer")
      ->group("Survey")
      ->needs(survey)
      ->check(CLI::Range(0.0, 1e6));
}

void add_options(CLI::App& app, Config& config) {
  const std::vector<std::string_view> names = stretto::detail::algorithm_settings();
  const std::vector<std::string> algorithms(names.begin(), names.end());
  const auto size = CLI::AsSizeValue(false).description("");
  const CLI::Range size_range(std::size_t{1}, std::size_t{1} << 40);

  app.option_defaults()->always_capture_default();
  app.set_version_flag("--version", STRETTO_VERSION);
  app.add_option("--op", config.op, "The operation")
      ->check(CLI::IsMember(op_names()) | CLI::IsMember(exact_op_names()));
  app.add_option("--dtype", config.dtype, "The element type")->check(CLI::IsMember(dtype_names()));
  app.add_option("-b,--begin", config.smallest, "The smallest size in bytes, such as 8 or 4K")
      ->transform(size)
      ->check(size_range);
  app.add_option("-e,--end", config.largest, "The largest size")
      ->transform(size)
      ->check(size_range);
  app.add_option("-f,--factor", config.factor, "From one size to the next; 4 in a survey")
      ->check(CLI::Range(1.01, 1e12));
  app.add_option("--threads", config.threads, "Run this many threads as the ranks, without MPI")
      ->check(CLI::Range(1, 4096));
  app.add_option("--transport", config.options.transport, "As STRETTO_TRANSPORT");
  app.add_option("--algorithm", config.options.algorithm, "As STRETTO_ALGORITHM")
      ->check(CLI::IsMember(algorithms));
  app.add_flag_callback(
      "--any-order", [&config] { config.options.order = stretto::Order::any; },
      "As STRETTO_ORDER=any");
  app.add_flag("--in-place", config.in_place, "One buffer for input and output");
  app.add_flag("--allocate", config.allocate, "Use buffers from Communicator::allocate");
  app.add_option(
         "--against", config.against,
         "Also time a rival, in alternating batches: the host MPI, the plain threaded all-reduce "
         "or rounded sum, "
         "or for GPU buffers one copy of all the ranks' bytes, or the call on the host")
      ->check(CLI::IsMember({"mpi", "plain", "copy", "host"}));
  app.add_option(
         "--memory", config.memory,
         "Where the buffers are; mixed keeps rank 0's on the host. --transport hip means gpu")
      ->check(CLI::IsMember({"host", "gpu", "mixed"}));
  app.add_option("--stream", config.stream,
                 "For GPU buffers. busy enqueues the calls, with a short kernel before each, and "
                 "graph replays that as a graph")
      ->check(CLI::IsMember({"idle", "busy", "graph"}));
  app.add_option("--rounds", config.rounds, "Batches for each size")->check(CLI::Range(1, 10000));
  app.add_option("--batch-ms", config.batch_ms, "The length of a batch")
      ->check(CLI::Range(0.0, 1e4));
  app.add_option("--json", config.json, "Also write the results to this file");
  add_model_options(app, config);
  app.add_option(
         "--tune", config.tune,
         "Find the best algorithms, of every operation unless --op names one, and add them "
         "to this tuning file. Write --tune=FILE, since Open MPI's mpirun reads a word after "
         "--tune as a file of its own")
      ->expected(0, 1)
      ->default_str("stretto.tuning")
      ->excludes("--against", "--algorithm", "--any-order", "--dtype", "--json", "--memory",
                 "--simulate", "--stream");
  add_survey_options(app, config);
}

void check_exact(const Config& config) {
  const bool has_terms = config.op != "exact_all_reduce";
  if (config.dtype != "f64" && (config.dtype != "f32" || !has_terms))
    throw CLI::ValidationError(config.op + " has no --dtype " + config.dtype);
  if (config.memory != "host" && (config.memory != "gpu" || !has_terms))
    throw CLI::ValidationError(config.op + " has no --memory " + config.memory);
  if (!config.tune.empty() || config.simulate || config.in_place || config.stream != "idle" ||
      config.against == "mpi") {
    throw CLI::ValidationError(
        "--tune, --simulate, --in-place, --stream and --against mpi are not for exact sums");
  }
}

void check_combination(Config& config) {
  if (config.smallest > config.largest) throw CLI::ValidationError("--begin is larger than --end");
  if (!config.survey.empty()) {
    if (config.is_exact() || config.options.transport == "hip" || config.dtype.ends_with("f16")) {
      throw CLI::ValidationError(
          "--survey compares with MPI, so it is not for exact sums, GPU buffers or 16-bit floats");
    }
    config.against = "mpi";
  }
  if (!config.tune.empty() && !config.is_exact()) {
    if (!is_tunable(ops_by_name().at(config.op))) {
      throw CLI::ValidationError(config.op + " has nothing to tune");
    }
    config.options.tuning = "";
    config.options.order = stretto::Order::fixed;
  }
  const bool enqueues = config.stream != "idle";
  if ((config.options.transport == "hip" || enqueues) && config.memory == "host")
    config.memory = "gpu";
  if (enqueues && (config.memory != "gpu" || !config.against.empty())) {
    throw CLI::ValidationError("--against and --memory mixed need --stream idle");
  }
  const bool rival_is_for_gpu = config.against == "copy" || config.against == "host";
  if (!config.against.empty() && rival_is_for_gpu == (config.memory == "host")) {
    throw CLI::ValidationError(
        "--against copy and host are for GPU buffers, and the others are not");
  }
  if (config.memory != "host" && (config.allocate || config.simulate)) {
    throw CLI::ValidationError("--allocate and --simulate are not for GPU buffers");
  }
  if (config.against == "mpi" && config.threads != 0) {
    throw CLI::ValidationError("--against mpi needs mpirun's ranks, not --threads");
  }
  if (config.is_exact()) return check_exact(config);
  if (config.against == "plain") {
    if (config.threads == 0 || config.op != "all_reduce") {
      throw CLI::ValidationError("--against plain needs --threads and --op all_reduce");
    }
    config.in_place = true;
  }
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  bench::Config config;
  CLI::App app("Times Stretto's operations. Start it with mpirun, or give --threads.",
               "stretto-bench");
  bench::add_options(app, config);
  app.final_callback([&] {
    config.runs_every_op = app.count("--op") == 0;
    if (config.is_exact() && app.count("--dtype") == 0) config.dtype = "f64";
    if (!config.survey.empty() && app.count("--factor") == 0) config.factor = 4;
    bench::check_combination(config);
  });
  stretto::ignore_leading_zeros(app);
  CLI11_PARSE(app, argc, argv);
  if (config.simulate) {
    bench::run_simulation(config);
  } else {
    bench::run_sweep(config);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "stretto-bench: " + std::string(error.what()) + "\n";
  return 1;
}
