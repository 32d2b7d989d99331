#include "transports/shared/topology.hpp"

#include <dlfcn.h>
#include <hwloc.h>

#include <cstring>
#include <memory>
#include <optional>
#include <span>

namespace stretto::detail {
namespace {

static_assert(HWLOC_API_VERSION >> 16 == 2, "libhwloc.so.15 is hwloc 2");

/// hwloc is opened, not linked. So only one rank on a host loads it, and it can never replace the
/// functions of another version that the program's MPI has brought.
class Hwloc {
 public:
  // A second copy beside the program's own would have its inner calls bound to that one.
  Hwloc()
      : library_(dlopen(
            dlsym(RTLD_DEFAULT, "hwloc_topology_init") != nullptr ? nullptr : "libhwloc.so.15",
            RTLD_NOW | RTLD_LOCAL)) {}
  Hwloc(const Hwloc&) = delete;
  Hwloc& operator=(const Hwloc&) = delete;
  ~Hwloc() {
    if (topology_ != nullptr) destroy_(topology_);
    if (library_ != nullptr) dlclose(library_);
  }

  /// The machine, or null. It lives as long as this object.
  const hwloc_obj* load() {
    decltype(&hwloc_get_api_version) version = nullptr;
    decltype(&hwloc_topology_init) init = nullptr;
    decltype(&hwloc_topology_set_components) set_components = nullptr;
    decltype(&hwloc_topology_set_flags) set_flags = nullptr;
    decltype(&hwloc_topology_load) load = nullptr;
    decltype(&hwloc_get_obj_by_depth) object_at = nullptr;
    const bool is_usable =
        library_ != nullptr && find(version, "hwloc_get_api_version") &&
        version() >> 16 == HWLOC_API_VERSION >> 16 && find(init, "hwloc_topology_init") &&
        find(set_components, "hwloc_topology_set_components") &&
        find(set_flags, "hwloc_topology_set_flags") && find(load, "hwloc_topology_load") &&
        find(object_at, "hwloc_get_obj_by_depth") && find(destroy_, "hwloc_topology_destroy");
    if (!is_usable || init(&topology_) != 0) return nullptr;
    // That component would move this thread to each busy core in turn. It fails where there is
    // none.
    static_cast<void>(set_components(topology_, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86"));
    // Other ranks may be in control groups with other processors.
    if (set_flags(topology_, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED) != 0 || load(topology_) != 0)
      return nullptr;
    return object_at(topology_, 0, 0);
  }

 private:
  template <class Function>
  bool find(Function& function, const char* name) const {
    function = reinterpret_cast<Function>(dlsym(library_, name));
    return function != nullptr;
  }

  void* library_;
  hwloc_topology_t topology_ = nullptr;
  decltype(&hwloc_topology_destroy) destroy_ = nullptr;
};

const hwloc_obj* first_processor(const hwloc_obj* object) {
  while (object->first_child != nullptr) object = object->first_child;
  return object;
}

RankPlace place_of_processor(const hwloc_obj* processor) {
  const auto number = [](const hwloc_obj* one) {
    return static_cast<std::int16_t>(one->logical_index);
  };
  RankPlace place;
  for (const hwloc_obj* above = processor; above != nullptr; above = above->parent) {
    if (above->type == HWLOC_OBJ_PACKAGE) place.socket = number(above);
    if (above->type >= HWLOC_OBJ_L1CACHE && above->type <= HWLOC_OBJ_L3CACHE)
      place.cache = number(above);
    if (above->memory_first_child != nullptr && place.node == RankPlace::anywhere)
      place.node = number(above->memory_first_child);
  }
  return place;
}

Caches caches_of_processor(const hwloc_obj* processor) {
  std::array<std::size_t, 3> bytes{};
  bool is_xeon = false;
  for (const hwloc_obj* above = processor; above != nullptr; above = above->parent) {
    if (above->type >= HWLOC_OBJ_L1CACHE && above->type <= HWLOC_OBJ_L3CACHE)
      bytes[above->type - HWLOC_OBJ_L1CACHE] = above->attr->cache.size;
    for (const hwloc_info_s& info : std::span(above->infos, above->infos_count))
      is_xeon |=
          std::strcmp(info.name, "CPUModel") == 0 && strcasestr(info.value, "xeon") != nullptr;
  }
  return {bytes[0], bytes[1], bytes[2], is_xeon};
}

}  // namespace

Topology Topology::discover() {
  Topology topology;
  Hwloc hwloc;
  const hwloc_obj* machine = hwloc.load();
  if (machine == nullptr) return topology;
  const hwloc_obj* first = first_processor(machine);
  topology.caches = caches_of_processor(first);
  const int first_node = place_of_processor(first).node;
  for (const hwloc_obj* processor = first; processor != nullptr;
       processor = processor->next_cousin) {
    const RankPlace place = place_of_processor(processor);
    topology.has_several_nodes |= place.node != first_node;
    if (processor->os_index < topology.places.size()) topology.places[processor->os_index] = place;
  }
  return topology;
}

const Topology& Topology::of_this_host() {
  static const Topology topology = discover();
  return topology;
}

RankPlace Topology::place_of(const cpu_set_t& cpus) const {
  std::optional<RankPlace> common;
  for (std::size_t cpu = 0; cpu < places.size(); ++cpu) {
    if (!CPU_ISSET(cpu, &cpus)) continue;
    if (!common) common = places[cpu];
    for (const auto part : {&RankPlace::socket, &RankPlace::node, &RankPlace::cache}) {
      if ((*common).*part != places[cpu].*part) (*common).*part = RankPlace::anywhere;
    }
  }
  return common.value_or(RankPlace{});
}

RankPlace Topology::place_of_this_thread() const {
  cpu_set_t cpus;
  // It fails on a host with more processors than the mask holds.
  return sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? place_of(cpus) : RankPlace{};
}

}  // namespace stretto::detail
