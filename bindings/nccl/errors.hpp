// Within the library failures are exceptions. At its edge they become NCCL's codes.
#pragma once

#include <exception>
#include <stdexcept>

#include "bindings/nccl/api.hpp"
#include "stretto/stretto.h"
#include "support/raise.hpp"

namespace stretto::nccl {

using detail::raise;
using detail::reject;

/// A call that has good arguments, but cannot be served, or not now.
class Refusal : public std::runtime_error {
 public:
  using runtime_error::runtime_error;
};

/// For what a function of the C API returns.
inline void check(int code) {
  if (code != STRETTO_OK) throw Error(static_cast<ErrorCode>(code), stretto_last_error());
}

template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) reject("{} is null", name);
  return *pointer;
}

/// For the structs that start with their size and a magic number.
template <class Struct>
void check_initialised(const Struct& given, const char* name, std::size_t least = sizeof(Struct)) {
  if (given.size < least || given.magic != NCCL_API_MAGIC)
    reject("{} was not set up with its NCCL_*_INITIALIZER", name);
}

/// Keeps the text of the exception being handled for ncclGetLastError, and returns its code.
ncclResult_t report_exception(const char* function) noexcept;

/// The body of an exported function. It may return a result of its own.
template <class Body>
ncclResult_t result_of(const char* function, Body body) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return ncclSuccess;
    } else {
      return body();
    }
  } catch (...) {
    return report_exception(function);
  }
}

}  // namespace stretto::nccl
