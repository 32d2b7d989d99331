#include "collectives/devices/bare_runtime.hpp"

#include <dlfcn.h>

#include <array>

namespace stretto::detail {

BareRuntime::BareRuntime(const std::string& library) {
  void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);  // which also keeps it loaded
  const auto find = [&]<class Function>(Function*& function, const char* name) {
    function = handle != nullptr ? reinterpret_cast<Function*>(dlsym(handle, name)) : nullptr;
    return function != nullptr;
  };
  if (find(get_attributes_, "cuPointerGetAttributes")) return;
  find(get_attributes_, "hipDrvPointerGetAttributes");
  find(take_last_error_, "hipGetLastError");
  // ROCm 6 took over CUDA's numbers for the kinds of memory.
  constexpr int rocm_6 = 60'000'000;
  int (*get_version)(int*) = nullptr;
  int version = 0;
  if (find(get_version, "hipRuntimeGetVersion") && get_version(&version) == 0 && version < rocm_6)
    device_memory_ = 1;
}

bool BareRuntime::is_on_device(const void* pointer) const {
  if (get_attributes_ == nullptr) return false;
  // Both vendors number these alike.
  constexpr std::array memory_type_and_is_managed{2, 8};
  unsigned type = 0;
  unsigned is_managed = 0;
  std::array<void*, 2> values{&type, &is_managed};
  if (get_attributes_(values.size(), memory_type_and_is_managed.data(), values.data(), pointer) ==
      0)
    return type == device_memory_ && is_managed == 0;
  if (take_last_error_ != nullptr) take_last_error_();  // or the program would meet it later
  return false;
}

}  // namespace stretto::detail
