#include "collectives/devices/loader.hpp"

#include <link.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <mutex>

#include "collectives/setup/modules.hpp"
#include "collectives/setup/settings.hpp"
#include "support/raise.hpp"

namespace stretto::detail {
namespace {

struct Vendor {
  std::string module;
  std::string runtime;  // a library that every program for its GPUs loads
  std::string problem = {};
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
    if (setting == "auto" || setting == "amd") made->all.push_back({"gpu-amd", "libamdhip64.so"});
    if (setting.find('/') != std::string::npos) {
      made->all.push_back({setting, std::filesystem::path(setting).filename()});
    }
    return made;
  }();
  return *chosen;
}

bool is_loaded(const Vendor& vendor) {
  const auto matches = [](dl_phdr_info* library, std::size_t /*size*/, void* name) {
    return static_cast<int>(std::strstr(library->dlpi_name, static_cast<char*>(name)) != nullptr);
  };
  return dl_iterate_phdr(matches, const_cast<char*>(vendor.runtime.c_str())) != 0;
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
    Gpu* gpu = reinterpret_cast<decltype(&stretto_gpu)>(
        library_symbol(vendor.module, "stretto_gpu"))(STRETTO_VERSION);
    if (gpu == nullptr) raise(ErrorCode::unavailable, "it is of another version");
    if (must_have_devices && gpu->devices().empty())
      raise(ErrorCode::unavailable, "it sees no GPU");
    loaded_gpu = gpu;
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

void look_for_runtime() noexcept try {
  static std::atomic<unsigned long long> seen = 0;
  const unsigned long long libraries = libraries_ever_loaded();
  if (libraries == seen) return;
  const std::scoped_lock lock(vendors().mutex);
  for (Vendor& vendor : vendors().all) {
    if (is_loaded(vendor)) try_to_load(vendor, false);
  }
  seen = libraries;
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): creation reports a bad setting
}

}  // namespace stretto::detail
