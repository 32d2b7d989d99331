#include "workloads/wavefront/simulation.hpp"

#include <tbb/info.h>
#include <unistd.h>

#include <cerrno>
#include <optional>
#include <system_error>
#include <thread>

#include "workloads/wavefront/windows.hpp"

namespace wavefront {
namespace {

constexpr int root = 0;
/// Spans within wavefronts that a timeline holds: about what Perfetto opens with ease.
constexpr u64 max_detail_spans = 1 << 20;

template <class T>
void bcast_value(stretto::Communicator& comm, T& value) {
  comm.bcast(std::span(&value, 1), root);
}

/// The root sends each rank one slice, and the ranks complete each other's copies.
void spread(stretto::Communicator& comm, std::span<std::byte> bytes) {
  const std::size_t slice = bytes.size() / comm.size();
  const auto even = bytes.first(slice * comm.size());
  const auto own = bytes.subspan(slice * comm.rank(), slice);
  comm.scatter(even, own, root);
  comm.all_gather(own, even);
  comm.bcast(bytes.subspan(even.size()), root);
}

void distribute(stretto::Communicator& comm, LoadedLaunch& launch) {
  bcast_value(comm, launch.dispatch);
  std::vector<Region> regions = launch.memory.regions();
  std::size_t count = regions.size();
  bcast_value(comm, count);
  regions.resize(count);
  comm.bcast(regions, root);
  workloads::together(comm, [&] {
    if (comm.rank() != root) launch.memory = Memory(regions);
  });
  for (std::size_t i = 0; i < count; ++i) {
    const auto bytes = launch.memory.bytes_of(i).first(regions[i].initialised);
    i < first_buffer ? comm.bcast(bytes, root) : spread(comm, bytes);
  }
}

/// The cores that this rank may use, but no more than its share of the host's.
u32 share_of_cores(stretto::Communicator& comm) {
  using Name = std::array<char, 256>;
  std::array<Name, 1> own = {};
  workloads::together(comm, [&] {
    if (gethostname(own[0].data(), own[0].size()) != 0) {
      throw std::system_error(errno, std::generic_category(), "gethostname");
    }
  });
  std::vector<Name> hosts(comm.size());
  comm.all_gather(own, hosts);
  const u32 share = std::thread::hardware_concurrency() / std::ranges::count(hosts, own[0]);
  return std::clamp<u32>(share, 1, tbb::info::default_concurrency());
}

template <class T>
std::vector<T> gather_lists(stretto::Communicator& comm, const std::vector<T>& own) {
  std::vector<std::size_t> counts(comm.size());
  comm.gather(std::array{own.size()}, counts, root);
  std::vector<T> all(std::reduce(counts.begin(), counts.end()));
  comm.gather_v(own, all, {counts}, root);
  return all;
}

void collect(stretto::Communicator& comm, const Windows& windows, Result& result) {
  auto sums = std::bit_cast<CounterArray>(windows.l2().counters());
  std::vector<UnitSummary> units;
  std::vector<Span> spans;
  for (const ShaderArray& array : windows.arrays()) {
    comm.combine(sums, std::bit_cast<CounterArray>(array.counters()), sums, stretto::sum);
    for (const ComputeUnit& unit : array.units()) {
      units.push_back(unit.summary());
      spans.insert(spans.end(), unit.timeline().spans().begin(), unit.timeline().spans().end());
    }
  }
  comm.reduce(sums, sums, stretto::sum, root);
  result.counters = std::bit_cast<Counters>(sums);
  result.units = gather_lists(comm, units);
  result.timeline = gather_lists(comm, spans);
  std::ranges::sort(result.units, {}, &UnitSummary::unit);
  std::ranges::stable_sort(result.timeline, {}, &Span::unit);
}

}  // namespace

Result simulate(stretto::Communicator& comm, Launch launch, Settings settings) {
  bcast_value(comm, settings);
  const Config& config = settings.config;
  LoadedLaunch loaded;
  workloads::together(comm, [&] {
    if (comm.rank() == root) loaded = load(std::move(launch), config);
  });
  distribute(comm, loaded);
  if (settings.workers == 0) settings.workers = share_of_cores(comm);

  const bool is_timed = !settings.is_functional;
  const Dispatch& dispatch = loaded.dispatch;
  const u64 busy_units = std::min<u64>(config.compute_units(), dispatch.groups());
  const Program program(dispatch, loaded.memory);
  const Machine machine = {
      config,
      dispatch,
      loaded.memory,
      program,
      capacity_for(dispatch, config),
      is_timed,
      is_timed && settings.records_timeline ? max_detail_spans / busy_units : 0};
  Windows windows(comm, machine, loaded.memory, settings);
  comm.barrier();
  const auto start = std::chrono::steady_clock::now();
  const Cycle last = windows.run(is_timed ? config.launch_cycles : 0);

  Result result;
  result.dispatch = dispatch;
  result.host = windows.cost();
  result.host.seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  result.host.workers = settings.workers;
  if (is_timed) {
    result.cycles = last + config.completion_cycles;
    result.busy_cycles = last - config.launch_cycles;
  }
  collect(comm, windows, result);
  result.memory = std::move(loaded.memory);
  return result;
}

}  // namespace wavefront
