// MPI's default error handler ends the job, so no MPI call here can return a failure.
#include "bench/topology.hpp"

#include <hwloc.h>
#include <mpi.h>
#include <sched.h>

#include <array>
#include <limits>
#include <numeric>
#include <system_error>

namespace bench {
namespace {

void check(bool has_succeeded, const char* call) {
  if (!has_succeeded) throw std::system_error(errno, std::generic_category(), call);
}

/// A rank, and the hardware threads that it may run on.
struct Binding {
  int rank = 0;
  std::array<unsigned long, 128> mask{};  // for the 8,192 that Linux can have
};

class Bitmap {
 public:
  Bitmap() { check(bits_ != nullptr, "hwloc_bitmap_alloc"); }

  [[nodiscard]] hwloc_bitmap_t get() const { return bits_.get(); }

  /// Such as "0-3,8".
  [[nodiscard]] std::string list() const {
    char* text = nullptr;
    check(hwloc_bitmap_list_asprintf(&text, get()) >= 0, "hwloc_bitmap_list_asprintf");
    return std::unique_ptr<char, void (*)(void*)>(text, std::free).get();
  }

 private:
  std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> bits_{hwloc_bitmap_alloc(),
                                                                  hwloc_bitmap_free};
};

/// The whole host, with the parts that the job may not use.
class Hardware {
 public:
  Hardware() {
    hwloc_topology_t made = nullptr;
    check(hwloc_topology_init(&made) == 0, "hwloc_topology_init");
    tree_.reset(made);
    check(hwloc_topology_set_flags(made, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED) == 0,
          "hwloc_topology_set_flags");
    check(hwloc_topology_load(made) == 0, "hwloc_topology_load");
  }

  [[nodiscard]] std::size_t memory_bytes() const {
    return hwloc_get_root_obj(tree_.get())->total_memory;
  }

  [[nodiscard]] Json describe(const std::vector<Binding>& bindings) const {
    std::array<char, MPI_MAX_PROCESSOR_NAME> name{};
    int length = 0;
    MPI_Get_processor_name(name.data(), &length);
    Json host{{"name", name.data()},
              {"processor", processor()},
              {"memory_bytes", memory_bytes()},
              {"packages", count(HWLOC_OBJ_PACKAGE)},
              {"numa_nodes", count(HWLOC_OBJ_NUMANODE)},
              {"cores", count(HWLOC_OBJ_CORE)},
              {"hardware_threads", count(HWLOC_OBJ_PU)},
              {"caches", caches()}};
    for (const Binding& binding : bindings) host["ranks"].push_back(describe(binding));
    return host;
  }

 private:
  [[nodiscard]] int count(hwloc_obj_type_t type) const {
    return std::max(hwloc_get_nbobjs_by_type(tree_.get(), type), 0);
  }

  [[nodiscard]] std::string processor() const {
    hwloc_obj_t package = hwloc_get_obj_by_type(tree_.get(), HWLOC_OBJ_PACKAGE, 0);
    const char* model =
        package == nullptr ? nullptr : hwloc_obj_get_info_by_name(package, "CPUModel");
    return model == nullptr ? "unknown" : model;
  }

  /// An entry for each level and size of the caches that hold data.
  [[nodiscard]] Json caches() const {
    std::map<std::pair<unsigned, std::uint64_t>, int> counts;
    for (const auto type : {HWLOC_OBJ_L1CACHE, HWLOC_OBJ_L2CACHE, HWLOC_OBJ_L3CACHE,
                            HWLOC_OBJ_L4CACHE, HWLOC_OBJ_L5CACHE}) {
      for (int index = 0; index < count(type); ++index) {
        const auto& cache = hwloc_get_obj_by_type(tree_.get(), type, index)->attr->cache;
        ++counts[{cache.depth, cache.size}];
      }
    }
    Json all = Json::array();
    for (const auto& [kind, number] : counts)
      all.push_back({{"level", kind.first}, {"bytes", kind.second}, {"count", number}});
    return all;
  }

  [[nodiscard]] Json describe(const Binding& binding) const {
    const Bitmap cpus;
    const Bitmap nodes;
    check(hwloc_bitmap_from_ulongs(cpus.get(), binding.mask.size(), binding.mask.data()) == 0,
          "hwloc_bitmap_from_ulongs");
    check(hwloc_cpuset_to_nodeset(tree_.get(), cpus.get(), nodes.get()) == 0,
          "hwloc_cpuset_to_nodeset");
    return {{"rank", binding.rank}, {"cpus", cpus.list()}, {"numa_nodes", nodes.list()}};
  }

  std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> tree_{nullptr,
                                                                    hwloc_topology_destroy};
};

/// Those of the host's ranks, on the first of them, and none on the others. MPI finds the hosts,
/// because Stretto takes each rank for one when a network transport is forced.
std::vector<Binding> gather_bindings(int rank) {
  Binding mine{rank};
  check(sched_getaffinity(0, sizeof mine.mask, reinterpret_cast<cpu_set_t*>(mine.mask.data())) == 0,
        "sched_getaffinity");
  MPI_Comm host = MPI_COMM_NULL;
  int place = 0;
  int size = 0;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &host);
  MPI_Comm_rank(host, &place);
  MPI_Comm_size(host, &size);
  std::vector<Binding> all(place == 0 ? size : 0);
  MPI_Gather(&mine, sizeof mine, MPI_BYTE, all.data(), sizeof mine, MPI_BYTE, 0, host);
  MPI_Comm_free(&host);
  return all;
}

/// Rank 0 gets an array of the JSON texts that are not empty.
Json gather_texts(stretto::Communicator& world, const std::string& mine) {
  std::vector<std::size_t> lengths(world.size());
  world.all_gather(std::array{mine.size()}, lengths);
  const bool is_root = world.rank() == 0;
  std::string joined(is_root ? std::reduce(lengths.begin(), lengths.end()) : 0, ' ');
  world.gather_v(mine, joined, {lengths}, 0);
  Json all = Json::array();
  for (std::size_t rank = 0, start = 0; is_root && rank < lengths.size(); start += lengths[rank++])
    if (lengths[rank] != 0) all.push_back(Json::parse(joined.substr(start, lengths[rank])));
  return all;
}

}  // namespace

Topology gather_topology(stretto::Communicator& world) {
  const std::vector<Binding> bindings = gather_bindings(world.rank());
  std::string description;
  std::size_t memory = std::numeric_limits<std::size_t>::max();
  // One rank reads for its host: hundreds at once would queue in the kernel.
  if (!bindings.empty()) {
    const Hardware hardware;
    description = hardware.describe(bindings).dump(-1, ' ', false, Json::error_handler_t::replace);
    if (hardware.memory_bytes() != 0) memory = hardware.memory_bytes() / bindings.size();
  }
  return {gather_texts(world, description), world.all_reduce(memory, stretto::min)};
}

std::string mpi_release() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string_view all = text.data();
  return std::string(all.substr(0, all.find_first_of(",\n")));
}

}  // namespace bench
