// The GPU runtime that a program has loaded, for when no module can work with it. It still tells
// which pointers the host must not follow.
#pragma once

#include <string>

namespace stretto::detail {

class BareRuntime {
 public:
  /// The path of a libcuda or libamdhip64 that is loaded.
  explicit BareRuntime(const std::string& library);

  /// False for managed memory, which the host can use.
  [[nodiscard]] bool is_on_device(const void* pointer) const;

 private:
  int (*get_attributes_)(unsigned count, const int* attributes, void** values,
                         const void* pointer) = nullptr;
  int (*take_last_error_)() = nullptr;
  unsigned device_memory_ = 2;
};

}  // namespace stretto::detail
