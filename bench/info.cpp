// stretto-info: what this installation can do, and what it would do for a call.
#include <dlfcn.h>
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "bench/dtypes.hpp"
#include "bench/shape.hpp"
#include "bench/stretto_contender.hpp"
#include "bench/timing.hpp"
#include "collectives/setup/modules.hpp"
#include "collectives/setup/settings.hpp"
#include "support/flags.hpp"
#include "support/variables.hpp"
#include "transports/ucx/transports.hpp"

namespace {

using namespace stretto::detail;

struct Query {
  bench::Config call;
  int ranks = 0;  // 0: those of this job
  int ranks_per_host = 1;
};

std::string availability(const std::string& name) {
  try {
    if (name != "hip" && !name.starts_with("shm+")) find_transport(name);
    if (name == "cclo" && cclo_device_setting().starts_with("emulator:"))
      return "loaded";  // one use only
    // Opening mpi would start MPI.
    if (name != "mpi")
      stretto::run_threads(1, [](stretto::Communicator&) {}, {.transport = name, .trace = ""});
    return "available";
  } catch (const stretto::Error& error) {
    return std::string("unavailable: ") + error.what();
  }
}

/// `in_use` is not opened again, since a card has one user at a time.
void print_installation(const Settings& settings, std::string_view in_use = {}) {
  fmt::print("Stretto {}, transport table version {}\n\nTransports\n", STRETTO_VERSION,
             STRETTO_TRANSPORT_VERSION);
  std::vector<std::string> names{"threads", "shm", "ucx", "mpi", "cclo"};
  if (settings.transport != "auto" && settings.transport != "hip" &&
      std::count(names.begin(), names.end(), settings.transport) == 0) {
    names.push_back(settings.transport);
  }
  for (const std::string& name : names) {
    fmt::print("  {:<8} {}\n", name, in_use.ends_with(name) ? "available" : availability(name));
  }
  fmt::print("  {:<8} {}\n", "hip", availability("hip"));
  for (const stretto::Device& device : stretto::devices()) {
    fmt::print("           {}: {}, {} MiB\n", device.index, device.name, device.bytes >> 20);
  }
  fmt::print("\nSettings\n");
  for (const auto& [name, value] : settings.variables()) fmt::print("  {:<24} {}\n", name, value);
}

void print_ucx_transports() {
  Dl_info module{};
  if (dladdr(find_transport("ucx").name, &module) == 0) return;
  void* query = dlsym(dlopen(module.dli_fname, RTLD_NOW | RTLD_NOLOAD), "stretto_ucx_transports");
  std::string names;
  if (query != nullptr) reinterpret_cast<decltype(&stretto_ucx_transports)>(query)(names);
  if (!names.empty()) fmt::print("  UCX uses {}\n", names);
}

/// Makes the call, since only the transport knows whether it will take it.
std::string algorithm_in_job(stretto::Communicator& world, const bench::Config& call) {
  bench::for_each_dtype([&]<class T>(const char* name, T /*element*/) {
    if (name != call.dtype) return;
    bench::Workload<T> workload(call.cases(world.size(), sizeof(T)).front(), world.rank(),
                                bench::allocate_ordinary);
    bench::StrettoContender contender(world);
    bench::verify(contender, workload);
  });
  return is_collective(bench::ops_by_name().at(call.op)) ? std::string(world.last_algorithm())
                                                         : "no collective";
}

void print_model(const Query& query, const Settings& settings) {
  const Placement placement = bench::adjacent_placement(query.ranks, query.ranks_per_host);
  Shape shape = bench::shape_of(query.call);
  shape.any_order = settings.order == stretto::Order::any;
  shape.count = query.call.cases(query.ranks, shape.stored_bytes).front().count;
  std::string name = settings.transport;
  if (name == "hip") name = "auto";
  if (name.starts_with("shm+")) name = placement.hosts() == 1 ? "shm" : name.substr(4);
  if (name == "auto" && placement.hosts() == 1) name = "shm";
  if (name == "auto") name = availability("ucx") == "available" ? "ucx" : "mpi";
  const stretto_transport& table = find_transport(name);
  const Problem problem{placement, shape, {table.latency_seconds, table.bytes_per_second}};
  fmt::print("\nSchedules for {} of {} bytes, {} ranks on {} hosts, over {}\n", query.call.op,
             query.call.smallest, query.ranks, placement.hosts(), name);
  const Algorithm& chosen = select_algorithm(problem, settings.algorithm);
  for (const Algorithm& algorithm : all_algorithms()) {
    if (algorithm.kind != shape.kind || !algorithm.applies(problem)) continue;
    fmt::print("  {:<20} {:>12.1f} us{}\n", algorithm.name, algorithm.cost(problem) * 1e6,
               &algorithm == &chosen ? "  chosen" : "");
  }
}

}  // namespace

int main(int argc, char** argv) try {
  Query query;
  query.call.smallest = 1024;
  CLI::App app("Lists transports and settings, and says what would run for a call.",
               "stretto-info");
  app.set_version_flag("--version", STRETTO_VERSION);
  CLI::Option* op = app.add_option("--op", query.call.op, "The call to explain")
                        ->check(CLI::IsMember(bench::op_names()));
  app.add_option("--dtype", query.call.dtype, "Its type")
      ->check(CLI::IsMember(bench::dtype_names()))
      ->needs(op);
  app.add_option("--bytes", query.call.smallest, "Its larger buffer, such as 4M")
      ->transform(CLI::AsSizeValue(false).description(""))
      ->check(CLI::Range(std::size_t{1}, std::size_t{1} << 40))
      ->needs(op);
  CLI::Option* ranks =
      app.add_option("--ranks", query.ranks, "Explain it for so many ranks, not for this job")
          ->check(CLI::Range(1, 1 << 20))
          ->needs(op);
  app.add_option("--ranks-per-host", query.ranks_per_host, "Adjacent ranks on a host")
      ->check(CLI::Range(1, 1 << 20))
      ->needs(ranks);
  stretto::ignore_leading_zeros(app);
  CLI11_PARSE(app, argc, argv);
  query.call.largest = query.call.smallest;

  const Settings settings({});
  std::optional<stretto::Communicator> world;
  try {
    world = stretto::Communicator::world({.trace = ""});  // a program's trace is left alone
  } catch (const stretto::Error&) {
    print_installation(settings);
    throw;
  }
  const bool runs_call = op->count() != 0 && query.ranks == 0;
  const std::string algorithm = runs_call ? algorithm_in_job(*world, query.call) : "";
  if (world->rank() != 0) return 0;
  print_installation(settings, world->transport());
  fmt::print("\nThis job\n  {} rank{} on {}\n", world->size(), world->size() == 1 ? "" : "s",
             world->transport());
  if (world->transport() == "ucx" || world->transport() == "shm+ucx") print_ucx_transports();
  if (runs_call)
    fmt::print("  {} of {} bytes runs {}\n", query.call.op, query.call.smallest, algorithm);
  if (query.ranks != 0) print_model(query, settings);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "stretto-info: " + std::string(error.what()) + "\n";
  return 1;
}
