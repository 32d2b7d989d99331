// Graph capture, of which c10 tells too little. The functions are those of the GPU runtime that
// torch has loaded, so that the backend compiles without a GPU toolkit.
#pragma once

#include <c10/core/Stream.h>
#include <dlfcn.h>

#include "errors.hpp"

namespace stretto::pytorch {

/// `name` has neither "cuda" nor "hip" in front.
template <class Signature>
Signature* runtime_function(const std::string& name) {
  for (const std::string vendor : {"cuda", "hip"}) {
    void* torch = dlopen(("libc10_" + vendor + ".so").c_str(), RTLD_LAZY | RTLD_NOLOAD);
    void* function = torch != nullptr ? dlsym(torch, (vendor + name).c_str()) : nullptr;
    if (function != nullptr) return reinterpret_cast<Signature*>(function);
  }
  return nullptr;
}

inline bool is_capturing(c10::Stream stream) {
  // The default stream is never captured, and asking would start a context on the current device.
  if (stream.native_handle() == nullptr) return false;
  static const auto ask = runtime_function<int(void*, int*)>("StreamIsCapturing");
  int status = 0;
  const int error = ask != nullptr ? ask(stream.native_handle(), &status) : 0;
  TORCH_CHECK_WITH(DistBackendError, error == 0,
                   "stretto: asking about the current GPU stream gave error ", error);
  return status != 0;
}

/// Lets this thread query events without ruining the capture of another.
inline void ignore_captures_of_other_threads() {
  static const auto exchange = runtime_function<int(int*)>("ThreadExchangeStreamCaptureMode");
  int relaxed = 2;
  if (exchange != nullptr && exchange(&relaxed) != 0) {
    TORCH_WARN("stretto: watching GPU work may disturb the capture of graphs");
  }
}

}  // namespace stretto::pytorch
