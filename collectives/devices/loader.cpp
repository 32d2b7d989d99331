#include "collectives/devices/loader.hpp"

#include <dlfcn.h>
#include <hip_library.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <mutex>

#include "collectives/devices/bare_runtime.hpp"
#include "collectives/setup/modules.hpp"
#include "collectives/setup/settings.hpp"
#include "support/raise.hpp"

namespace stretto::detail {
namespace {

#ifdef STRETTO_HIP_LIBRARY
constexpr const char* hip_library = STRETTO_HIP_LIBRARY;
#else
constexpr const char* hip_library = nullptr;
#endif

std::atomic<Gpu*> loaded_gpu = nullptr;

struct Vendor {
  std::string module;
  std::string runtime;            // a library that every program for its GPUs loads
  const char* release = nullptr;  // the one that the module needs, if there are several
  std::string problem = {};
  std::optional<BareRuntime> bare = {};
};

struct Vendors {
  std::mutex mutex;
  std::vector<Vendor> all;
};

Vendors& vendors() {
  static Vendors* const chosen = [] {
    const std::string setting = gpu_setting();
    auto* made = new Vendors;
    if (setting == "auto" || setting == "nvidia") made->all.push_back({"gpu-nvidia", "libcuda.so"});
    if (setting == "auto" || setting == "amd")
      made->all.push_back({"gpu-amd", "libamdhip64.so", hip_library});
    if (setting.find('/') != std::string::npos) {
      made->all.push_back({setting, std::filesystem::path(setting).filename()});
    }
    return made;
  }();
  return *chosen;
}

/// Empty if the program has not loaded one.
std::string path_of_runtime(const Vendor& vendor) {
  struct Search {
    const char* name;
    const char* path = "";
  } search{vendor.runtime.c_str()};
  const auto matches = [](dl_phdr_info* library, std::size_t /*size*/, void* context) {
    auto& [name, path] = *static_cast<Search*>(context);
    if (std::strstr(library->dlpi_name, name) == nullptr) return 0;
    path = library->dlpi_name;
    return 1;
  };
  dl_iterate_phdr(matches, &search);
  return search.path;
}

bool is_loaded(const Vendor& vendor) { return !path_of_runtime(vendor).empty(); }

/// Beside the program's runtime, one of another release would know none of its memory or streams.
void check_release(const Vendor& vendor) {
  if (vendor.release == nullptr || !is_loaded(vendor)) return;
  if (dlopen(vendor.release, RTLD_LAZY | RTLD_NOLOAD) != nullptr) return;
  raise(ErrorCode::unavailable, "it was built for {}, but the program has loaded {}",
        vendor.release, path_of_runtime(vendor));
}

unsigned long long libraries_ever_loaded() {
  unsigned long long count = 0;
  const auto read = [](dl_phdr_info* library, std::size_t /*size*/, void* result) {
    *static_cast<unsigned long long*>(result) = library->dlpi_adds;
    return 1;
  };
  dl_iterate_phdr(read, &count);
  return count;
}

/// Counting devices starts the runtime, which only a program that asks for a GPU should pay for.
void try_to_load(Vendor& vendor, bool must_have_devices) {
  if (loaded_gpu != nullptr || !vendor.problem.empty()) return;
  try {
    check_release(vendor);
    Gpu* gpu = reinterpret_cast<decltype(&stretto_gpu)>(
        library_symbol(vendor.module, "stretto_gpu"))(STRETTO_VERSION);
    if (gpu == nullptr) raise(ErrorCode::unavailable, "it is of another version");
    if (must_have_devices && gpu->devices().empty())
      raise(ErrorCode::unavailable, "it sees no GPU");
    loaded_gpu = gpu;
    has_gpu_runtime = true;
  } catch (const Error& error) {
    vendor.problem = fmt::format("; {}: {}", vendor.module, error.what());
  }
}

}  // namespace

Gpu& require_gpu() {
  if (Gpu* gpu = loaded_gpu.load(std::memory_order_acquire)) return *gpu;
  const std::scoped_lock lock(vendors().mutex);
  std::vector<Vendor>& all = vendors().all;
  std::stable_partition(all.begin(), all.end(), is_loaded);
  std::string problems = all.empty() ? "; STRETTO_GPU is off" : "";
  for (Vendor& vendor : all) {
    try_to_load(vendor, true);
    problems += vendor.problem;
  }
  if (loaded_gpu == nullptr) raise(ErrorCode::unavailable, "no GPU can be used{}", problems);
  return *loaded_gpu;
}

Gpu& gpu_with(int device) {
  Gpu& gpu = require_gpu();
  static const auto count = static_cast<int>(gpu.devices().size());
  if (device < 0 || device >= count) reject("device {} is not in 0..{}", device, count - 1);
  return gpu;
}

Location locate_pointer(const void* pointer) {
  if (Gpu* gpu = loaded_gpu.load(std::memory_order_acquire)) return gpu->locate(pointer);
  if (!program_may_use_gpu() || loaded_gpu != nullptr) return require_gpu().locate(pointer);
  const std::scoped_lock lock(vendors().mutex);
  for (const Vendor& vendor : vendors().all) {
    if (vendor.bare && vendor.bare->is_on_device(pointer))
      raise(ErrorCode::unavailable, "{} is in GPU memory, but no GPU can be used{}", pointer,
            vendor.problem);
  }
  return {};
}

void look_for_runtime() noexcept try {
  static std::atomic<unsigned long long> seen = 0;
  const unsigned long long libraries = libraries_ever_loaded();
  if (libraries == seen) return;
  const std::scoped_lock lock(vendors().mutex);
  for (Vendor& vendor : vendors().all) {
    if (!is_loaded(vendor)) continue;
    try_to_load(vendor, false);
    if (loaded_gpu != nullptr || vendor.bare) continue;
    vendor.bare.emplace(path_of_runtime(vendor));
    has_gpu_runtime = true;
  }
  seen = libraries;
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): creation reports a bad setting
}

}  // namespace stretto::detail
